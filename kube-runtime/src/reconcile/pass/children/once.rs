//! Children that are made once, and found again by their key.

use futures::future::BoxFuture;
use hashbrown::HashMap;
use kube_client::{
    api::ListParams,
    core::{ApiResource, DynamicObject, ObjectMeta},
};

use super::{
    Children,
    job::{self, is_job},
    marks::{KEY, Mark, controller_of, key_of_child},
    names::{derived_name, key_id, key_label},
    ownership::Ownership,
    record::KeyState,
    target::Target,
    wish,
};
use crate::{
    clusters::{Cluster, owner::OwnerStamp},
    object::key_of,
    reconcile::pass::{Error, PassState, Role, kinds::Kind, location::Location, watch::Watch},
};

/// What a key stands for.
pub(super) struct Fulfilled {
    pub(super) location: Location,
    pub(super) state: KeyState,
    /// The child. For a Job that has gone, it is what the program would have made.
    pub(super) object: DynamicObject,
    pub(super) has_gone: bool,
}

/// The objects that have a key's label.
#[derive(Default)]
struct Candidates {
    child: Option<ObjectMeta>,
    /// They have no mark, and may be copies.
    doubted: Vec<ObjectMeta>,
}

impl Children {
    /// The child of this key, if it can be found without its name.
    pub(super) fn find_by_key<'a>(
        &'a self,
        kind: &'a Kind,
        key: &'a str,
    ) -> BoxFuture<'a, Result<Option<Fulfilled>, Error>> {
        self.in_journal(async move {
            let label = key_label(key);
            let found = async {
                let namespace = self.pass.namespace(self.pass.state()?);
                match self.candidates(kind, namespace, &label).await?.child {
                    Some(child) => self.existing(kind, &child, &label).await,
                    None => Ok(None),
                }
            };
            self.keeping_on_error(kind, &label, found.await)
        })
    }

    /// The child's name may be unknown, and yet it counts as named.
    fn keeping_on_error<T>(&self, kind: &Kind, label: &str, result: Result<T, Error>) -> Result<T, Error> {
        if let (Err(error), Ok(state)) = (&result, self.pass.state()) {
            state.named().has_unidentified_key |= !matches!(error, Error::RecordFull { .. });
            let label = label.to_owned();
            self.keep_kind(&kind.resource, move |child| {
                key_of_child(child, Mark::of(child).as_ref()) == Some(&label)
            });
        }
        result
    }

    /// Creates the child, unless it exists after all, or has existed.
    pub(super) fn create_with_key<'a>(
        &'a self,
        kind: &'a Kind,
        key: &'a str,
        wanted: DynamicObject,
    ) -> BoxFuture<'a, Result<Fulfilled, Error>> {
        self.in_journal(async move {
            let label = key_label(key);
            let fulfilled = self.try_create_with_key(kind, key, &label, wanted).await;
            self.keeping_on_error(kind, &label, fulfilled)
        })
    }

    async fn try_create_with_key(
        &self,
        kind: &Kind,
        key: &str,
        label: &str,
        mut wanted: DynamicObject,
    ) -> Result<Fulfilled, Error> {
        let state = self.pass.state()?;
        let has_own_name = wanted.metadata.name.is_some();
        if !has_own_name {
            let prefix = wanted.metadata.generate_name.as_ref().or(state.owner_meta().name.as_ref());
            let name =
                derived_name(&kind.resource, prefix.map_or("", String::as_str), state.owner_uid()?, key);
            wanted.metadata.name = Some(name);
        }
        wish::normalize(&mut wanted, &kind.resource);
        let mut target = self.keyed_target(kind, &mut wanted.metadata, label)?;
        let (unmarked, id) = (wanted.metadata.clone(), target.key_id());

        if target.watch.is_caught_up() && !state.named().searched.contains(&target.watch.id()) {
            let has_strays = state.find_strays(&target.watch).await?;
            let mut named = state.named();
            named.searched.insert(target.watch.id());
            if has_strays {
                named.keyed.remove(&target.watch.id());
            }
        }
        let Candidates { child, doubted } =
            self.candidates(kind, unmarked.namespace.as_deref(), label).await?;
        // Where the program gave no name, any is as good as another, and only the data matters.
        let is_recorded = state.record().keys.contains_key(&id);
        let only_one = doubted.first().filter(|_| doubted.len() == 1 && !has_own_name && !is_recorded);
        if let Some(child) = child.as_ref().or(only_one)
            && let Some(found) = self.existing(kind, child, label).await?
        {
            return Ok(found);
        }

        loop {
            if let Some(child) = target.existing(&unmarked).await? {
                return Ok(target.fulfilled(child));
            }
            let recorded = state.record().keys.get(&id).copied();
            match recorded {
                Some(ended) if ended != KeyState::Made && !target.mode.recreates => {
                    return Ok(Fulfilled {
                        location: target.location,
                        state: ended,
                        object: wanted,
                        has_gone: true,
                    });
                }
                Some(_) if !target.mode.recreates => {
                    // Only the server's word proves a loss.
                    if target.ask_server().await?.is_none() {
                        return target.lost(wanted).await;
                    }
                    target.count_race()?;
                    continue;
                }
                None if !doubted.is_empty() => {
                    let names = doubted.into_iter().filter_map(|object| object.name).collect();
                    return Err(Error::Ambiguous { child: target.location.to_ref(), candidates: names });
                }
                _ => state.check_room_for_key(&id)?,
            }
            wanted.metadata.clone_from(&unmarked);
            target.mark(&mut wanted.metadata);
            if let Some(created) = target.create(&wanted).await? {
                let child = target.remember(created);
                if let Some(keyed) = state.named().keyed.get_mut(&target.watch.id()) {
                    keyed.entry(label.to_owned()).or_default().push(child.metadata.clone());
                }
                return Ok(target.fulfilled(child));
            }
        }
    }

    fn keyed_target(&self, kind: &Kind, wanted: &mut ObjectMeta, label: &str) -> Result<Target<'_>, Error> {
        // An informer may select by it.
        wanted.labels.get_or_insert_default().insert(KEY.to_owned(), label.to_owned());
        let mut target = self.target(kind, wanted)?;
        target.marks.mark.key = Some(label.to_owned());
        // A foreground deletion takes the children first, and the cleanup could then never succeed.
        target.mode.recreates |= target.state.journal.is_cleanup() && !is_job(&kind.resource);
        target.state.declared.children.strays.follow(&target.watch, target.manager());
        target.state.named().keys.insert(target.key_id());
        Ok(target)
    }

    /// A child that was found by its key, if it still exists.
    async fn existing(
        &self,
        kind: &Kind,
        found: &ObjectMeta,
        label: &str,
    ) -> Result<Option<Fulfilled>, Error> {
        let (name, namespace) = (found.name.clone(), found.namespace.clone());
        let mut wanted =
            ObjectMeta { name, namespace, labels: found.labels.clone(), ..ObjectMeta::default() };
        let mut target = match self.keyed_target(kind, &mut wanted, label) {
            Ok(target) => target,
            // It has lost a label of the program's own, which only `make` can tell.
            Err(Error::Usage(_)) => return Ok(None),
            Err(error) => return Err(error),
        };
        Ok(target.existing(&wanted).await?.map(|child| target.fulfilled(child)))
    }

    async fn candidates(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
        label: &str,
    ) -> Result<Candidates, Error> {
        let (state, namespace) = (self.pass.state()?, namespace.filter(|_| kind.is_namespaced));
        let (mut marked, mut unmarked) = (Vec::new(), Vec::new());
        for watch in state.watches_for(Role::Managed, kind, self.pass.cluster_in(state), namespace) {
            if namespace.is_some() && !watch.scope.covers_namespace(namespace) {
                continue;
            }
            watch.await_first_list().await?;
            for object in with_key(state, &watch, namespace, label).await? {
                let location = Location::watched_by(&watch, key_of(&object));
                let ownership = state.ownership(&location, &object, None);
                if !ownership.may_be_named() || namespace.is_some() && location.key().0 != namespace {
                    continue;
                }
                match Mark::of(&object) {
                    Some(_) => marked.push((ownership, object)),
                    None => unmarked.push((location, object)),
                }
            }
        }
        // The owner stays with the first child that it had. Of several former owners' children, the latest is meant.
        marked.sort_by_key(|(_, object)| object.creation_timestamp.clone());
        let best =
            marked.iter().find(|(ownership, _)| *ownership == Ownership::Own).or(marked.last()).cloned();
        let mut candidates = Candidates { child: best.map(|(_, object)| object), doubted: Vec::new() };
        for (location, object) in unmarked {
            if candidates.child.is_some() {
                break;
            }
            if state.has_written(&location, &object).await? {
                candidates.child = Some(object);
            } else if controller_of(&object).is_some() || OwnerStamp::of(&object).is_some() {
                candidates.doubted.push(object);
            }
        }
        Ok(candidates)
    }
}

