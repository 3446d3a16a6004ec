//! Finds the objects that may be an owner's children, without looking at anyone else's.

use std::{collections::BTreeMap, sync::Arc};

use kube_client::{api::ListParams, core::ObjectMeta};

use super::{
    marks::{Mark, OWNER_UID, controller_of, label},
    named::Knowledge,
    strays::Suspect,
};
use crate::{
    cache::MetadataIndex,
    object_ref::{ObjectKey, OwnedKey, key_of},
    own_writes::number,
    owner::OwnerStamp,
    pass::{
        Error, PassState,
        kinds::{PATIENCE, Watch},
        location::Location,
    },
};

static BY_OWNER: MetadataIndex = MetadataIndex { values: owner_terms };

/// What an object is filed under: its owner's name where it tells that, so that a successor finds it, and else the UID.
pub(super) fn owner_terms(object: &ObjectMeta) -> Vec<String> {
    let named = Mark::of(object).map(|mark| mark.owner).or_else(|| OwnerStamp::of(object));
    let uid = controller_of(object).or(label(object, OWNER_UID));
    let mut terms = Vec::new();
    if let Some(owner) = &named {
        terms.push(owner_name_term((owner.namespace.as_deref(), &owner.name)));
    }
    if let Some(uid) = uid
        && named.is_none_or(|owner| owner.uid != uid)
    {
        terms.push(uid.to_owned());
    }
    terms
}

pub(super) fn owner_name_term((namespace, name): ObjectKey<'_>) -> String {
    format!("{}/{name}", namespace.unwrap_or_default())
}

impl PassState {
    pub(super) fn owner_terms(&self) -> [String; 2] {
        let owner = self.owner_meta();
        [owner_name_term(key_of(owner)), owner.uid.clone().unwrap_or_default()]
    }

