//! Server-side apply of a child, unless it is known to change nothing.

use kube_client::core::{DynamicObject, ObjectMeta};
use serde_json::json;

use super::{
    Children,
    target::{Target, clear_server_fields},
};
use crate::{
    pass::{Error, kinds::Kind, location::Location, remembered::Applied},
    predicates::hash_of,
};

/// An apply that names a version creates a missing object, and conflicts with one that is at any other version. No
/// object is at this one, which is that of an empty etcd. So it makes an apply create, and never update.
const VERSION_OF_NO_OBJECT: &str = "1";

impl Children {
    pub(super) async fn apply_erased(
        &self,
        kind: &Kind,
        mut wanted: DynamicObject,
    ) -> Result<(Location, DynamicObject), Error> {
        clear_server_fields(&mut wanted);
        let mut target = self.target(kind, &mut wanted.metadata)?;
        let wanted_hash = hash_of_content(&wanted);
        loop {
            let present = target.present().await?;
            if let Some(present) = &present {
                target.check(present, &wanted.metadata).await?;
            }
            target.record_on_owner().await?;
            if let Some(present) = &present
                && let Some(unchanged) = target.as_last_applied(present, wanted_hash).await?
            {
                return Ok((target.location, unchanged));
            }

            let (uid, version) = match &present {
                Some(present) => (present.uid.clone(), present.resource_version.clone()),
                None => (None, Some(VERSION_OF_NO_OBJECT.to_owned())),
            };
            (wanted.metadata.uid, wanted.metadata.resource_version) = (uid, version);
            let api = target.location.api();
            let applied = |stored: &DynamicObject| {
                let has_status = stored.data.get("status").is_some();
                Some(Applied { wanted: wanted_hash, stored: hash_of_content(stored), has_status })
            };
            match target.write("apply", api.apply(target.marks.manager, &wanted), applied).await {
                Ok(stored) => return Ok((target.location, stored)),
                Err(error) => target.recover(error, present.as_ref(), &[&wanted]).await?,
            }
        }
    }
}

impl Target<'_> {
    /// The child, if the same was last applied to it and nothing but its status has changed since.
    async fn as_last_applied(
        &self,
        present: &ObjectMeta,
        wanted_hash: u64,
    ) -> Result<Option<DynamicObject>, Error> {
        let (remembered, slot) = (&self.state.declared.remembered, self.location.slot());
        let Some(last) = remembered.last_apply(slot, present).filter(|last| last.wanted == wanted_hash)
        else {
            return Ok(None);
        };
        // Most changes to a child with a status are its own controller's reports, for which a read is enough. Any
        // change to another child is drift.
        let child = match last.has_status {
            true => self.load(present).await?,
            false => remembered.recall(slot, &self.location.resource, present),
        };
        Ok(child.filter(|child| hash_of_content(child) == last.stored))
    }
}

/// Covers all but the status and the resourceVersion.
fn hash_of_content(object: &DynamicObject) -> u64 {
    let metadata = json!(ObjectMeta { resource_version: None, ..object.metadata.clone() });
    let mut fields: Vec<_> =
        object.data.as_object().into_iter().flatten().filter(|(key, _)| *key != "status").collect();
    fields.sort_by_key(|(key, _)| *key);
    hash_of(&(object.types.as_ref().map(|types| &types.api_version), metadata, fields))
}
