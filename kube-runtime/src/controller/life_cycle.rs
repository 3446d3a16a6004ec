//! What the library does around a reconciler that is given a [`Pass`], for the sake of the object's children.

use futures::future::OptionFuture;

use super::{Action, Failure};
use crate::pass::Pass;

/// `work` is the reconciler's, if that is called at all.
pub(super) async fn conclude(
    pass: Pass,
    work: Option<impl Future<Output = Result<Action, Failure>>>,
) -> Result<Action, Failure> {
    if pass.is_of_deleted_object() {
        pass.clean_up_after_deletion().await?;
        return Ok(Action::await_change());
    }
    let result = OptionFuture::from(work).await.unwrap_or_else(|| Ok(Action::await_change()));
    let finished = pass.finish().await;
    let action = match result {
        Err(failure) if pass.is_overtaken_by_deletion(&failure) => Action::await_change(),
        result => result?,
    };
    finished?;
    if pass.holds_deletion() { Ok(pass.finish_deletion(action).await?) } else { Ok(action) }
}
