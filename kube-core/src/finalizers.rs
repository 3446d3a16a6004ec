//! Edits the finalizers of an object in memory.

use crate::{Resource, ResourceExt};

/// Edits the finalizers of an object in memory. Nothing is sent to the server.
pub trait FinalizerExt: Resource + Sized {
    /// Whether the object has this finalizer.
    fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers().iter().any(|present| present == name)
    }

    /// Adds a finalizer, and returns whether it was missing.
    fn add_finalizer(&mut self, name: &str) -> bool {
        let is_missing = !self.has_finalizer(name);
        if is_missing {
            self.finalizers_mut().push(name.to_owned());
        }
        is_missing
    }

    /// Removes a finalizer, and returns whether it was there.
    fn remove_finalizer(&mut self, name: &str) -> bool {
        let is_present = self.has_finalizer(name);
        if is_present {
            self.finalizers_mut().retain(|present| present != name);
        }
        is_present
    }
}

impl<K: Resource> FinalizerExt for K {}
