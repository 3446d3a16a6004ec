//! Server-side apply of a child, unless it is known to change nothing.

use futures::future::BoxFuture;
use kube_client::core::{DynamicObject, ObjectMeta};
use serde_json::Value;

use super::{
    Children,
    marks::Mark,
    repair::{Mended, Refusal},
    target::{Target, Written},
    wish::{self, hash_of_content},
};
use crate::{
    object::hash_of,
    reconcile::pass::{
        Error,
        kinds::Kind,
        location::Location,
        remembered::{LastWrite, state_of},
    },
    watch::moment::Moment,
};

/// An apply that names a version creates a missing object, and conflicts with one that is at any other version. No
/// object is at this one, which is that of an empty etcd. So it makes an apply create, and never update.
const VERSION_OF_NO_OBJECT: &str = "1";

impl Children {
    /// Without a `kind`, the object names its own.
    pub(super) fn apply_erased(
        &self,
        kind: Option<Kind>,
        mut wanted: DynamicObject,
    ) -> BoxFuture<'_, Result<(Location, DynamicObject), Error>> {
        self.in_journal(async move {
            let kind = match kind {
                Some(kind) => kind,
                None => self.pass.kind_named_by(&wanted).await?,
            };
            wish::normalize(&mut wanted, &kind.resource);
            let mut target = self.target(&kind, &mut wanted.metadata)?;
            let stored = target.apply(wanted).await?;
            Ok((target.location, stored))
        })
    }
}

