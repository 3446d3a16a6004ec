//! The children that one call of `apply_all` is given.

use std::fmt;

use kube_client::{
    Resource,
    core::{DynamicObject, StaticKind},
};
use serde::Serialize;

use crate::reconcile::pass::{Error, kinds::Kind, location::into_dynamic};

/// The annotation that puts an object into a stage of its [`Batch`]. Its value is a whole number, which may be negative.
pub const STAGE: &str = "kube-runtime/stage";

/// Children of any types and kinds, in stages, for [`apply_all`](super::Children::apply_all).
///
/// The first stage is 0, and each [`then`](Self::then) begins the next. An object's annotation [`STAGE`] overrides that, so
/// manifests can have stages too. A `Vec` or an array of one type converts into a batch.
///
/// ```
/// use k8s_openapi::api::{apps::v1::Deployment, batch::v1::Job, core::v1::Service};
/// use kube_runtime::pass::Batch;
///
/// fn in_order(migration: Job, web: Deployment, service: Service) -> Batch {
///     Batch::new().with(migration).then().with(web).with(service)
/// }
/// ```
///
/// A Job with a `ttlSecondsAfterFinished` stays instead of expiring, so that it does not run again, and is replaced
/// when its spec changes.
///
/// On removal, custom resources go before the workloads, which may have to remove their finalizers.
#[derive(Default)]
#[must_use = "nothing is applied until `apply_all`"]
pub struct Batch {
    /// An error is that of an object that cannot be written as JSON.
    pub(super) entries: Vec<Result<Entry, Error>>,
    stage: i32,
}

pub(super) struct Entry {
    /// `None` unless the Rust type has told it.
    pub(super) kind: Option<Kind>,
    pub(super) object: DynamicObject,
    pub(super) stage: i32,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a child to the present stage.
    pub fn with<K>(mut self, child: K) -> Self
    where
        K: Resource<DynamicType: StaticKind> + Serialize + 'static,
    {
        let entry =
            into_dynamic(child).map(|object| Entry { kind: Kind::of::<K>(), object, stage: self.stage });
        self.entries.push(entry);
        self
    }

    /// Adds children to the present stage. An `Option` serves for one that is not always wanted.
    pub fn with_all<K>(self, children: impl IntoIterator<Item = K>) -> Self
    where
        K: Resource<DynamicType: StaticKind> + Serialize + 'static,
    {
        children.into_iter().fold(self, Self::with)
    }

    /// Begins a stage that is applied only when all earlier ones are ready, and is removed before them.
    pub fn then(mut self) -> Self {
        self.stage += 1;
        self
    }
}

impl<K: Resource<DynamicType: StaticKind> + Serialize + 'static> From<Vec<K>> for Batch {
    fn from(children: Vec<K>) -> Self {
        Self::new().with_all(children)
    }
}

impl<K: Resource<DynamicType: StaticKind> + Serialize + 'static, const N: usize> From<[K; N]> for Batch {
    fn from(children: [K; N]) -> Self {
        Self::new().with_all(children)
    }
}

/// It leaves out the objects, which may be Secrets.
impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.entries.len()).finish_non_exhaustive()
    }
}
