//! What must hold once faults have stopped. Each failure begins with the name of its check.

use std::{fmt::Debug, time::Duration};

use serde_json::json;
use tokio::time::sleep;

use super::{
    operator::{Caches, FINALIZER},
    world::{BYSTANDER, Shape, Versions, World, cached_versions, is_undecodable, served_versions},
};
use crate::model::{CONFIG_MAPS, SECRETS};

pub(super) async fn run(world: &World) -> Vec<String> {
    let caches = world.record.lock().caches.clone();
    let Some(caches) = caches else { return vec!["progress: the operator never started".to_owned()] };
    for server in world.servers_of_parents() {
        caches_equal_the_servers(world, &caches, server);
        each_parent_saw_its_latest_state(world, server);
        finalizers_have_run(world, server);
        runs_were_in_proportion(world, server);
    }
    readiness_says_whether_watches_work(world, &caches);
    undecodable_parents_are_reported_and_not_reconciled(world).await;
    std::mem::take(&mut world.record.lock().failures).into_iter().collect()
}

fn expect_eq<T: PartialEq + Debug>(world: &World, check: &str, found: T, expected: T) {
    if found != expected {
        world.fail(&format!("{check}: {found:?}, not {expected:?}, under {:?}", world.plan));
    }
}

/// The decodable parents, or the others.
fn served_parents(world: &World, server: usize, decodable: bool) -> Versions {
    let server = world.servers[server].state();
    served_versions(server.objects(CONFIG_MAPS).filter(|parent| is_undecodable(parent) != decodable))
}

fn caches_equal_the_servers(world: &World, caches: &Caches, server: usize) {
    let cluster = world.name_of(server);
    let mut parents = (caches.parents)(&cluster).map(|store| cached_versions(store.state()));
    // Of an undecodable parent, the cache may hold an earlier state.
    let undecodable = served_parents(world, server, false);
    parents.iter_mut().for_each(|parents| parents.retain(|name, _| !undecodable.contains_key(name)));
    expect_eq(
        world,
        &format!("cache: the parents in {cluster}"),
        parents,
        Some(served_parents(world, server, true)),
    );

    for server in world.servers_of_children(&cluster) {
        let cluster = world.name_of(server);
        let children = (caches.children)(&cluster).map(|store| cached_versions(store.state()));
        let served = served_versions(world.servers[server].state().objects(SECRETS));
        expect_eq(world, &format!("cache: the children in {cluster}"), children, Some(served));
    }
}

fn each_parent_saw_its_latest_state(world: &World, server: usize) {
    let cluster = world.name_of(server);
    for (name, served) in served_parents(world, server, true) {
        let key = (cluster.clone(), name.clone());
        let seen = world.record.lock().last_success.remove(&key);
        let Some(mut seen) = seen else {
            world.fail(&format!("latest state: {key:?} was never reconciled, under {:?}", world.plan));
            continue;
        };
        let check = format!("latest state: the last reconcile of {key:?} saw");
        if world.plan.predicate {
            expect_eq(world, &check, (seen.parent.uid, seen.parent.spec), (served.uid, served.spec));
        } else {
            expect_eq(world, &check, seen.parent, served);
        }
        for server in world.servers_of_children(&cluster) {
            let state = world.servers[server].state();
            let owned = served_versions(
                state.objects(SECRETS).filter(|child| child["metadata"]["generateName"] == name),
            );
            let children = seen.children.remove(&world.name_of(server)).unwrap_or_default();
            expect_eq(world, &format!("{check} the children"), children, owned);
        }
    }
}

fn finalizers_have_run(world: &World, server: usize) {
    if !world.plan.finalizer {
        return;
    }
    let server = world.servers[server].state();
    let parents = server.objects(CONFIG_MAPS).filter(|parent| !is_undecodable(parent));
    for meta in parents.map(|parent| &parent["metadata"]).filter(|meta| meta["name"] != BYSTANDER) {
        let check = format!("finalizer: the deletion and finalizers of {}", meta["name"]);
        expect_eq(
            world,
            &check,
            [&meta["deletionTimestamp"], &meta["finalizers"]],
            [&json!(null), &json!([FINALIZER])],
        );
    }
    for uid in &server.finalized {
        let was_cleaned = world.record.lock().cleaned_uids.contains(uid);
        expect_eq(
            world,
            &format!("finalizer: whether {uid} was cleaned up before it went"),
            was_cleaned,
            true,
        );
    }
}

/// An object that nothing concerns runs once for each list of a new cache.
fn runs_were_in_proportion(world: &World, server: usize) {
    let plan = world.plan;
    // A stream repeats each object after a relist. A mapper that falls a burst behind costs a run of every object.
    if plan.shape == Shape::Streams || plan.costly_work && plan.bursts && !plan.shape.uses_streams() {
        return;
    }
    let cluster = world.name_of(server);
    let record = world.record.lock();
    let runs = record.runs.get(&(cluster.clone(), BYSTANDER.to_owned())).copied().unwrap_or(0);
    let causes = record.terms + record.connections.get(&cluster).copied().unwrap_or(0);
    drop(record);
    if runs > causes {
        world.fail(&format!(
            "proportion: the bystander in {cluster} ran {runs} times for {causes} causes, under {plan:?}"
        ));
    }
}

fn readiness_says_whether_watches_work(world: &World, caches: &Caches) {
    // The watches of a fleet's clusters do not count.
    if world.plan.shape != Shape::Fleet {
        expect_eq(world, "readiness", caches.monitor.check_ready().is_ok(), !world.plan.only_lists);
    }
}

/// Gives each undecodable parent a new child, which would reconcile any other.
async fn undecodable_parents_are_reported_and_not_reconciled(world: &World) {
    let mut undecodable = Vec::new();
    for server in world.servers_of_parents() {
        let cluster = world.name_of(server);
        for name in served_parents(world, server, false).into_keys() {
            let children = &world.servers[world.servers_of_children(&cluster)[0]];
            children.state().put(SECRETS, &format!("new-child-of-{name}"), world.child_of(&name));
            undecodable.push((cluster.clone(), name));
        }
    }
    if undecodable.is_empty() {
        return;
    }
    world.record.lock().runs.clear();
    world.record.lock().errors.clear();
    sleep(Duration::from_secs(60)).await;

    for key in undecodable {
        let record = world.record.lock();
        let runs = record.runs.get(&key).copied().unwrap_or(0);
        let is_reported =
            record.errors.iter().any(|error| error.contains(&format!("cannot decode default/{}", key.1)));
        drop(record);
        expect_eq(world, &format!("undecodable: the runs of {key:?}"), runs, 0);
        expect_eq(world, &format!("undecodable: whether {key:?} was reported"), is_reported, true);
    }
}
