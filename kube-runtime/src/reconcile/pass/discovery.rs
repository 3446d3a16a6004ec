//! What a server says of its kinds, remembered for all controllers on one connection.
//!
//! A kind that was found stays known until a caller has cause to doubt that. One that was not found is asked for again.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use clru::CLruCache;
use kube_client::{
    Client,
    core::{ApiResource, GroupVersion, GroupVersionKind, Status},
    discovery::{self, ApiCapabilities, Scope, verbs},
};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Error, kinds::Kind};

/// An answer that is younger is not asked for again, so that many owners who miss one kind share a request.
const FRESH: Duration = Duration::from_secs(2);
/// Users' manifests can name any number of groups that do not exist.
const MAX_GROUP_VERSIONS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// Whether an old answer will do that says a kind is served.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trust {
    Remembered,
    OnlyFresh,
}

struct Answer {
    received: Instant,
    kinds: Vec<(ApiResource, ApiCapabilities)>,
}

/// Each answer's lock is held while the server is asked.
struct Answers(Mutex<CLruCache<GroupVersion, Arc<tokio::sync::Mutex<Option<Answer>>>>>);

impl Default for Answers {
    fn default() -> Self {
        Self(Mutex::new(CLruCache::new(MAX_GROUP_VERSIONS)))
    }
}

/// `None` if the server does not serve the kind in this version.
pub(super) async fn find(
    client: &Client,
    gvk: &GroupVersionKind,
    trust: Trust,
) -> Result<Option<Kind>, Error> {
    let version = GroupVersion::gv(&gvk.group, &gvk.version);
    let slot = {
        let answers = client.shared_state::<Answers>();
        let mut answers = answers.0.lock();
        Arc::clone(answers.put_or_modify(version.clone(), |_, ()| Arc::default(), |_, _, ()| {}, ()))
    };
    let mut slot = slot.lock().await;
    if let Some(answer) = &*slot {
        let found = answer.kind(gvk)?;
        if answer.received.elapsed() < FRESH || found.is_some() && trust == Trust::Remembered {
            return Ok(found);
        }
    }
    let kinds = match discovery::pinned_group(client, &version).await {
        Ok(group) => group.versioned_resources(&gvk.version),
        Err(error) if error.status().is_some_and(Status::is_not_found) => Vec::new(),
        Err(error) => return Err(Error::Discovery { group: version.api_version(), error: Box::new(error) }),
    };
    slot.insert(Answer { received: Instant::now(), kinds }).kind(gvk)
}

/// The same objects under another version of their API, if the server has one.
pub(super) async fn in_other_version(client: &Client, kind: &ApiResource) -> Result<Option<Kind>, Error> {
    let groups = client.list_api_groups().await;
    let groups =
        groups.map_err(|error| Error::Discovery { group: kind.group.clone(), error: Box::new(error) })?;
    let group = groups.groups.into_iter().find(|group| group.name == kind.group);
    for served in group.into_iter().flat_map(|group| group.versions) {
        let gvk = GroupVersionKind::gvk(&kind.group, &served.version, &kind.kind);
        if served.version != kind.version
            && let Some(found) = find(client, &gvk, Trust::OnlyFresh).await?
        {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

impl Answer {
    fn kind(&self, gvk: &GroupVersionKind) -> Result<Option<Kind>, Error> {
        let Some((resource, capabilities)) = self.kinds.iter().find(|(it, _)| it.kind == gvk.kind) else {
            return Ok(None);
        };
        if !capabilities.supports_operation(verbs::WATCH) {
            let kind = &gvk.kind;
            return Err(Error::Usage(format!(
                "a {kind} cannot be watched, so it can be no child and no tracked read"
            )));
        }
        Ok(Some(Kind { resource: resource.clone(), is_namespaced: capabilities.scope == Scope::Namespaced }))
    }
}