/// The objects in a watch that may be the owner's, and have this key.
async fn with_key(
    state: &PassState,
    watch: &Watch,
    namespace: Option<&str>,
    label: &str,
) -> Result<Vec<ObjectMeta>, Error> {
    if !watch.is_caught_up() {
        let collection = Location::watched_by(watch, (namespace.or(watch.scope.namespace.as_deref()), "*"));
        let params = ListParams::default().labels(&format!("{KEY}={label}"));
        let listed = collection.api().list_metadata(&params).await.map_err(collection.cannot("list"))?;
        return Ok(listed.into_iter().map(|child| child.metadata).collect());
    }
    if !state.named().keyed.contains_key(&watch.id()) {
        let mut by_key: HashMap<String, Vec<ObjectMeta>> = HashMap::new();
        for object in state.latest_candidates(watch) {
            if let Some(key) = key_of_child(&object, Mark::of(&object).as_ref()).map(str::to_owned) {
                by_key.entry(key).or_default().push(object);
            }
        }
        state.named().keyed.entry(watch.id()).or_insert(by_key);
    }
    Ok(state.named().keyed.get(&watch.id()).and_then(|keyed| keyed.get(label)).cloned().unwrap_or_default())
}

impl PassState {
    pub(super) fn key_id(
        &self,
        cluster: &Cluster,
        kind: &ApiResource,
        namespace: Option<&str>,
        label: &str,
    ) -> String {
        let elsewhere = namespace.filter(|_| namespace != self.owner_meta().namespace.as_deref());
        key_id(self.cluster_in_marks(cluster), kind, elsewhere, label)
    }
}

