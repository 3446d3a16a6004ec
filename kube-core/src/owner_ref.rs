//! Edits the owner references of an object in memory.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use crate::{Resource, ResourceExt};

/// The object has another controller already, and may have only one.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the object is controlled by the one with the UID {existing_uid}, so {new_uid} cannot control it")]
pub struct AlreadyOwnedError {
    /// The UID of the present controller.
    pub existing_uid: String,
    /// The UID of the one that was refused.
    pub new_uid: String,
}

/// Edits the owner references of an object in memory. Nothing is sent to the server.
pub trait OwnerRefExt: Resource + Sized {
    /// Whether the object with this UID is among the owners.
    fn has_owner_reference(&self, uid: &str) -> bool {
        self.owner_references().iter().any(|reference| reference.uid == uid)
    }

    /// Makes `owner` an owner that is not the controller. It gives `None` if that has no name or no UID.
    fn set_owner_reference<Owner: Resource>(
        &mut self,
        owner: &Owner,
        dyntype: &Owner::DynamicType,
    ) -> Option<()> {
        let reference = owner.owner_ref(dyntype)?;
        put(self.owner_references_mut(), reference);
        Some(())
    }

    /// Makes `owner` the controller. One that has no name or no UID, as before it is created, changes nothing.
    fn set_controller_reference<Owner: Resource>(
        &mut self,
        owner: &Owner,
        dyntype: &Owner::DynamicType,
    ) -> Result<(), AlreadyOwnedError> {
        let Some(reference) = owner.controller_owner_ref(dyntype) else { return Ok(()) };
        let is_rival =
            |present: &&OwnerReference| present.controller == Some(true) && present.uid != reference.uid;
        if let Some(rival) = self.owner_references().iter().find(is_rival) {
            return Err(AlreadyOwnedError { existing_uid: rival.uid.clone(), new_uid: reference.uid });
        }
        put(self.owner_references_mut(), reference);
        Ok(())
    }
}

impl<K: Resource> OwnerRefExt for K {}

fn put(references: &mut Vec<OwnerReference>, reference: OwnerReference) {
    match references.iter_mut().find(|present| present.uid == reference.uid) {
        Some(present) => *present = reference,
        None => references.push(reference),
    }
}
