//! What happens to a world, one random thing at a time.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::time::sleep;

use super::world::{Shape, World, is_undecodable, served_versions};
use crate::model::{CONFIG_MAPS, SECRETS, State, Trouble};

/// Well past the length at which a subscriber's backlog is merged.
const BURST: usize = 600;

fn any_parent() -> String {
    format!("p{}", fastrand::u8(..6))
}

fn any_trouble() -> Trouble {
    let statuses = [403, 410, 429, 500, 503].map(Trouble::Status);
    let others =
        [Trouble::Hang, Trouble::Reset, Trouble::CloseAtOnce, Trouble::LoseResponse, Trouble::LoseResponse];
    fastrand::choice([&statuses[..], &others].concat()).unwrap()
}

impl World {
    pub(super) fn disturb(self: &Arc<Self>) {
        let index = fastrand::usize(..self.servers.len());
        let is_spoke = self.plan.shape == Shape::Fleet || self.plan.shape == Shape::HubAndSpokes && index > 0;
        match fastrand::u8(..112) {
            0..62 => self.write(&mut self.servers[index].state()),
            62..94 => trouble(&mut self.servers[index].state()),
            94..98 if is_spoke => self.connect(index),
            98..100 if self.plan.shape == Shape::Fleet => {
                self.engaged.lock().remove(&index);
                self.provider.remove(&index.to_string());
            }
            100..103 if self.plan.restores => {
                self.backups.lock()[index] = self.servers[index].state().backup()
            }
            103..106 if self.plan.restores => self.restore(index),
            106..108 if self.plan.bursts => self.burst(&mut self.servers[index].state()),
            108..112 => self.disturb_replica(),
            _ => self.servers[index].state().trouble = None,
        }
    }

    fn write(&self, server: &mut State) {
        let parent = any_parent();
        let child = format!("c{}", fastrand::u8(..8));
        match fastrand::u8(..62) {
            0..15 => server.put(CONFIG_MAPS, &parent, self.new_spec(json!({}))),
            15..20 => self.write_status(server, &parent),
            20..22 => server.put(CONFIG_MAPS, &parent, self.new_spec(json!({ "data": "does not decode" }))),
            22..28 => server.delete(CONFIG_MAPS, &parent),
            28..48 => server.put(SECRETS, &child, self.child_of(&parent)),
            48..51 => server.put(SECRETS, &child, self.new_spec(json!({}))),
            _ => server.delete(SECRETS, &child),
        }
    }

    fn write_status(&self, server: &mut State, parent: &str) {
        if let Some(object) = server.get(CONFIG_MAPS, parent).cloned() {
            server.put(CONFIG_MAPS, parent, self.new_status(object));
        }
    }

    /// The server is down for some seconds, in which it comes back in an earlier state and takes other writes.
    fn restore(self: &Arc<Self>, index: usize) {
        let mut server = self.servers[index].state();
        if server.down.is_some() {
            return;
        }
        let downtimes =
            [Trouble::Refuse, Trouble::Reset, Trouble::Hang, Trouble::Status(403), Trouble::Status(429)];
        server.down = fastrand::choice(downtimes);
        match fastrand::u8(..3) {
            0 => server.end_watches(),
            1 => server.break_watches(),
            _ => server.silence_watches(),
        }
        server.restore_from(self.backups.lock()[index].clone());
        for _ in 0..fastrand::u8(..30) {
            self.write(&mut server);
        }

        let world = Arc::clone(self);
        tokio::spawn(async move {
            // In short sleeps, so that work which holds the one thread cannot use the downtime up.
            for _ in 0..fastrand::u8(12..40) {
                sleep(Duration::from_millis(500)).await;
            }
            // A watcher whose task stands still from one request of a list to the next sees no sign of a restore.
            while world.plan.shape == Shape::Streams
                && world.replicas.iter().any(|replica| replica.was_stalled_lately())
            {
                sleep(Duration::from_secs(1)).await;
            }
            let mut server = world.servers[index].state();
            server.down = None;
            if fastrand::bool() {
                server.break_silenced_watches();
            }
        });
    }

    fn burst(&self, server: &mut State) {
        self.replicas.iter().for_each(|replica| replica.stall(Duration::from_secs(2)));
        let parent = any_parent();
        for number in 0..BURST {
            self.write_status(server, &parent);
            let child = format!("c{}", number % 3);
            // Now and then a child passes through the hands of another parent.
            let owner = if number % 100 == 50 { any_parent() } else { parent.clone() };
            server.put(SECRETS, &child, self.child_of(&owner));
        }
    }

    fn disturb_replica(&self) {
        let replica = &self.replicas[fastrand::usize(..self.replicas.len())];
        match fastrand::u8(..6) {
            0 => replica.shut_down(),
            1 | 2 => replica.stall(Duration::from_secs(fastrand::u64(1..70))),
            3 => self.lease_server.state().trouble = Some((any_trouble(), fastrand::u8(20..=100))),
            _ => self.lease_server.state().trouble = None,
        }
    }

    /// Ends the faults. Of the objects that do not decode, some are mended, some deleted and some left.
    pub(super) fn calm(&self) {
        self.record.lock().calm = true;
        self.lease_server.state().trouble = None;
        for server in &self.servers {
            let mut server = server.state();
            server.trouble = None;
            server.watch_trouble = self.plan.only_lists.then_some(Trouble::Status(403));
            if self.plan.only_lists {
                server.end_watches();
            }
            let undecodable =
                served_versions(server.objects(CONFIG_MAPS).filter(|parent| is_undecodable(parent)));
            for name in undecodable.keys() {
                match fastrand::u8(..3) {
                    0 => server.delete(CONFIG_MAPS, name),
                    1 => server.put(CONFIG_MAPS, name, self.new_spec(json!({}))),
                    _ => {}
                }
            }
        }
    }
}

fn trouble(server: &mut State) {
    match fastrand::u8(..32) {
        0..6 => server.compact(),
        6..8 => server.end_watches(),
        8..10 => server.silence_watches(),
        10..12 => server.send_bookmarks(),
        12..17 => {
            server.break_watches();
            server.trouble = Some((Trouble::Refuse, 100));
        }
        17..22 => {
            server.break_watches();
            server.trouble = Some((any_trouble(), fastrand::u8(20..=100)));
        }
        22 => {
            server.end_watches();
            server.watch_trouble = Some(Trouble::Status(403));
        }
        _ => {
            server.trouble = None;
            server.watch_trouble = None;
        }
    }
}
