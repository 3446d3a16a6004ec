//! The informers that a controller makes for itself, and the choice of how they keep their objects.
//!
//! The choice depends on calls that come after the informers are made, so they are reopened whenever it changes. That
//! costs nothing, as none has started before the controller runs.

use std::sync::Arc;

use kube_client::{Api, Resource};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use crate::{
    cache::{Form, informer::Informer},
    watch::{presence::Presence, watcher},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Primary,
    Secondary,
}

#[derive(Default)]
struct Choice {
    form: Form,
    primary_presence: Presence,
}

impl Choice {
    fn presence(&self, role: Role) -> Presence {
        if role == Role::Primary { self.primary_presence } else { Presence::Required }
    }
}

#[derive(Default)]
pub(crate) struct OwnCaches {
    choice: Arc<Mutex<Choice>>,
    reopeners: Vec<Box<dyn Fn() + Send>>,
}

impl OwnCaches {
    pub(crate) fn informer<K>(
        &mut self,
        role: Role,
        api: Api<K>,
        config: watcher::Config,
        dyntype: K::DynamicType,
    ) -> Informer<K>
    where
        K: Resource<DynamicType: Clone> + Clone + DeserializeOwned + Send + Sync + 'static,
    {
        let choice = Arc::clone(&self.choice);
        let informer = Informer::standalone(api, config, dyntype, move || {
            let choice = choice.lock();
            (choice.form, choice.presence(role))
        });
        let follower = informer.downgrade();
        self.reopeners
            .push(Box::new(move || follower.upgrade().iter().for_each(|follower| follower.reopen())));
        informer
    }

    pub(crate) fn set_packed(&self, packed: bool) {
        self.choice.lock().form = if packed { Form::Packed } else { Form::Decoded };
        self.reopen();
    }

    pub(crate) fn make_primary_optional(&self) {
        self.choice.lock().primary_presence = Presence::Optional;
        self.reopen();
    }

    fn reopen(&self) {
        self.reopeners.iter().for_each(|reopen| reopen());
    }
}
