//! Children that are read, edited and written whole.

use kube_client::core::DynamicObject;

use super::{Children, target::clear_server_fields};
use crate::pass::{Error, kinds::Kind, location::Location};

/// Gives an object as its Rust type sees it, before and after the program's edit. Without one, it edits a default.
pub(super) type Edit<'a> =
    dyn Fn(Option<DynamicObject>, &Location) -> Result<(DynamicObject, DynamicObject), Error> + Sync + 'a;

impl Children {
    pub(super) async fn update_erased(
        &self,
        kind: &Kind,
        name: &str,
        edit: &Edit<'_>,
    ) -> Result<(Location, DynamicObject), Error> {
        let state = self.pass.state()?;
        let by_default =
            Location::new(self.pass.cluster(state), &kind.resource, (self.pass.namespace(state), name));
        let (_, mut new) = edit(None, &by_default)?;
        new.metadata.name = Some(name.to_owned());
        clear_server_fields(&mut new);
        let mut target = self.target(kind, &mut new.metadata)?;
        let (api, params) = (target.location.api(), target.post_params());
        loop {
            let Some(present) = target.present().await? else {
                target.record_on_owner().await?;
                match target.write("create", api.create(&params, &new), |_| None).await {
                    Ok(stored) => return Ok((target.location, stored)),
                    Err(error) => target.recover(error, None, &[]).await?,
                }
                continue;
            };
            let Some(child) = target.load(&present).await? else {
                target.count_race()?;
                continue;
            };
            // It may be in a later state than the cache shows.
            let present = child.metadata.clone();
            target.check(&present, &new.metadata).await?;
            target.record_on_owner().await?;

            let (before, mut after) = edit(Some(child.clone()), &target.location)?;
            target.marks.put_on(&mut after.metadata);
            // The edit may have replaced all metadata. The write must still name the state that was checked.
            after.metadata.name.clone_from(&present.name);
            after.metadata.namespace.clone_from(&present.namespace);
            after.metadata.uid.clone_from(&present.uid);
            after.metadata.resource_version.clone_from(&present.resource_version);
            if after == before {
                return Ok((target.location, child));
            }
            match target.write("update", api.replace(name, &params, &after), |_| None).await {
                Ok(stored) => return Ok((target.location, stored)),
                Err(error) => target.recover(error, Some(&present), &[&after, &new]).await?,
            }
        }
    }
}
