//! Children that their watch does not show, because someone has removed a label that it selects by.
//!
//! To a watch, such an edit looks like a deletion. So each child that leaves a cache is a suspect until its owner's next
//! pass has asked the server. For what happened earlier, each collection is listed once without the label selector.
//!
//! Lock order: a watch cache, then the table here.

use std::{
    ops::ControlFlow,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use futures::{FutureExt, TryStreamExt, future::BoxFuture};
use hashbrown::HashMap;
use kube_client::{api::ListParams, core::ObjectMeta};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    inventory::{owner_name_term, owner_terms},
    marks::{MANAGED_BY, Mark, controller_of, label},
    ownership::looks_like_child,
};
use crate::{
    cache::AnyCache,
    object::{ObjectKey, OwnedKey, key_of},
    reconcile::pass::{Error, location::Location, watch::Watch},
    watch::presence::Serving,
};

/// With more suspects than this, all are dropped, and the collections are listed again.
const MAX_DEPARTURES: usize = 8192;

/// The ID of a watch, and an object's name in it.
type Address = (usize, OwnedKey);

#[derive(Clone)]
pub(super) struct Suspect {
    /// The state in which it was last seen.
    pub(super) object: Arc<ObjectMeta>,
    pub(super) finding: Finding,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Finding {
    /// It has left the cache, and the server has not been asked.
    Departed,
    /// It exists outside the cache.
    Stray,
    /// It was found to have been deleted at this time. The pass that names it may be a later one.
    Deleted(Instant),
}

impl Suspect {
    pub(super) fn new(object: ObjectMeta, finding: Finding) -> Self {
        Self { object: Arc::new(object), finding }
    }
}

#[derive(Default)]
struct Table {
    /// By the first of each object's [`owner_terms`].
    by_owner: HashMap<String, HashMap<Address, Suspect>>,
    departures: usize,
    /// The UIDs of what a pass deletes or releases, until they leave their cache.
    dismissed: HashMap<Address, Option<String>>,
}

/// The list of one collection. A pass that stops waiting leaves it to the next one.
#[derive(Default)]
pub(super) struct Search {
    /// The [`Strays::round`] that it is of.
    round: Option<u64>,
    under_way: Option<BoxFuture<'static, Result<(), Error>>>,
}

struct FollowedCache {
    /// It keeps the watch's ID from being reused.
    cache: Weak<dyn AnyCache>,
    search: Arc<tokio::sync::Mutex<Search>>,
}

#[derive(Default)]
pub(crate) struct Strays {
    table: Mutex<Table>,
    followed: Mutex<HashMap<usize, FollowedCache>>,
    /// Rises whenever suspects are dropped unchecked.
    round: AtomicU64,
}

impl Strays {
    /// From now on, notes the children of `manager` that leave the watch's cache.
    pub(super) fn follow(self: &Arc<Self>, watch: &Watch, manager: &str) -> Arc<tokio::sync::Mutex<Search>> {
        let (mut followed, id) = (self.followed.lock(), watch.id());
        if let Some(known) = followed.get(&id) {
            return Arc::clone(&known.search);
        }
        if followed.len() == followed.capacity() {
            followed.retain(|_, known| known.cache.strong_count() > 0);
            for suspects in self.table.lock().by_owner.values_mut() {
                suspects.retain(|(id, _), _| followed.contains_key(id));
            }
        }
        let (strays, manager) = (Arc::downgrade(self), manager.to_owned());
        watch.cache.on_departure(Box::new(move |object| {
            let Some(strays) = strays.upgrade() else { return ControlFlow::Break(()) };
            strays.note(id, &manager, Suspect::new(object, Finding::Departed));
            ControlFlow::Continue(())
        }));
        let search = Arc::default();
        followed
            .insert(id, FollowedCache { cache: Arc::downgrade(&watch.cache), search: Arc::clone(&search) });
        search
    }

    /// Returns once every child that the watch does not show is among the suspects.
    pub(super) async fn search(self: &Arc<Self>, watch: &Watch, manager: &str) -> Result<(), Error> {
        let search = self.follow(watch, manager);
        if !watch.scope.has_label_selector() || watch.serving() == Serving::Unserved {
            return Ok(());
        }
        let mut search = search.lock().await;
        let round = Some(self.round.load(Ordering::SeqCst));
        if search.round != round {
            let under_way = list_strays(Arc::downgrade(self), watch, manager).boxed();
            *search = Search { round, under_way: Some(under_way) };
        }
        let Some(under_way) = &mut search.under_way else { return Ok(()) };
        let result = under_way.await;
        *search = Search { round: round.filter(|_| result.is_ok()), under_way: None };
        result
    }

