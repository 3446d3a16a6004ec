//! The servers, the objects in them, and what the replicas' reconciles have done.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::model::{CONFIG_MAPS, SECRETS, Server};

/// A server's number, and a ConfigMap's name.
pub(super) type Key = (usize, String);

#[derive(Default)]
pub(super) struct Record {
    pub(super) failures: BTreeSet<String>,
    /// The runs that have started, which gives each a number.
    pub(super) runs: u64,
    /// For each piece of work, the number of the latest run that has started on it.
    pub(super) latest_run: BTreeMap<String, u64>,
    /// The version of each object's ledger that a run was last told of.
    pub(super) ledgers: BTreeMap<Key, u64>,
    /// The states of the object and its child that the last successful run saw.
    pub(super) applied: BTreeMap<Key, (String, Option<String>)>,
    pub(super) cleaned_uids: BTreeSet<(usize, String)>,
}

pub(super) struct World {
    /// The first also holds the Leases.
    pub(super) servers: Vec<Server>,
    pub(super) objects_per_server: usize,
    pub(super) record: Mutex<Record>,
}

pub(super) fn child_of(name: &str) -> String {
    format!("{name}-child")
}

fn state_of(object: &Value) -> String {
    object["metadata"]["annotations"]["state"].as_str().unwrap().to_owned()
}

/// A pause between two events: mostly short, and sometimes longer than a lease.
pub(super) fn some_time() -> Duration {
    Duration::from_millis(fastrand::choice([0, 20, 500, 3000, 9000, 22_000, 45_000]).unwrap())
}

impl World {
    pub(super) fn new(servers: usize, objects_per_server: usize) -> Self {
        let servers = (0..servers).map(|_| Server::default()).collect();
        Self { servers, objects_per_server, record: Mutex::default() }
    }

    pub(super) fn fail(&self, check: &str) {
        self.record.lock().failures.insert(check.to_owned());
    }

    /// Creates, changes or deletes an object or its child.
    pub(super) fn churn(&self) {
        let mut state = fastrand::choice(&self.servers).unwrap().state();
        let name = format!("team-{:03}", fastrand::usize(..self.objects_per_server));
        let mut fields = json!({ "metadata": { "annotations": { "state": fastrand::u64(..).to_string() } } });
        match fastrand::u8(..8) {
            0 => state.delete(CONFIG_MAPS, &name),
            1 => state.delete(SECRETS, &child_of(&name)),
            2 | 3 => {
                let owner = json!({ "apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": "any" });
                fields["metadata"]["ownerReferences"] = json!([owner]);
                state.put(SECRETS, &child_of(&name), fields);
            }
            _ => state.put(CONFIG_MAPS, &name, fields),
        }
    }

    /// What is still to be done, or was never done.
    pub(super) fn neglect(&self) -> Vec<String> {
        let (record, mut found) = (self.record.lock(), Vec::new());
        for (number, server) in self.servers.iter().enumerate() {
            let state = server.state();
            for object in state.objects(CONFIG_MAPS) {
                let name = object["metadata"]["name"].as_str().unwrap();
                let latest = (state_of(object), state.get(SECRETS, &child_of(name)).map(state_of));
                if !object["metadata"]["deletionTimestamp"].is_null() {
                    found.push(format!("never none: {name} was not cleaned up"));
                } else if record.applied.get(&(number, name.to_owned())) != Some(&latest) {
                    found.push(format!("never none: {name} was not reconciled in its latest state"));
                }
            }
            if state.finalized.iter().any(|uid| !record.cleaned_uids.contains(&(number, uid.clone()))) {
                found.push("never none: an object went without its cleanup".to_owned());
            }
        }
        found
    }
}
