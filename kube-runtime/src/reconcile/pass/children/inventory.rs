//! Finds the objects that may be an owner's children, without looking at anyone else's.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kube_client::{api::ListParams, core::ObjectMeta};
use tokio::time::Instant;

use super::{
    marks::{Mark, OWNER_UID, controller_of, label},
    named::Knowledge,
    strays::{Finding, Suspect},
};
use crate::{
    cache::MetadataIndex,
    clusters::owner::OwnerStamp,
    object::{ObjectKey, OwnedKey, key_of, parse_version},
    reconcile::pass::{
        Error, PassState,
        location::Location,
        watch::{PATIENCE, Watch},
    },
};

/// How long the last state of a deleted child is kept. By then the server has compacted its own away.
const DELETION_MEMORY: Duration = Duration::from_secs(600);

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
            if suspect.finding == Finding::Stray && is_wanted(key_of(&suspect.object)) {
                found.push(Arc::unwrap_or_clone(suspect.object));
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
        let (strays, terms) = (&self.declared.children.strays, self.owner_terms());
        strays.search(watch, self.manager()?).await?;
        let mut has_strays = false;
        for suspect in strays.suspects(&terms, watch) {
            let result = self.check_suspect(watch, &suspect).await?;
            has_strays |= result.as_ref().is_some_and(|result| result.finding == Finding::Stray);
            strays.conclude(&terms, watch, &suspect, result);
        }
        Ok(has_strays)
    }

    /// What is to be remembered of a suspect, if anything.
    async fn check_suspect(&self, watch: &Watch, suspect: &Suspect) -> Result<Option<Suspect>, Error> {
        let location = Location::watched_by(watch, key_of(&suspect.object));
        if watch.cache.metadata(location.key()).is_some() {
            return Ok(None);
        }
        let present = match (self.answered_since(&location, &suspect.object), suspect.finding) {
            (Some(answered), _) => Some(answered),
            (None, Finding::Deleted(at)) if at.elapsed() > DELETION_MEMORY => return Ok(None),
            (None, Finding::Deleted(_) | Finding::Stray) => return Ok(Some(suspect.clone())),
            (None, Finding::Departed) => {
                let may_exist =
                    watch.scope.has_label_selector() && suspect.object.deletion_timestamp.is_none();
                if may_exist { location.get_metadata().await? } else { None }
            }
        };
        Ok(match present {
            None => Some(Suspect { finding: Finding::Deleted(Instant::now()), ..suspect.clone() }),
            Some(present) if watch.scope.shows(&present) => None,
            Some(present) => {
                let address = (watch.id(), OwnedKey::new(location.key()));
                self.named().before_straying.insert(address, Arc::clone(&suspect.object));
                Some(Suspect::new(present, Finding::Stray))
            }
        })
    }

    /// What the server has told this pass of a child, if that is newer than `earlier`.
    fn answered_since(&self, location: &Location, earlier: &ObjectMeta) -> Option<ObjectMeta> {
        let version = |object: &ObjectMeta| parse_version(object.resource_version.as_deref()?);
        match &self.named().get(&location.cluster, &location.resource, location.key())?.knowledge {
            Knowledge::Answered(Some(answered)) if version(answered) > version(earlier) => {
                Some((**answered).clone())
            }
            _ => None,
        }
    }

    /// Whether a child has lately left its cache.
    pub(super) fn has_departed(&self, watch: &Watch, key: ObjectKey<'_>) -> bool {
        self.declared.children.strays.suspect(&self.owner_terms(), watch, key).is_some()
    }

    /// The last state of a child of `create_once` that has lately left its cache. `like` has its namespace and key.
    pub(super) fn departed_with_key(&self, watch: &Watch, like: &Mark) -> Option<Arc<ObjectMeta>> {
        let (strays, terms) = (&self.declared.children.strays, self.owner_terms());
        let has_key = |suspect: &Suspect| {
            Mark::of(&suspect.object)
                .is_some_and(|mark| (&mark.namespace, &mark.key) == (&like.namespace, &like.key))
        };
        let by_name = strays.suspect(&terms, watch, (like.namespace.as_deref(), &like.name)).filter(has_key);
        // A former owner may have derived its name.
        by_name
            .or_else(|| strays.suspects(&terms, watch).into_iter().find(has_key))
            .map(|suspect| suspect.object)
    }

    /// The state in which a stray was last in its cache, if this pass knows it.
    pub(super) fn before_straying(&self, watch: &Watch, stray: &ObjectMeta) -> Option<Arc<ObjectMeta>> {
        self.named().before_straying.get(&(watch.id(), OwnedKey::new(key_of(stray)))).cloned()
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
