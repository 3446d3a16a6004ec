//! A reconcile never starts on caches older than the writes of its object's earlier reconciles.
//!
//! Each parent has a ledger: a Secret that only its reconciles write. So when one starts, the cache must hold exactly
//! what the server does, whether or not the writer ever got an answer.

use std::io;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_client::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use kube_runtime::{controller::Request, reflector::ObjectRef};
use serde_json::json;

use super::{operator::Term, world::Shape};
use crate::model::{NAMESPACE, SECRETS};

fn ledger_of(request: &Request<ConfigMap>) -> String {
    format!("ledger-of-{}", request.object.name_any())
}

/// The servers of a parent and of its ledger.
fn servers_of(term: &Term, request: &Request<ConfigMap>) -> (usize, usize) {
    let world = &term.world;
    let home =
        (0..world.servers.len()).find(|server| world.name_of(*server) == request.cluster.name()).unwrap();
    (home, if world.plan.shape == Shape::HubAndSpokes { 1 } else { home })
}

/// The version of the ledger in the cache, if that has synced.
fn cached_ledger(term: &Term, request: &Request<ConfigMap>) -> Option<Option<String>> {
    let store = (term.caches.children)(&term.world.name_of(servers_of(term, request).1))?;
    let ledger = store.get(&ObjectRef::new(&ledger_of(request)).within(NAMESPACE));
    Some(ledger.and_then(|ledger| ledger.resource_version()))
}

/// While faults last, creates, replaces or deletes the ledger, or patches the parent.
pub(super) async fn write(term: &Term, request: &Request<ConfigMap>) -> io::Result<()> {
    let world = &term.world;
    if !world.plan.writes || world.record.lock().calm {
        return Ok(());
    }
    if fastrand::u8(..4) == 0 {
        let parent = &request.object;
        let same = json!({ "metadata": { "resourceVersion": parent.resource_version(), "finalizers": parent.finalizers() } });
        let parents = Api::<ConfigMap>::namespaced(request.cluster.client(), NAMESPACE);
        let patched = parents.patch(&parent.name_any(), &PatchParams::default(), &Patch::Merge(same)).await;
        return patched.map(drop).map_err(io::Error::other);
    }

    let cluster = match &term.caches.spokes {
        Some(spokes) => spokes.get(&world.name_of(servers_of(term, request).1)).map_err(io::Error::other)?,
        None => request.cluster.clone(),
    };
    let (secrets, name) = (Api::<Secret>::namespaced(cluster.client(), NAMESPACE), ledger_of(request));
    let version = cached_ledger(term, request).flatten();
    let ledger = world.new_spec(json!({ "metadata": { "name": name, "resourceVersion": version } }));
    let ledger: Secret = serde_json::from_value(ledger).unwrap();
    let written = match version {
        None => secrets.create(&Default::default(), &ledger).await.map(drop),
        Some(_) if fastrand::bool() => secrets.replace(&name, &Default::default(), &ledger).await.map(drop),
        Some(_) => secrets.delete(&name, &Default::default()).await.map(drop),
    };
    written.map_err(io::Error::other)
}

pub(super) fn check(term: &Term, request: &Request<ConfigMap>) {
    let (world, plan) = (&term.world, term.world.plan);
    let key = (request.cluster.name().to_owned(), request.object.name_any());
    let is_first_term =
        *world.record.lock().first_term.entry(key.clone()).or_insert(term.number) == term.number;
    let (home, ledger_server) = servers_of(term, request);

    // The limits of the guarantee: a wait that was given up, a restore, and a new controller that took over from nobody.
    let was_restored = [home, ledger_server].iter().any(|server| world.servers[*server].state().was_restored);
    let has_given_up = term.caches.monitor.queue().write_waits_given_up > 0;
    if has_given_up || was_restored || !(is_first_term || plan.election) {
        return;
    }

    let version: u64 = request.object.resource_version().unwrap().parse().unwrap();
    let last_patch = world.servers[home].state().patched.get(&request.object.uid().unwrap()).copied();
    if last_patch.is_some_and(|patched| version < patched) {
        world.fail(&format!(
            "own writes: {key:?} ran at {version}, after its patch at {last_patch:?}, under {plan:?}"
        ));
    }

    // A stream's secondary cache is the program's own. A new leader does not wait for a failing watch in another cluster.
    if plan.shape.uses_streams() || home != ledger_server && !is_first_term {
        return;
    }
    let server = world.servers[ledger_server].state();
    let served =
        server.get(SECRETS, &ledger_of(request)).and_then(|it| it["metadata"]["resourceVersion"].as_str());
    if let Some(cached) = cached_ledger(term, request).filter(|cached| cached.as_deref() != served) {
        world.fail(&format!(
            "own writes: {key:?} saw its ledger at {cached:?}, not {served:?}, under {plan:?}"
        ));
    }
}
