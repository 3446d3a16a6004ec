//! Children that are read, edited and written whole.

use futures::future::BoxFuture;
use kube_client::core::{DynamicObject, ObjectMeta};
use serde_json::{Value, json};

use super::{
    Children,
    marks::Mark,
    repair::{Mended, Refusal},
    target::{Target, Written},
    wish::{self, hash_of_content},
};
use crate::reconcile::pass::{Error, kinds::Kind, location::Location};

/// Gives an object after the program's edit, with the fields that its Rust type lacks. Without one, it edits a default.
pub(super) type Edit<'a> =
    dyn Fn(Option<DynamicObject>, &Location) -> Result<DynamicObject, Error> + Sync + 'a;

impl Children {
    pub(super) fn update_erased<'a>(
        &'a self,
        kind: &'a Kind,
        name: &'a str,
        edit: &'a Edit<'a>,
    ) -> BoxFuture<'a, Result<(Location, DynamicObject), Error>> {
        self.in_journal(async move {
            let state = self.pass.state()?;
            let by_default = Location::new(
                self.pass.cluster_in(state),
                &kind.resource,
                (self.pass.namespace(state), name),
            );
            let mut new = edit(None, &by_default)?;
            new.metadata.name = Some(name.to_owned());
            wish::normalize(&mut new, &kind.resource);
            let mut target = self.target(kind, &mut new.metadata)?;
            target.wish_for(&new);
            let unmarked = new.metadata.clone();
            loop {
                new.metadata.clone_from(&unmarked);
                target.mark(&mut new.metadata);
                let Some(present) = target.present().await? else {
                    match target.create(&new).await? {
                        Some(created) => return target.settle(created, &new, edit),
                        None => continue,
                    }
                };
                let Some(child) = target.load(&present).await? else {
                    target.count_race()?;
                    continue;
                };
                // It may be in a later state than the cache shows.
                target.prepare_update(&child.metadata, Some(&unmarked)).await?;

                let mut after = target.edited(&child, edit)?;
                let last = state.declared.remembered.last_write(target.location.slot(), &child.metadata);
                let is_settled = || {
                    last.is_some_and(|last| {
                        last.wish == hash_of_content(&after) && last.content == hash_of_content(&child)
                    })
                };
                if after == child || is_settled() {
                    return Ok((target.location, child));
                }
                target.mark(&mut after.metadata);
                match Box::pin(target.update(&child.metadata, &after, &new)).await {
                    Ok(Some(updated)) => return target.settle(updated, &after, edit),
                    Ok(None) => {}
                    Err(error) => target.retry_after(error)?,
                }
            }
        })
    }
}

impl Target<'_> {
    /// Creates the marked child. `None` means that the caller looks again.
    pub(super) async fn create(&mut self, child: &DynamicObject) -> Result<Option<Written>, Error> {
        self.prepare_create().await?;
        match self.write("create", self.location.api().create(&self.post_params(), child)).await {
            Ok(created) => {
                self.end_replacement();
                Ok(Some(created))
            }
            Err(error) => self.retry_create_after(error).await.map(|()| None),
        }
    }

    /// `child` as the edit leaves it.
    fn edited(&mut self, child: &DynamicObject, edit: &Edit<'_>) -> Result<DynamicObject, Error> {
        let (mut after, present) = (edit(Some(child.clone()), &self.location)?, &child.metadata);
        wish::encode_string_data(&mut after, &self.location.resource);
        wish::keep_own_bookkeeping(&mut after.metadata, present);
        // An edit may make a random value for a new child alone. So another hash of the wish is no cause for a write.
        let wish = std::mem::replace(&mut self.marks.mark.wish, Mark::of(present).and_then(|mark| mark.wish));
        self.mark(&mut after.metadata);
        self.marks.mark.wish = wish;
        // The edit may have replaced all metadata. The write must still name the state that was checked.
        after.metadata.name.clone_from(&present.name);
        after.metadata.namespace.clone_from(&present.namespace);
        after.metadata.uid.clone_from(&present.uid);
        after.metadata.resource_version.clone_from(&present.resource_version);
        Ok(after)
    }

    /// `None` means that the child has changed or was deleted, so the caller looks again.
    async fn update(
        &mut self,
        present: &ObjectMeta,
        wanted: &DynamicObject,
        replacement: &DynamicObject,
    ) -> Result<Option<Written>, Error> {
        let (api, params) = (self.location.api(), self.post_params());
        let error = match self.write("update", api.replace(&self.location.name, &params, wanted)).await {
            Ok(updated) => return Ok(Some(updated)),
            Err(error) => error,
        };
        let has_wish_changed = self.has_wish_changed(present).unwrap_or(true);
        match self.mend(Refusal { error, present, wanted, replacement, has_wish_changed }).await? {
            Mended::Changed => Ok(None),
            Mended::AsItWas(child) | Mended::Updated(child) => {
                self.remove_foreign_fields(child, wanted).await.map(Some)
            }
        }
    }

    /// An edit that sets a whole struct also erases the server's defaults in it, and so differs in every pass. This notes
    /// that such a write would only lead to the same child again.
    fn settle(
        mut self,
        written: Written,
        sent: &DynamicObject,
        edit: &Edit<'_>,
    ) -> Result<(Location, DynamicObject), Error> {
        let child = self.remember(written);
        let again = self.edited(&child, edit)?;
        if again != child && is_made_of(&json!(again), &json!(child), &json!(sent)) {
            self.note_write(hash_of_content(&again), &child);
        }
        Ok((self.location, child))
    }
}

/// Whether each part of `value` is as in `stored` or as in `sent`. If not, the edit asks for something new.
fn is_made_of(value: &Value, stored: &Value, sent: &Value) -> bool {
    match (value, stored, sent) {
        _ if value == stored || value == sent => true,
        (Value::Object(fields), Value::Object(stored_fields), _) => fields
            .keys()
            .chain(stored_fields.keys())
            .all(|key| is_made_of(&value[key], &stored[key], &sent[key])),
        (Value::Array(items), Value::Array(stored_items), _) if items.len() == stored_items.len() => {
            (0..items.len()).all(|at| is_made_of(&value[at], &stored[at], &sent[at]))
        }
        _ => false,
    }
}
