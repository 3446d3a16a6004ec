//! What the create of a child does when the server has ceased to serve its optional kind.

use kube_client::core::Status;

use super::target::Target;
use crate::{reconcile::pass::Error, watch::presence::Serving};

impl Target<'_> {
    /// Fails if the create would.
    pub(super) async fn check_served(&self) -> Result<(), Error> {
        // The watch asks only now and then, and this very pass may have installed the CRD.
        if self.watch.serving() == Serving::Unserved {
            self.watch.ask_for_list();
            self.watch.catch_up().await?;
        }
        if self.watch.serving() == Serving::Served { Ok(()) } else { Err(self.not_served()) }
    }

    /// If the server has refused a create because of its kind, tells the watch, and returns the error for that.
    pub(super) fn refusal_of_kind(&self, refusal: &Status) -> Option<Error> {
        if !self.watch.cache.progress().is_optional() {
            return None;
        }
        // A missing namespace is a 404 too, which names that.
        let names_an_object = refusal.details.as_ref().is_some_and(|details| !details.name.is_empty());
        if refusal.message.contains("custom resource definition is terminating") {
            self.watch.cache.note_ending();
        } else if refusal.is_not_found() && !names_an_object {
            self.watch.ask_for_list();
        } else {
            return None;
        }
        Some(self.not_served())
    }

    fn not_served(&self) -> Error {
        self.state.note_unserved_kind();
        self.state.ask_for_recheck();
        let resource = &self.location.resource;
        Error::NotServed { kind: resource.kind.clone(), api_version: resource.api_version.clone() }
    }
}
