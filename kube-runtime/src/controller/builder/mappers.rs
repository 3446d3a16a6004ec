//! From a change of a declared kind to the controller's objects that it concerns.

use std::sync::Arc;

use kube_client::{Resource, core::ApiResource};

use super::secondary::owners_of_change;
use crate::{
    cache::{
        Stored,
        informer::{Change, Informer},
    },
    object::{ObjectRef, parse_version},
    reconcile::pass::{Mark, Readers, Remembered},
};

pub(super) struct Mappers<K: Resource> {
    pub(super) dyntype: K::DynamicType,
    pub(super) readers: Arc<Readers>,
    pub(super) remembered: Arc<Remembered>,
}

impl<K: Resource<DynamicType: Clone>> Mappers<K> {
    /// To the present and former owners of a child.
    pub(super) fn to_owners<Child: Resource + Send + Sync + 'static>(
        &self,
        children: &Informer<Child>,
    ) -> impl Fn(&Change<Child>) -> Vec<ObjectRef<K>> + Send + use<K, Child> {
        let (forget_outdated, dyntype) = (self.forgetting_outdated(children), self.dyntype.clone());
        move |change| {
            forget_outdated(change);
            let mut owners = owners_of_change(change, &dyntype);
            // A restored or orphaned child has only its mark.
            if owners.is_empty() {
                let marks = change.states().filter_map(|child| Mark::of(child.meta()));
                owners.extend(marks.filter_map(|mark| mark.owner.into_ref(dyntype.clone())));
            }
            owners
        }
    }

    /// To the objects whose passes have read what changed.
    pub(super) fn to_readers<Other: Resource + Send + Sync + 'static>(
        &self,
        others: &Informer<Other>,
    ) -> impl Fn(&Change<Other>) -> Vec<ObjectRef<K>> + Send + use<K, Other> {
        let (forget_outdated, dyntype) = (self.forgetting_outdated(others), self.dyntype.clone());
        let (readers, kind) = (Arc::clone(&self.readers), ApiResource::erase::<Other>(others.dyntype()));
        move |change| {
            forget_outdated(change);
            readers.of(change, &kind, &dyntype)
        }
    }

    /// Frees a remembered object when it goes, and when its version falls back. A server that was restored from a backup
    /// will give the remembered version to another state.
    fn forgetting_outdated<Other: Resource + Send + Sync + 'static>(
        &self,
        others: &Informer<Other>,
    ) -> impl Fn(&Change<Other>) + Send + use<K, Other> {
        let (remembered, kind) =
            (Arc::clone(&self.remembered), ApiResource::erase::<Other>(others.dyntype()));
        move |Change { cluster, delta }| {
            let Some(old) = &delta.old else { return };
            let version = |state: &Stored<Other>| state.resource_version().and_then(parse_version);
            if delta.new.as_ref().is_none_or(|new| version(new) <= version(old)) {
                remembered.forget(cluster, &kind, old.key(), old.uid());
            }
        }
    }
}