    pub(super) fn note(&self, watch: usize, manager: &str, suspect: Suspect) {
        let object = &suspect.object;
        let is_of_manager = match Mark::of(object) {
            Some(mark) => mark.manager == manager,
            None => label(object, MANAGED_BY).is_none_or(|label| label == manager),
        };
        let Some(owner) = owner_terms(object).into_iter().next().filter(|_| is_of_manager) else { return };
        let address = (watch, OwnedKey::new(key_of(object)));

        let mut table = self.table.lock();
        if suspect.finding == Finding::Departed {
            if table.dismissed.remove(&address).is_some_and(|uid| uid == object.uid) {
                return;
            }
            table.departures += 1;
        }
        table.by_owner.entry(owner).or_default().insert(address, suspect);
        if table.departures > MAX_DEPARTURES {
            table.departures =
                table.by_owner.values().flat_map(HashMap::values).filter(|it| is_departure(it)).count();
            if table.departures > MAX_DEPARTURES / 2 {
                *table = Table::default();
                self.round.fetch_add(1, Ordering::SeqCst);
            }
        }
    }

    /// The suspects of an owner in a watch.
    pub(super) fn suspects(&self, owner_terms: &[String], watch: &Watch) -> Vec<Suspect> {
        let table = self.table.lock();
        let all = owner_terms.iter().filter_map(|term| table.by_owner.get(term)).flatten();
        all.filter(|((id, _), _)| *id == watch.id()).map(|(_, suspect)| suspect.clone()).collect()
    }

    pub(super) fn suspect(
        &self,
        owner_terms: &[String],
        watch: &Watch,
        key: ObjectKey<'_>,
    ) -> Option<Suspect> {
        let (table, address) = (self.table.lock(), (watch.id(), OwnedKey::new(key)));
        owner_terms.iter().find_map(|term| table.by_owner.get(term)?.get(&address)).cloned()
    }

    /// Replaces or drops a suspect, unless the object has become one anew since `checked` was taken.
    pub(super) fn conclude(
        &self,
        owner_terms: &[String],
        watch: &Watch,
        checked: &Suspect,
        result: Option<Suspect>,
    ) {
        let (mut table, address) = (self.table.lock(), (watch.id(), OwnedKey::new(key_of(&checked.object))));
        for term in owner_terms {
            let Some(suspects) = table.by_owner.get_mut(term) else { continue };
            if suspects.get(&address).is_some_and(|present| Arc::ptr_eq(&present.object, &checked.object)) {
                suspects.remove(&address);
                suspects.extend(result.clone().map(|result| (address.clone(), result)));
            }
            if suspects.is_empty() {
                table.by_owner.remove(term);
            }
        }
    }

    /// A pass has deleted or released this object, so its departure is no cause for suspicion.
    pub(super) fn dismiss(&self, owner_terms: &[String], watch: &Watch, object: &ObjectMeta) {
        if let Some(suspect) = self.suspect(owner_terms, watch, key_of(object)) {
            self.conclude(owner_terms, watch, &suspect, None);
            if suspect.object.uid == object.uid {
                return;
            }
        }
        let mut table = self.table.lock();
        if table.dismissed.len() >= MAX_DEPARTURES {
            table.dismissed.clear();
        }
        table.dismissed.insert((watch.id(), OwnedKey::new(key_of(object))), object.uid.clone());
    }

    /// An owner does not exist, so the garbage collector has taken what referred to it. The others may get a successor.
    pub(crate) fn forget_departures(&self, cluster: &str, owner: ObjectKey<'_>) {
        let (mut table, term) = (self.table.lock(), owner_name_term(owner));
        let Some(suspects) = table.by_owner.get_mut(&term) else { return };
        suspects.retain(|_, suspect| {
            let is_of_this_owner =
                Mark::of(&suspect.object).is_some_and(|mark| mark.owner.cluster == cluster);
            !(is_of_this_owner && is_departure(suspect) && controller_of(&suspect.object).is_some())
        });
        if suspects.is_empty() {
            table.by_owner.remove(&term);
        }
    }
}

fn is_departure(suspect: &Suspect) -> bool {
    suspect.finding != Finding::Stray
}

fn list_strays(
    strays: Weak<Strays>,
    watch: &Watch,
    manager: &str,
) -> impl Future<Output = Result<(), Error>> + use<> {
    let (id, scope, manager) = (watch.id(), Arc::clone(&watch.scope), manager.to_owned());
    let collection = Location::watched_by(watch, (scope.namespace.as_deref(), "*"));
    async move {
        let params = ListParams { label_selector: None, ..scope.list_params() };
        let mut listed = collection.api().metadata().list_stream(&params);
        loop {
            let object = match listed.try_next().await {
                Ok(Some(object)) => object,
                Ok(None) => return Ok(()),
                // The kind is no longer served, and has no objects.
                Err(kube_client::Error::Api(status)) if status.is_not_found() => return Ok(()),
                Err(error) => return Err(collection.cannot("list")(error)),
            };
            let object = object.metadata;
            // An owner reference alone is on most objects of some kinds, and does not make a child.
            let may_be_child = Mark::of(&object).is_some() || looks_like_child(&object);
            if may_be_child
                && !scope.shows(&object)
                && let Some(strays) = strays.upgrade()
            {
                strays.note(id, &manager, Suspect::new(object, Finding::Stray));
            }
        }
    }
}
