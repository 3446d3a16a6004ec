//! What one reconcile reads and writes: [children](Children), [tracked reads](Pass::read) and its object's
//! [status](Pass::set_status).
//!
//! A controller declares the kinds, with [`manages`](crate::Controller::manages) and
//! [`reads`](crate::Controller::reads), and watches their metadata. Whole objects are fetched when a pass asks for them,
//! and remembered by resourceVersion. So a pass that finds nothing changed makes no request.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use futures::StreamExt;
//! use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
//! use kube_client::{Api, ResourceExt};
//! use kube_runtime::{Controller, controller::{Action, Failure, Request}, watcher};
//!
//! /// Gives each Deployment its own copy of the ConfigMap `defaults`.
//! async fn reconcile(request: Request<Deployment>, _: Arc<()>) -> Result<Action, Failure> {
//!     let children = request.pass.children();
//!     if let Some(defaults) = request.pass.read::<ConfigMap>("defaults").await? {
//!         let mut copy = ConfigMap { data: defaults.data, ..ConfigMap::default() };
//!         copy.metadata.name = Some(format!("{}-defaults", request.object.name_any()));
//!         children.apply(copy).await?;
//!     }
//!     children.prune().await?;
//!     Ok(Action::await_change())
//! }
//!
//! # async fn example(deployments: Api<Deployment>) {
//! Controller::new(deployments, watcher::Config::default())
//!     .with_field_manager("defaults.example.com")
//!     .manages::<ConfigMap>()
//!     .reads::<ConfigMap>()
//!     .run_requests(reconcile, Arc::new(()))
//!     .for_each(|_| async {})
//!     .await;
//! # }
//! ```

mod by_size;
mod children;
mod discovery;
mod error;
mod kinds;
mod location;
mod merge_patch;
mod on_demand;
mod owner;
mod readers;
mod reads;
mod remembered;
mod served;
mod state;
mod status;
mod trace;
mod warning;
mod watch;

use std::{fmt, sync::Arc};

use kube_client::client::writes::WriteObserver;

pub use self::{
    children::{Applied, Batch, Children, JobRun, JobState, STAGE},
    error::Error,
    trace::{Recorded, Step},
};
pub(crate) use self::{
    children::{FieldManager, MARK, Mark, OwnerGuard},
    error::ObjectName,
    kinds::Kinds,
    merge_patch::merge_patch,
    on_demand::{OnDemand, Role},
    readers::Readers,
    remembered::Remembered,
    state::{Declared, PassState},
};
use self::{kinds::Kind, trace::Trace, warning::WarningReason};
use crate::{clusters::Cluster, observe::Subject};

/// One reconcile's access to its children, to the objects that it depends on, and to its status. It also takes the
/// reconcile's [steps](Self::step) and [Events](Self::publish_event).
///
/// It works in the cluster and namespace of the reconciled object, unless it is a view of
/// [another cluster](Self::in_cluster) or [namespace](Self::in_namespace). Clones and views belong to the same pass, and
/// may be used at the same time, also in tasks that the reconcile awaits.
///
/// Once the reconcile has ended or been cancelled, each new read or write fails. So do those of the default value, which
/// belongs to no controller and reports nowhere.
#[derive(Clone, Default)]
pub struct Pass {
    state: Option<Arc<PassState>>,
    trace: Arc<Trace>,
    cluster: Option<Cluster>,
    namespace: Option<Arc<str>>,
    /// What `DynamicObject` stands for.
    kind: Option<Arc<Kind>>,
}

impl Pass {
    pub(crate) fn new(state: Arc<PassState>, subject: Subject) -> Self {
        Self { state: Some(state), ..Self::only_reporting(subject) }
    }

    /// A pass over an object that cannot be reconciled.
    pub(crate) fn only_reporting(subject: Subject) -> Self {
        Self { state: None, trace: Trace::of(subject), cluster: None, namespace: None, kind: None }
    }

    /// The cluster of this view, or else of the object. `None` in a pass that no controller made.
    pub fn cluster(&self) -> Option<&Cluster> {
        self.cluster.as_ref().or(self.subject().map(|subject| &subject.cluster))
    }

    /// A view whose reads and children are in another cluster. Their kinds must be declared with an informer that
    /// covers it.
    #[must_use]
    pub fn in_cluster(&self, cluster: &Cluster) -> Self {
        Self { cluster: Some(cluster.clone()), ..self.clone() }
    }

    /// A view whose reads are in another namespace, as are those of its children that name none.
    #[must_use]
    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self.clone() }
    }

    /// The objects that the reconciled object owns.
    pub fn children(&self) -> Children {
        Children::new(self.clone())
    }

    /// Whether this pass is part of a [plan](crate::plan). Its writes to Kubernetes are then dry runs, and it must change
    /// nothing elsewhere.
    pub fn is_planned(&self) -> bool {
        self.state.as_ref().is_some_and(|state| state.journal.rehearsal().is_some())
    }

    /// Why the library has left some work for a later pass, if this one is planned.
    pub(crate) fn wait(&self) -> Option<&String> {
        self.state.as_ref()?.wait()
    }

    fn state(&self) -> Result<&PassState, Error> {
        match self.state.as_deref() {
            None => Err(Error::Usage("this pass was not made by a controller".into())),
            // It does not know of later passes, so its `prune` would delete their children.
            Some(state) if state.has_ended() => {
                Err(Error::Usage("this pass has ended; await its tasks before the reconcile returns".into()))
            }
            Some(state) => Ok(state),
        }
    }

    fn cluster_in<'a>(&'a self, state: &'a PassState) -> &'a Cluster {
        self.cluster.as_ref().unwrap_or(&state.cluster)
    }

    /// `None` for a cluster-scoped object, unless a view names a namespace.
    fn namespace<'a>(&'a self, state: &'a PassState) -> Option<&'a str> {
        let of_cluster = self.cluster_in(state).namespace();
        self.namespace.as_deref().or(of_cluster).or(state.owner_meta().namespace.as_deref())
    }
}

impl fmt::Debug for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pass")
            .field("cluster", &self.cluster.as_ref().map(Cluster::name))
            .field("namespace", &self.namespace)
            .finish_non_exhaustive()
    }
}