impl Target<'_> {
    pub(super) fn key_id(&self) -> String {
        let Location { cluster, resource, namespace, .. } = &self.location;
        self.state.key_id(
            cluster,
            resource,
            namespace.as_deref(),
            self.marks.mark.key.as_deref().unwrap_or_default(),
        )
    }

    /// The child if it exists, after putting back the marks that it has lost. Nothing else of it is repaired.
    async fn existing(&mut self, wanted: &ObjectMeta) -> Result<Option<DynamicObject>, Error> {
        loop {
            let Some(present) = self.present().await? else { return Ok(None) };
            self.check_ownership(&present, Some(wanted))?;
            let mark = Mark::of(&present);
            if key_of_child(&present, mark.as_ref())
                .is_some_and(|key| Some(key) != self.marks.mark.key.as_deref())
            {
                return Err(Error::NameOfOtherKey { child: self.location.to_ref() });
            }
            // A Job that has expired waits for its pods, and still tells how it ended.
            let is_expiring = present.deletion_timestamp.is_some()
                && is_job(&self.location.resource)
                && !self.mode.recreates;
            // The garbage collector may have orphaned it, which nothing must undo.
            let is_let_go = self.state.owner_meta().deletion_timestamp.is_some();
            if !is_expiring && !is_let_go {
                self.prepare_update(&present, Some(wanted)).await?;
                let marked = self.with_marks(&present, wanted);
                if marked != present {
                    match self.edit_metadata(&present, &marked).await {
                        Ok(written) => return Ok(Some(self.remember(written))),
                        Err(error) => self.retry_after(error)?,
                    }
                    continue;
                }
            }
            match self.load(&present).await? {
                Some(child) => return Ok(Some(child)),
                None => self.count_race()?,
            }
        }
    }

    fn fulfilled(self, child: DynamicObject) -> Fulfilled {
        let state = if is_job(&self.location.resource) { job::state_of(&child) } else { KeyState::Made };
        // A full record refuses only new children. Those of earlier releases may be more than it holds.
        let _ = self.state.note_key(&self.key_id(), state);
        Fulfilled { location: self.location, state, object: child, has_gone: false }
    }

    /// The record says that the child was made, and the server that it has gone.
    async fn lost(self, wanted: DynamicObject) -> Result<Fulfilled, Error> {
        if is_job(&self.location.resource) {
            let state = self.end_of_departed_job().await?;
            self.state.note_key(&self.key_id(), state)?;
            return Ok(Fulfilled { location: self.location, state, object: wanted, has_gone: true });
        }
        self.check_owner_stays().await?;
        Err(Error::Lost {
            child: self.location.to_ref(),
            key_id: self.key_id(),
            record: self.state.record_name()?,
        })
    }
}