impl Target<'_> {
    /// `wanted` must be normalized. Returns the child as it is on the server.
    pub(super) async fn apply(&mut self, mut wanted: DynamicObject) -> Result<DynamicObject, Error> {
        // The server would refuse it too, but what it says of a Secret is withheld.
        if let Some(key) = wish::key_without_text(&wanted, &self.location.resource) {
            return Err(self
                .location
                .problem(format!("the value of its key {key} is not text: put it in quotes")));
        }
        let digest = self.wish_for(&wanted);
        let unmarked = wanted.metadata.clone();
        loop {
            let present = self.present().await?;
            match &present {
                Some(present) => self.prepare_update(present, Some(&unmarked)).await?,
                None => self.prepare_create().await?,
            }
            wanted.metadata.clone_from(&unmarked);
            self.mark(&mut wanted.metadata);
            // The marks count too: a successor applies the same wish.
            let wish = hash_of(&(digest, self.mode.is_exact, serde_json::to_vec(&wanted.metadata).ok()));

            if let Some(difference) =
                present.as_ref().and_then(|present| self.known_difference(present, wish))
            {
                json_patch::merge(&mut wanted.data, &difference);
                wanted.metadata = ObjectMeta { managed_fields: None, ..present.unwrap_or_default() };
                return Ok(wanted);
            }
            let written = match &present {
                None => match self.send_apply(&wanted, None, false).await {
                    Ok(written) => {
                        self.end_replacement();
                        Some(written)
                    }
                    Err(error) => self.retry_create_after(error).await.map(|()| None)?,
                },
                Some(present) => {
                    if let Some(unchanged) = self.as_last_applied(present, &wanted, wish).await? {
                        return Ok(unchanged);
                    }
                    match Box::pin(self.apply_over(present, &wanted, wish)).await {
                        Ok(written) => written,
                        Err(error) => self.retry_after(error).map(|()| None)?,
                    }
                }
            };
            if let Some(Written { mut object, asked }) = written {
                object.metadata.managed_fields = None;
                self.note_applied(&wanted, wish, &object, asked);
                return Ok(object);
            }
        }
    }

    /// Puts the hash of a normalized wish into the marks, and returns it.
    pub(super) fn wish_for(&mut self, wanted: &DynamicObject) -> u64 {
        let digest = wish::digest(wanted);
        self.digest = digest;
        // Annotations are shown where a Secret's data is not, and a weak password could be guessed from its hash.
        if !wish::is_secret(&self.location.resource) {
            self.marks.mark.wish = Some(format!("{digest:016x}"));
        }
        digest
    }

    /// Applies over exactly the state `checked`, or creates.
    async fn send_apply(
        &self,
        wanted: &DynamicObject,
        checked: Option<&ObjectMeta>,
        wants_managed_fields: bool,
    ) -> Result<Written, Error> {
        let mut sent = wanted.clone();
        (sent.metadata.uid, sent.metadata.resource_version) = match checked {
            Some(checked) => (checked.uid.clone(), checked.resource_version.clone()),
            None => (None, Some(VERSION_OF_NO_OBJECT.to_owned())),
        };
        let api =
            if wants_managed_fields { self.location.api_with_managed_fields() } else { self.location.api() };
        self.write("apply", api.apply(self.manager(), &sent)).await
    }

    /// Brings an existing child in line. `None` means that it has changed or was deleted, so the caller looks again.
    async fn apply_over(
        &mut self,
        present: &ObjectMeta,
        wanted: &DynamicObject,
        wish: u64,
    ) -> Result<Option<Written>, Error> {
        let last = self.state.declared.remembered.last_write(self.location.slot(), present);
        let is_adoption = Mark::of(present).is_none();
        let mut present = present.clone();
        if is_adoption {
            match self.take_over_fields(&present, &wanted.metadata).await? {
                Some(latest) => present = latest,
                None => return self.count_race().map(|()| None),
            }
        }

        let wants_managed_fields = last.is_none() || is_adoption || self.mode.is_exact;
        let mut written = match self.send_apply(wanted, Some(&present), wants_managed_fields).await {
            Ok(written) => written,
            Err(error) => {
                let is_known_wish = last.is_some_and(|last| last.wish == wish);
                let has_wish_changed = self.has_wish_changed(&present).unwrap_or(!is_known_wish);
                let refusal =
                    Refusal { error, present: &present, wanted, replacement: wanted, has_wish_changed };
                match self.mend(refusal).await? {
                    Mended::Changed => return Ok(None),
                    Mended::AsItWas(child) => child,
                    // The apply makes the fields ours again. Admission can make a child that no apply is valid for.
                    Mended::Updated(child) => {
                        match self.send_apply(wanted, Some(&child.object.metadata), true).await {
                            Err(error) if error.status().is_some_and(|status| status.is_invalid()) => child,
                            result => result?,
                        }
                    }
                }
            }
        };
        if self.mode.is_exact {
            written = self.remove_foreign_fields(written, wanted).await?;
        }
        self.become_sole_owner(written, is_adoption).await.map(Some)
    }

    /// What the server has added to the child, if the same was last applied to it and it has not changed since.
    fn known_difference(&self, present: &ObjectMeta, wish: u64) -> Option<Value> {
        let (remembered, slot) = (&self.state.declared.remembered, self.location.slot());
        remembered
            .last_write(slot, present)
            .filter(|last| last.wish == wish && last.state == state_of(present))?;
        remembered.recall_difference(slot, self.watch.wanting(present))
    }

    /// The child, if the same was last applied to it and nothing but its status has changed since.
    async fn as_last_applied(
        &self,
        present: &ObjectMeta,
        wanted: &DynamicObject,
        wish: u64,
    ) -> Result<Option<DynamicObject>, Error> {
        let (remembered, slot) = (&self.state.declared.remembered, self.location.slot());
        let Some(last) = remembered.last_write(slot, present).filter(|last| last.wish == wish) else {
            return Ok(None);
        };
        // Most changes to a child with a status are its own controller's reports, for which a read is enough. Any change
        // to another child is drift.
        if last.state != state_of(present) && !last.has_status {
            return Ok(None);
        }
        let asked = Moment::now();
        let latest = self.location.get().await?;
        self.learn_of(latest.as_ref());
        let Some(child) = latest.filter(|child| hash_of_content(child) == last.content) else {
            return Ok(None);
        };
        self.note_applied(wanted, wish, &child, asked);
        Ok(Some(child))
    }

    fn note_applied(&self, wanted: &DynamicObject, wish: u64, child: &DynamicObject, asked: Moment) {
        let (remembered, slot) = (&self.state.declared.remembered, self.location.slot());
        remembered.put_applied(slot, wanted, child, asked);
        self.note_write(wish, child);
    }

    pub(super) fn note_write(&self, wish: u64, child: &DynamicObject) {
        let write = LastWrite {
            wish,
            content: hash_of_content(child),
            state: state_of(&child.metadata),
            has_status: child.data.get("status").is_some(),
        };
        self.state.declared.remembered.note_write(self.location.slot(), &child.metadata, write);
    }
}
