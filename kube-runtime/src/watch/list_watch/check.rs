//! Compares what a watcher has delivered with what the server holds, while the watch goes on.
//!
//! A list of metadata shows whether each object is at the version that we know. That alone is not enough, as a restored
//! server may have given an object the same version again, for other content. So the newest object is also read whole.

use std::time::Duration;

use futures::TryStreamExt;
use kube_client::{
    Api,
    api::{Frame, ListEvent, ListParams, VersionMatch},
    core::ListMeta,
};

use super::{
    Config, Error,
    summary::{Hasher, Newest},
};
use crate::object::parse_version;

/// The server ends the response to a list after a minute.
const PAGE_PATIENCE: Duration = Duration::from_secs(65);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Depth {
    /// One request for one object. It notices a server that is behind the watcher, or has another newest object.
    Glance,
    /// That, and the metadata of all objects.
    Whole,
}

pub(super) enum Finding {
    Diverged,
    Agrees,
    /// The server's objects have this digest, which is not the one that the check began with.
    Digest(u32),
}

pub(super) struct Check {
    pub(super) api: Api<()>,
    pub(super) config: Config,
    pub(super) hasher: Hasher,
    /// The version at which the objects had `digest`.
    pub(super) version: String,
    pub(super) digest: u32,
    /// As it was before the watch was interrupted.
    pub(super) newest: Option<Newest>,
}

impl Check {
    pub(super) async fn run(self, depth: Depth) -> Result<Finding, Error> {
        if !self.agrees_at_a_glance().await? {
            return Ok(Finding::Diverged);
        }
        if depth == Depth::Glance {
            return Ok(Finding::Agrees);
        }
        let digest = match self.served_digest(Some(&self.version)).await {
            // The version may be compacted, and an aggregated API may not serve past ones.
            Err(Error::InitialListFailed(kube_client::Error::Api(status)))
                if matches!(status.code, 400 | 410 | 422 | 500) =>
            {
                self.served_digest(None).await?
            }
            digest => digest?,
        };
        Ok(if digest == self.digest { Finding::Agrees } else { Finding::Digest(digest) })
    }

    async fn agrees_at_a_glance(&self) -> Result<bool, Error> {
        let mut params = ListParams { limit: Some(1), ..self.config.list_params() };
        if let Some(Newest { namespace, name, .. }) = &self.newest {
            let in_namespace = (!namespace.is_empty()).then(|| format!("metadata.namespace={namespace}"));
            let named = Config::default().named(name).field_selector;
            let selectors = [params.field_selector, in_namespace, named].into_iter().flatten();
            params.field_selector = Some(Vec::from_iter(selectors.filter(|it| !it.is_empty())).join(","));
            // With a limit, the server would search its store and not its cache.
            params.limit = None;
        }
        let mut has_other_content = false;
        let compare = |frame: Frame<()>| {
            let Some(newest) = &self.newest else { return };
            let object = frame.identity();
            has_other_content |= object.name.as_deref() == Some(&newest.name)
                && object.resource_version.as_deref().and_then(parse_version) == Some(newest.version)
                && self.hasher.of_content(&frame) != newest.content;
        };
        let served_version = read_page(&self.api, &params, compare).await?.resource_version;
        let versions = served_version.as_deref().and_then(parse_version).zip(parse_version(&self.version));
        Ok(!has_other_content && versions.is_some_and(|(served, ours)| served >= ours))
    }

    /// The digest of the objects at a version, or of the latest.
    async fn served_digest(&self, version: Option<&str>) -> Result<u32, Error> {
        let api = self.api.metadata().without_managed_fields().untyped();
        let paged =
            ListParams { limit: self.config.page_size.filter(|size| *size > 0), ..self.config.list_params() };
        let mut params = ListParams {
            resource_version: version.map(str::to_owned),
            version_match: version.map(|_| VersionMatch::Exact),
            ..paged.clone()
        };
        let mut digest = 0_u32;
        loop {
            let add = |frame: Frame<_>| digest = digest.wrapping_add(self.hasher.of_state(&frame.identity()));
            let token = read_page(&api, &params, add).await?.continue_.filter(|token| !token.is_empty());
            if token.is_none() || token == params.continue_token {
                return Ok(digest);
            }
            params = ListParams { continue_token: token, ..paged.clone() };
        }
    }
}

async fn read_page(
    api: &Api<()>,
    params: &ListParams,
    mut on_object: impl FnMut(Frame<()>),
) -> Result<ListMeta, Error> {
    let read = async {
        let (mut page, mut metadata) = (api.list_frames(params).await?, ListMeta::default());
        while let Some(event) = page.try_next().await? {
            match event {
                ListEvent::Metadata(sent) => metadata = sent,
                ListEvent::Object(frame) => on_object(frame),
            }
        }
        Ok(metadata)
    };
    let read = tokio::time::timeout(PAGE_PATIENCE, read).await;
    read.map_err(|_| Error::Stalled(PAGE_PATIENCE))?.map_err(Error::InitialListFailed)
}