    /// The candidates in a watch's cache, and those that are known to have strayed from it, as far as `is_wanted`.
    pub(super) fn cached_candidates(
        &self,
        watch: &Watch,
        is_wanted: &dyn Fn(ObjectKey<'_>) -> bool,
    ) -> Vec<ObjectMeta> {
        let terms = self.owner_terms();
        let mut found = Vec::new();
        for suspect in self.declared.children.strays.suspects(&terms, watch) {
            if let Suspect::Stray(stray) = suspect
                && is_wanted(key_of(&stray))
            {
                found.push(Arc::unwrap_or_clone(stray));
            }
        }
        for term in &terms {
            found.extend(watch.cache.indexed(&BY_OWNER, term, is_wanted));
        }
        latest_of_each(found)
    }

    /// The candidates in a watch, with what this pass has written and deleted there.
    pub(super) fn latest_candidates(&self, watch: &Watch) -> Vec<ObjectMeta> {
        let mut found = self.cached_candidates(watch, &|_| true);
        let named = self.named();
        let knowledge_of =
            |child: &ObjectMeta| Some(&named.get(&watch.cluster, &watch.resource, key_of(child))?.knowledge);
        found.retain(|child| {
            !matches!(knowledge_of(child), Some(Knowledge::Answered(_) | Knowledge::Removed))
        });
        for child in named.beyond_caches().filter(|child| child.is_in(&watch.cluster, &watch.resource)) {
            if let Knowledge::Answered(Some(answered)) = &child.knowledge
                && watch.scope.covers_namespace(child.location.key().0)
            {
                found.push(ObjectMeta::clone(answered));
            }
        }
        found
    }

    /// Asks the server for the children in a collection that have the owner's UID as a label.
    pub(super) async fn listed_candidates(&self, collection: &Location) -> Result<Vec<ObjectMeta>, Error> {
        let params = ListParams::default().labels(&format!("{OWNER_UID}={}", self.owner_uid()?));
        let listed = collection.api().list_metadata(&params).await.map_err(collection.cannot("list"))?;
        Ok(listed.into_iter().map(|child| child.metadata).collect())
    }

    /// Makes sure that [`cached_candidates`](Self::cached_candidates) lacks no child that has lost a label. Returns
    /// whether the owner has any such child.
    pub(super) async fn find_strays(&self, watch: &Watch) -> Result<bool, Error> {
        let (strays, terms, manager) = (&self.declared.children.strays, self.owner_terms(), self.manager()?);
        strays.search(watch, manager).await?;
        for suspect in strays.suspects(&terms, watch) {
            let (Suspect::Departed(object) | Suspect::Stray(object)) = &suspect;
            let location = Location::watched_by(watch, key_of(object));
            let has_departed = matches!(suspect, Suspect::Departed(_));
            if has_departed {
                self.note_departure(watch, object);
            }
            let hidden = if watch.cache.metadata(location.key()).is_some() {
                None
            } else if let Some(answered) = self.answered_since(&location, object) {
                Some(answered)
            } else if !has_departed {
                continue;
            } else if watch.scope.has_label_selector() && object.deletion_timestamp.is_none() {
                location.get_metadata().await?
            } else {
                None
            };
            strays.clear(&terms, watch, &suspect);
            if let Some(hidden) = hidden.filter(|hidden| !watch.scope.shows(hidden)) {
                strays.note(watch.id(), manager, Suspect::Stray(Arc::new(hidden)));
            }
        }
        Ok(strays.suspects(&terms, watch).iter().any(|suspect| matches!(suspect, Suspect::Stray(_))))
    }

    /// What the server has told this pass of a child, if that is newer than `earlier`.
    fn answered_since(&self, location: &Location, earlier: &ObjectMeta) -> Option<ObjectMeta> {
        let version = |object: &ObjectMeta| number(object.resource_version.as_deref()?);
        match &self.named().get(&location.cluster, &location.resource, location.key())?.knowledge {
            Knowledge::Answered(Some(answered)) if version(answered) > version(earlier) => {
                Some((**answered).clone())
            }
            _ => None,
        }
    }

    /// Whether a child has left its cache since the owner's last pass.
    pub(super) fn has_departed(&self, watch: &Watch, key: ObjectKey<'_>) -> bool {
        let suspect = self.declared.children.strays.suspect(&self.owner_terms(), watch, key);
        matches!(suspect, Some(Suspect::Departed(_)))
            || self.named().departed.contains_key(&(watch.id(), OwnedKey::new(key)))
    }

    /// The last state of a child of `create_once` that [`find_strays`](Self::find_strays) has found to have left its cache.
    pub(super) fn departed_with_key(
        &self,
        watch: &Watch,
        namespace: Option<&str>,
        key: &Option<String>,
    ) -> Option<Arc<ObjectMeta>> {
        let named = self.named();
        named.departed_by_key.get(&(watch.id(), namespace.map(str::to_owned), key.clone()?)).cloned()
    }

    /// The state in which a stray was last in its cache, if this pass knows it.
    pub(super) fn before_departure(&self, watch: &Watch, stray: &ObjectMeta) -> Option<Arc<ObjectMeta>> {
        self.named().departed.get(&(watch.id(), OwnedKey::new(key_of(stray)))).cloned()
    }

    fn note_departure(&self, watch: &Watch, child: &Arc<ObjectMeta>) {
        let mut named = self.named();
        named.departed.insert((watch.id(), OwnedKey::new(key_of(child))), Arc::clone(child));
        if let Some(key) = Mark::of(child).and_then(|mark| mark.key) {
            named.departed_by_key.insert((watch.id(), child.namespace.clone(), key), Arc::clone(child));
        }
    }

    /// Limits the wait for another cluster, which must not hold up the owner for long.
    pub(super) async fn within_patience<T>(
        &self,
        location: &Location,
        requests: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        if self.is_owners_cluster(&location.cluster) {
            return requests.await;
        }
        let silence = kube_client::Error::Service(format!("no answer within {PATIENCE:?}").into());
        tokio::time::timeout(PATIENCE, requests).await.map_err(|_| location.cannot("reach")(silence))?
    }
}

/// One state for each name, in the order of the names. Of two, the later in `objects` wins.
pub(super) fn latest_of_each(objects: Vec<ObjectMeta>) -> Vec<ObjectMeta> {
    let by_name: BTreeMap<_, _> =
        objects.into_iter().map(|object| (OwnedKey::new(key_of(&object)), object)).collect();
    by_name.into_values().collect()
}
