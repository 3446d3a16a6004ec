//! Which kind a call of a pass is about, and whether the server serves it.

use std::sync::Arc;

use futures::future::BoxFuture;
use kube_client::{
    Resource,
    core::{ApiResource, DynamicObject, GroupVersionKind, StaticKind},
};

use super::{
    Error, Pass, PassState, Role,
    discovery::{self, Trust},
    kinds::Kind,
    watch::Watch,
};
use crate::watch::presence::Serving;

/// # Kinds that are optional, or known only at run time
impl Pass {
    /// Whether the server serves a kind, in the version that `K` names. It does not while the kind's CRD is being deleted.
    ///
    /// For a kind of [`manages_if_served`](crate::Controller::manages_if_served) or
    /// [`reads_if_served`](crate::Controller::reads_if_served) this makes no request, and a new answer reconciles the
    /// object. For a kind that is not watched, the server is asked, and after a no the pass is repeated within 20 s.
    ///
    /// After a no, [`prune`](super::Children::prune) spares the kind in this pass.
    ///
    /// ```no_run
    /// # use k8s_openapi::api::core::v1::ConfigMap as ServiceMonitor;
    /// use kube_runtime::pass::{Error, Pass};
    ///
    /// async fn monitor_if_possible(pass: &Pass, monitor: ServiceMonitor) -> Result<(), Error> {
    ///     if pass.is_served::<ServiceMonitor>().await? {
    ///         pass.children().apply(monitor).await?;
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub async fn is_served<K>(&self) -> Result<bool, Error>
    where
        K: Resource<DynamicType: StaticKind> + 'static,
    {
        let (state, resource) = (self.state()?, self.kind::<K>()?.resource);
        let gvk = GroupVersionKind::gvk(&resource.group, &resource.version, &resource.kind);
        for watch in self.watches_of_version(state, &gvk) {
            // A watch that is forbidden does not tell, as the server checks permissions first.
            if watch.catch_up().await.is_err() {
                continue;
            }
            let is_served = watch.serving() == Serving::Served;
            if !is_served {
                self.children().keep_unserved(resource);
                // It ends when it shows no child, and could then not tell of the kind's return.
                if watch.is_on_demand {
                    state.ask_for_recheck();
                }
            }
            return Ok(is_served);
        }
        Ok(self.discover(&gvk, Trust::OnlyFresh).await?.is_some())
    }

    /// A view in which `DynamicObject` stands for this kind, for the calls that take only a name, a key or a selector.
    /// `None` if the server does not serve the kind: see [`is_served`](Self::is_served) for what follows.
    ///
    /// ```no_run
    /// use kube_client::core::{DynamicObject, GroupVersionKind};
    /// use kube_runtime::pass::{Error, Pass};
    ///
    /// async fn target(pass: &Pass, kind: &GroupVersionKind, name: &str) -> Result<Option<DynamicObject>, Error> {
    ///     match pass.of_kind(kind).await? {
    ///         Some(view) => view.read(name).await,
    ///         None => Ok(None),
    ///     }
    /// }
    /// ```
    pub async fn of_kind(&self, kind: &GroupVersionKind) -> Result<Option<Self>, Error> {
        let kind = self.resolve(kind).await?;
        Ok(kind.map(|kind| Self { kind: Some(Arc::new(kind)), ..self.clone() }))
    }

    /// The kind of the Rust type, or else of the view.
    pub(super) fn kind<K: Resource<DynamicType: StaticKind> + 'static>(&self) -> Result<Kind, Error> {
        Kind::of::<K>().or_else(|| self.kind.as_deref().cloned()).ok_or_else(|| {
            Error::Usage("name the kind of a `DynamicObject` with `of_kind`, or in its `types`".into())
        })
    }

    /// The kind that an object of no Rust type names, or else that of the view.
    pub(super) async fn kind_named_by(&self, object: &DynamicObject) -> Result<Kind, Error> {
        let Some(types) = &object.types else { return self.kind::<DynamicObject>() };
        let gvk = GroupVersionKind::try_from(types).map_err(|error| Error::Usage(error.to_string()))?;
        let kind = self.resolve(&gvk).await?;
        kind.ok_or_else(|| Error::NotServed {
            kind: types.kind.clone(),
            api_version: types.api_version.clone(),
        })
    }

    async fn resolve(&self, gvk: &GroupVersionKind) -> Result<Option<Kind>, Error> {
        let state = self.state()?;
        let mut watches = self.watches_of_version(state, gvk);
        for read_before in state.held_by_object(Role::Read) {
            watches.extend(read_before.watches(None).filter(|watch| watch.resource.kind == gvk.kind));
        }
        // The CRD may have gone, or have come back with another plural or scope.
        let is_in_doubt = watches.iter().any(|watch| watch.serving() != Serving::Served);
        self.discover(gvk, if is_in_doubt { Trust::OnlyFresh } else { Trust::Remembered }).await
    }

    fn discover<'a>(
        &'a self,
        gvk: &'a GroupVersionKind,
        trust: Trust,
    ) -> BoxFuture<'a, Result<Option<Kind>, Error>> {
        Box::pin(async move {
            let state = self.state()?;
            let kind = discovery::find(&self.cluster_in(state).client(), gvk, trust).await?;
            if kind.is_none() {
                state.ask_for_recheck();
                self.children().keep_unserved(ApiResource::from_gvk(gvk));
            }
            Ok(kind)
        })
    }

    fn watches_of_version(&self, state: &PassState, gvk: &GroupVersionKind) -> Vec<Watch> {
        let cluster = self.cluster_in(state);
        let mut watches = state.managed().watches_of_version(gvk, cluster);
        watches.extend(state.read_kinds().watches_of_version(gvk, cluster));
        watches
    }
}
