//! Children that are made once, and found again by their key.

use kube_client::{
    api::{ListParams, Patch, PatchParams},
    core::{DynamicObject, ObjectMeta},
};
use serde_json::json;

use super::{
    Children,
    marks::{KEY, OWNER_UID, derived_name, key_label, label, owner_of},
    target::{Target, clear_server_fields},
};
use crate::pass::{
    Error, PassState,
    kinds::{Kind, Watch},
    location::Location,
};

impl Children {
    /// The child of this key, if it exists.
    pub(super) async fn find_by_key(
        &self,
        kind: &Kind,
        key: &str,
    ) -> Result<Option<(Location, DynamicObject)>, Error> {
        let key = key_label(key);
        let found = self.find_by_label(kind, &key).await;
        if found.is_err() {
            // Its name is unknown, and yet it counts as named.
            self.keep_erased(kind, move |child| label(child, KEY) == Some(&key));
        }
        found
    }

    async fn find_by_label(
        &self,
        kind: &Kind,
        key: &str,
    ) -> Result<Option<(Location, DynamicObject)>, Error> {
        let state = self.pass.state()?;
        let namespace = self.pass.namespace(state).filter(|_| kind.is_namespaced);
        let watches = state.declared.managed.watches_of(&kind.resource, self.pass.cluster(state));
        for watch in
            watches.iter().filter(|watch| namespace.is_none() || watch.scope.covers_namespace(namespace))
        {
            let Some(found) = with_key(state, watch, namespace, key).await? else { continue };
            let ObjectMeta { name, namespace, labels, .. } = found;
            let mut wanted = ObjectMeta { name, namespace, labels, ..ObjectMeta::default() };
            let mut target = self.target(kind, &mut wanted)?;
            if let Some(child) = target.existing(&wanted, key).await? {
                return Ok(Some((target.location, child)));
            }
        }
        Ok(None)
    }

    /// Creates the child, unless its name shows that it exists after all.
    pub(super) async fn create_with_key(
        &self,
        kind: &Kind,
        key: &str,
        mut wanted: DynamicObject,
    ) -> Result<(Location, DynamicObject), Error> {
        let state = self.pass.state()?;
        if let Some(namespace) =
            wanted.metadata.namespace.as_deref().filter(|named| Some(*named) != self.pass.namespace(state))
            && let Some(found) = self.pass.in_namespace(namespace).children().find_by_key(kind, key).await?
        {
            return Ok(found);
        }
        if wanted.metadata.name.is_none() {
            let prefix = wanted.metadata.generate_name.as_ref().or(state.owner_meta().name.as_ref());
            wanted.metadata.name =
                Some(derived_name(prefix.map_or("", String::as_str), state.owner_uid()?, key));
        }
        clear_server_fields(&mut wanted);
        let key = key_label(key);
        wanted.metadata.labels.get_or_insert_default().insert(KEY.to_owned(), key.clone());
        let mut target = self.target(kind, &mut wanted.metadata)?;
        loop {
            if let Some(child) = target.existing(&wanted.metadata, &key).await? {
                return Ok((target.location, child));
            }
            target.record_on_owner().await?;
            let (api, params) = (target.location.api(), target.post_params());
            match target.write("create", api.create(&params, &wanted), |_| None).await {
                Ok(stored) => return Ok((target.location, stored)),
                Err(error) => target.recover(error, None, &[]).await?,
            }
        }
    }
}

/// The owner's child in a watch that has this value of the label [`KEY`].
async fn with_key(
    state: &PassState,
    watch: &Watch,
    namespace: Option<&str>,
    key: &str,
) -> Result<Option<ObjectMeta>, Error> {
    let owner_uid = state.owner_uid()?;
    let earlier = if watch.is_caught_up() {
        watch.cache.owned_by(owner_uid)
    } else {
        let collection = Location::watched_by(watch, (namespace.or(watch.scope.namespace.as_deref()), "*"));
        let params = ListParams::default().labels(&format!("{OWNER_UID}={owner_uid},{KEY}={key}"));
        let listed = collection.api().list_metadata(&params).await.map_err(collection.cannot("list"))?;
        listed.into_iter().map(|child| child.metadata).collect()
    };
    let of_this_pass = state.named().answered_in(watch);
    Ok(of_this_pass.into_iter().chain(earlier).find(|child| {
        label(child, KEY) == Some(key)
            && (namespace.is_none() || child.namespace.as_deref() == namespace)
            && owner_of(child).is_some_and(|uid| uid == owner_uid)
    }))
}

impl Target<'_> {
    /// The child if it exists, after putting back the marks that it has lost. Nothing else of it is repaired.
    async fn existing(&mut self, wanted: &ObjectMeta, key: &str) -> Result<Option<DynamicObject>, Error> {
        loop {
            let Some(present) = self.present().await? else { return Ok(None) };
            self.check(&present, wanted).await?;
            self.record_on_owner().await?;

            let mut marked = present.clone();
            self.marks.put_on(&mut marked);
            // A key that is there stays, or two keys for one name would relabel the child for ever.
            let labels = marked.labels.get_or_insert_default();
            labels.entry(KEY.to_owned()).or_insert_with(|| key.to_owned());
            if marked != present {
                // These may be what the informer selects by.
                for (key, value) in wanted.labels.iter().flatten() {
                    marked.labels.get_or_insert_default().entry(key.clone()).or_insert_with(|| value.clone());
                }
                match self.patch_marks(marked).await {
                    Ok(stored) => return Ok(Some(stored)),
                    Err(error) if error.is_lost_race() => self.count_race().map_err(|_| error)?,
                    Err(error) => return Err(error),
                }
            } else if let Some(child) = self.load(&present).await? {
                return Ok(Some(child));
            } else {
                self.count_race()?;
            }
        }
    }

    async fn patch_marks(&self, marked: ObjectMeta) -> Result<DynamicObject, Error> {
        let ObjectMeta { labels, annotations, owner_references, resource_version, .. } = marked;
        let metadata =
            ObjectMeta { labels, annotations, owner_references, resource_version, ..ObjectMeta::default() };
        let params =
            PatchParams { field_manager: Some(self.marks.manager.to_owned()), ..PatchParams::default() };
        let (api, patch) = (self.location.api(), Patch::Merge(json!({ "metadata": metadata })));
        self.write("patch", api.patch(&self.location.name, &params, &patch), |_| None).await
    }
}
