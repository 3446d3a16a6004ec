//! Turns streams of objects into streams of triggers.

use std::{fmt, num::NonZeroUsize};

use clru::CLruCache;
use futures::{Stream, TryStream, TryStreamExt, stream};
use kube_client::Resource;

use crate::{
    cache::Owners,
    object::{ObjectRef, hash_of, key_of},
    observe::ReconcileReason,
    watch::time_slice::SlicedFilterMap,
};

/// A stream of objects does not say which are deleted, so the owners of only this many recent children are remembered.
const REMEMBERED_CHILDREN: NonZeroUsize = NonZeroUsize::new(100_000).unwrap();

/// A trigger: the object to reconcile, and why.
pub struct ReconcileRequest<K: Resource> {
    /// The object.
    pub obj_ref: ObjectRef<K>,
    /// The reason.
    pub reason: ReconcileReason,
}

impl<K: Resource> From<ObjectRef<K>> for ReconcileRequest<K> {
    fn from(obj_ref: ObjectRef<K>) -> Self {
        Self { obj_ref, reason: ReconcileReason::Unknown }
    }
}

impl<K: Resource<DynamicType: Clone>> Clone for ReconcileRequest<K> {
    fn clone(&self) -> Self {
        Self { obj_ref: self.obj_ref.clone(), reason: self.reason.clone() }
    }
}

impl<K: Resource> fmt::Debug for ReconcileRequest<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReconcileRequest")
            .field("obj_ref", &self.obj_ref)
            .field("reason", &self.reason)
            .finish()
    }
}

/// Triggers each object of the stream itself.
pub fn trigger_self<K, S>(
    stream: S,
    dyntype: K::DynamicType,
) -> impl Stream<Item = Result<ReconcileRequest<K>, S::Error>>
where
    K: Resource<DynamicType: Clone>,
    S: TryStream<Ok = K>,
{
    stream.map_ok(move |object| ReconcileRequest {
        obj_ref: ObjectRef::from_obj_with(&object, dyntype.clone()),
        reason: ReconcileReason::ObjectUpdated,
    })
}

/// Triggers the objects that `mapper` names for each object of the stream, whose kind is `dyntype`.
pub fn trigger_others<S, K, I>(
    stream: S,
    mut mapper: impl FnMut(S::Ok) -> I,
    dyntype: <S::Ok as Resource>::DynamicType,
) -> impl Stream<Item = Result<ReconcileRequest<K>, S::Error>>
where
    S: TryStream<Ok: Resource<DynamicType: Clone>>,
    K: Resource,
    I: IntoIterator<Item = ObjectRef<K>>,
{
    let mut triggers_of = move |object: S::Ok| {
        let reason = related(ObjectRef::from_obj_with(&object, dyntype.clone()));
        let request = |obj_ref| Ok(ReconcileRequest { obj_ref, reason: reason.clone() });
        let triggers: Vec<_> = mapper(object).into_iter().map(request).collect();
        (!triggers.is_empty()).then(|| stream::iter(triggers))
    };
    SlicedFilterMap::new(stream.into_stream(), move |item| item.map(&mut triggers_of).transpose())
        .try_flatten()
}

pub(crate) fn related<Other: Resource>(changed: ObjectRef<Other>) -> ReconcileReason {
    ReconcileReason::RelatedObjectUpdated { obj_ref: Box::new(changed.erase()) }
}

/// Triggers the owners of each object of the stream, by owner reference or [stamp](crate::owner::OwnerStamp). When an
/// object's owners change, the former ones are triggered too.
pub fn trigger_owners<Owner, S>(
    stream: S,
    owner_type: Owner::DynamicType,
    child_type: <S::Ok as Resource>::DynamicType,
) -> impl Stream<Item = Result<ReconcileRequest<Owner>, S::Error>>
where
    S: TryStream<Ok: Resource<DynamicType: Clone>>,
    Owner: Resource<DynamicType: Clone>,
{
    let mut memory = OwnerMemory::<Owner>::new(owner_type);
    trigger_others(stream, move |child| memory.owners_of(&child), child_type)
}

/// An owner's cluster, namespace and name.
type Remembered = (Option<Box<str>>, Option<Box<str>>, Box<str>);

/// The owners that each child had when it last came.
struct OwnerMemory<Owner: Resource> {
    dyntype: Owner::DynamicType,
    by_child: CLruCache<u64, Box<[Remembered]>>,
}

impl<Owner: Resource<DynamicType: Clone>> OwnerMemory<Owner> {
    fn new(dyntype: Owner::DynamicType) -> Self {
        Self { dyntype, by_child: CLruCache::new(REMEMBERED_CHILDREN) }
    }

    /// The child's present and former owners.
    fn owners_of(&mut self, child: &impl Resource) -> Vec<ObjectRef<Owner>> {
        let meta = child.meta();
        let mut owners = Owners::of(meta).of_kind::<Owner>(meta.namespace.as_deref(), &self.dyntype);
        let remember = |owner: &ObjectRef<Owner>| {
            let text = |text: &Option<String>| text.as_deref().map(Box::from);
            (text(&owner.extra.cluster), text(&owner.namespace), Box::from(&*owner.name))
        };
        let present: Box<[Remembered]> = owners.iter().map(remember).collect();
        let key = hash_of(&key_of(meta));
        let former = self.by_child.pop(&key).unwrap_or_default();
        for (cluster, namespace, name) in former.into_iter().filter(|owner| !present.contains(owner)) {
            let mut owner = ObjectRef::new_with(&name, self.dyntype.clone());
            owner.namespace = namespace.map(String::from);
            owner.extra.cluster = cluster.map(String::from);
            owners.push(owner);
        }
        if !present.is_empty() {
            self.by_child.put(key, present);
        }
        owners
    }
}
