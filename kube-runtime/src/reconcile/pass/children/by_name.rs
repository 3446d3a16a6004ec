//! The calls that list children, or end one child's tie to its owner.

use futures::future::BoxFuture;
use kube_client::{
    api::DeleteParams,
    core::{DynamicObject, Expression, ObjectMeta, Selector},
};

use super::{
    Children,
    inventory::latest_of_each,
    marks::{OWNER_UID, label},
    named::Knowledge,
    ownership::Ownership,
    strays::Finding,
    target::{Target, delete},
};
use crate::{
    object::key_of,
    reconcile::pass::{Error, Role, kinds::Kind, location::Location, owner::Liveness, reads::load_all},
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Parting {
    Delete,
    Release,
}

impl Children {
    pub(super) fn list_erased<'a>(
        &'a self,
        kind: &'a Kind,
        is_metadata_enough: bool,
    ) -> BoxFuture<'a, Result<Vec<(Location, DynamicObject)>, Error>> {
        self.in_journal(async move {
            let state = self.pass.state()?;
            let (cluster, owner_uid) = (self.pass.cluster_in(state), state.owner_uid()?);
            // The first call starts a watch on demand, if the kind has none here.
            state.watches_for(
                Role::Managed,
                kind,
                cluster,
                self.pass.namespace(state).filter(|_| kind.is_namespaced),
            );
            let watches = state.watches_for(Role::Managed, kind, cluster, None);
            if watches.is_empty() {
                return Err(Error::not_declared(&kind.resource, cluster, None, "manages"));
            }
            let labelled = Selector::from(Expression::Equal(OWNER_UID.to_owned(), owner_uid.to_owned()));
            let mut children = Vec::new();
            for watch in watches {
                watch.catch_up().await?;
                state.find_strays(&watch).await?;
                let locate =
                    |child: &ObjectMeta| Location::new(&watch.cluster, &kind.resource, key_of(child));
                let (mut in_one_list, mut objects) = (Vec::new(), Vec::new());
                for child in latest_of_each(state.latest_candidates(&watch)) {
                    let location = locate(&child);
                    if !state.is_proven_child(&location, &child).await? {
                        continue;
                    }
                    if is_metadata_enough {
                        objects.push(DynamicObject {
                            metadata: child,
                            ..DynamicObject::new("", &kind.resource)
                        });
                    } else if watch.scope.shows(&child) && label(&child, OWNER_UID) == Some(owner_uid) {
                        in_one_list.push(child);
                    } else {
                        objects
                            .extend(location.load(watch.wanting(&child), &state.declared.remembered).await?);
                    }
                }
                objects.extend(load_all(state, &watch, kind, None, &labelled, in_one_list).await?);
                children.extend(objects.into_iter().map(|object| (locate(&object.metadata), object)));
            }
            children.sort_by(|(left, _), (right, _)| left.key().cmp(&right.key()));
            // Two declarations may cover the same object.
            children.dedup_by(|(left, _), (right, _)| left.key() == right.key());
            Ok(children)
        })
    }

    pub(super) fn part_with<'a>(
        &'a self,
        kind: &'a Kind,
        name: &'a str,
        parting: Parting,
    ) -> BoxFuture<'a, Result<(), Error>> {
        self.in_journal(async move {
            let mut wanted = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
            for mut target in self.targets(kind, &mut wanted)? {
                // If the release fails, `prune` must not delete what was to be saved.
                target.state.named().entry(&target.location).is_named = parting == Parting::Release;
                if target.watch.is_caught_up() {
                    target.state.declared.children.strays.search(&target.watch, target.manager()).await?;
                }
                if target.has_suspect(Finding::Departed) {
                    target.learn(Knowledge::InDoubt);
                }
                while let Some(present) = target.present().await? {
                    match target.part_with(&present, parting).await {
                        Ok(()) => break,
                        Err(error) => target.retry_after(error)?,
                    }
                }
            }
            Ok(())
        })
    }
}

impl Target<'_> {
    async fn part_with(&self, present: &ObjectMeta, parting: Parting) -> Result<(), Error> {
        let state = self.state;
        match state.ownership(&self.location, present, None) {
            Ownership::Own | Ownership::Unmarked => {}
            Ownership::Inherited => state.check_owner(Liveness::InThisPass).await?,
            Ownership::Copy | Ownership::Released | Ownership::Foreign => return Ok(()),
        }
        if parting == Parting::Release {
            let mut released = present.clone();
            self.marks.release(&mut released);
            self.edit_metadata(present, &released).await?;
        } else if present.deletion_timestamp.is_none() {
            state.forget_keys_of([(&self.location, present)]).await?;
            self.learn(Knowledge::InDoubt);
            delete(&self.location, present, DeleteParams::background()).await?;
        }
        state.note_removed(Some(&self.watch), &self.location, present);
        Ok(())
    }
}
