//! The object of a run, and who hears of it.

use std::sync::Arc;

use futures::future::{BoxFuture, join_all};
use kube_client::{
    Resource,
    core::{DynamicObject, ObjectMeta},
};

use super::{EventRecord, Observers};
use crate::{clusters::Cluster, events::Event};

/// A reconciled object, whatever its type.
pub(crate) trait AnyObject: Send + Sync {
    fn metadata(&self) -> &ObjectMeta;
}

impl<K: Resource + Send + Sync> AnyObject for K {
    fn metadata(&self) -> &ObjectMeta {
        self.meta()
    }
}

#[derive(Clone)]
pub(crate) struct Subject {
    pub(crate) observers: Arc<Observers>,
    pub(crate) cluster: Cluster,
    pub(crate) object: Arc<dyn AnyObject>,
}

impl Subject {
    pub(crate) fn namespace(&self) -> Option<&str> {
        self.object.metadata().namespace.as_deref()
    }

    pub(crate) fn name(&self) -> &str {
        self.object.metadata().name.as_deref().unwrap_or_default()
    }

    pub(crate) fn publish(&self, event: Event) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let object =
                DynamicObject { types: None, metadata: self.object.metadata().clone(), data: ().into() };
            let record = EventRecord {
                controller: &self.observers.controller,
                cluster: &self.cluster,
                regarding: &object.object_ref(&self.observers.kind),
                event: &event,
            };
            let mut publishing = Vec::new();
            self.observers.notify(|observer| publishing.extend(observer.publish(&record)));
            join_all(publishing).await;
        })
    }
}
