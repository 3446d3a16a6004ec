//! The annotation by which people suspend the passes of one object.

use kube_client::core::ObjectMeta;

/// The annotation that suspends an object's passes, with any value but `false`. Its deletion goes on all the same.
///
/// It has no effect under [`Controller::run`](crate::Controller::run), which makes no passes.
pub const PAUSED: &str = "kube-runtime/paused";

pub(crate) fn is_paused(object: &ObjectMeta) -> bool {
    let value = object.annotations.as_ref().and_then(|annotations| annotations.get(PAUSED));
    object.deletion_timestamp.is_none() && value.is_some_and(|value| !value.eq_ignore_ascii_case("false"))
}
