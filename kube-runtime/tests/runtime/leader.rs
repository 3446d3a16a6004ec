//! Leader election against a real API server.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use http::Method;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube_client::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
};
use kube_runtime::leader::{Error, LeaderElection};
use kube_testkit::{ControlPlane, Fault, FaultProxy, Match, allow, eventually};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

/// Short enough for a test to wait a lease out.
fn brisk(client: Client, namespace: &str, identity: &str) -> LeaderElection {
    LeaderElection::new(client, namespace, "lock", identity)
        .with_lease_duration(Duration::from_secs(4))
        .with_renew_deadline(Duration::from_secs(3))
        .with_retry_period(Duration::from_millis(200))
}

/// Neither expires nor is lost within a test's deadline.
fn steady(client: Client, namespace: &str, identity: &str) -> LeaderElection {
    brisk(client, namespace, identity)
        .with_lease_duration(Duration::from_secs(600))
        .with_renew_deadline(Duration::from_secs(300))
}

/// Counts the replicas whose work exists, and the most that ever did at once.
#[derive(Default)]
struct Stage {
    present: AtomicUsize,
    most: AtomicUsize,
}

struct Presence(Arc<Stage>);

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.present.fetch_sub(1, SeqCst);
    }
}

impl Stage {
    async fn work(self: Arc<Self>) {
        self.most.fetch_max(self.present.fetch_add(1, SeqCst) + 1, SeqCst);
        let _presence = Presence(self);
        pending().await
    }

    fn replica(self: &Arc<Self>, election: &LeaderElection) -> AbortOnDropHandle<()> {
        let (stage, election) = (self.clone(), election.clone());
        AbortOnDropHandle::new(tokio::spawn(async move {
            while election.with_lease(stage.clone().work()).await.is_none() {}
        }))
    }
}

async fn leads(election: &LeaderElection) {
    eventually("the replica to lead", || async { election.status().is_leader() }).await;
}

async fn stands_by(election: &LeaderElection, holder: &str) {
    eventually("a standby", || async { election.status().holder().as_deref() == Some(holder) }).await;
}

async fn record(leases: &Api<Lease>) -> LeaseSpec {
    leases.get("lock").await.unwrap().spec.unwrap()
}

async fn setup() -> Result<(ControlPlane, Client, String, Api<Lease>)> {
    let cluster = ControlPlane::shared().await?;
    let (client, namespace) = (cluster.client().await?, cluster.namespace().await?);
    let leases = Api::namespaced(client.clone(), &namespace);
    Ok((cluster, client, namespace, leases))
}

#[tokio::test]
async fn two_replicas_never_lead_at_once_across_a_partition_and_kills() -> Result<()> {
    let cluster = ControlPlane::start().await?;
    let (namespace, stage) = (cluster.namespace().await?, Arc::new(Stage::default()));
    let proxy = FaultProxy::start(&cluster).await?;
    let (a, b) =
        (brisk(proxy.client().await?, &namespace, "a"), brisk(cluster.client().await?, &namespace, "b"));
    let _a = stage.replica(&a);
    leads(&a).await;
    let replica_b = stage.replica(&b);
    stands_by(&b, "a").await;

    proxy.black_hole();
    leads(&b).await;
    assert!(!a.status().is_leader());

    // The renewals that were stuck in the partition arrive now, and must not take the lease back.
    proxy.heal();
    stands_by(&a, "b").await;

    drop(replica_b);
    leads(&a).await;

    let _b = stage.replica(&b);
    cluster.kill().await?;
    eventually("all work to stop", || async { stage.present.load(SeqCst) == 0 }).await;
    cluster.restart().await?;
    eventually("work to resume", || async { stage.present.load(SeqCst) == 1 }).await;
    assert_eq!(stage.most.load(SeqCst), 1);
    Ok(())
}

#[tokio::test]
async fn the_lease_is_released_only_after_the_work_has_drained() -> Result<()> {
    let (_cluster, client, namespace, leases) = setup().await?;
    let (a, b) = (steady(client.clone(), &namespace, "a"), steady(client, &namespace, "b"));
    let (finish, drained) = oneshot::channel();
    let leader = a.clone();
    let work = tokio::spawn(async move { leader.with_lease(drained).await });
    leads(&a).await;
    let _b = Arc::new(Stage::default()).replica(&b);
    stands_by(&b, "a").await;

    a.release().await;
    b.release().await;
    assert_eq!(record(&leases).await.holder_identity.as_deref(), Some("a"));

    finish.send("done").unwrap();
    assert_eq!(work.await?, Some(Ok("done")));
    a.release().await;
    leads(&b).await;
    Ok(())
}

#[tokio::test]
async fn a_hung_renewal_leaves_time_for_another() -> Result<()> {
    let (cluster, _, namespace, leases) = setup().await?;
    let proxy = FaultProxy::start(&cluster).await?;
    let election = steady(proxy.client().await?, &namespace, "a").with_renew_deadline(Duration::from_secs(8));
    let outlast_the_hang = async {
        let hang = proxy.inject(Match::any().method(Method::PUT).times(1), Fault::hang());
        eventually("a renewal to hang", || async { hang.hits() == 1 }).await;
        let before = record(&leases).await.renew_time;
        eventually("a renewal", || async { record(&leases).await.renew_time != before }).await;
    };
    Ok(election.run(outlast_the_hang).await?)
}

#[tokio::test]
async fn the_holders_stated_duration_counts_and_its_clock_does_not() -> Result<()> {
    let (cluster, client, namespace, leases) = setup().await?;
    let held = |seconds: i32, renewed: &str| {
        Patch::Apply(json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": "lock"},
            "spec": {"holderIdentity": "go", "leaseDurationSeconds": seconds, "renewTime": renewed, "leaseTransitions": 7},
        }))
    };
    let proxy = FaultProxy::start(&cluster).await?;
    let hasty =
        brisk(proxy.client().await?, &namespace, "a").with_lease_duration(Duration::from_millis(3100));
    leases.patch("lock", &PatchParams::apply("go"), &held(600, "1999-01-01T00:00:00.000000Z")).await?;
    let replica = Arc::new(Stage::default()).replica(&hasty);
    let polled_for = || Some(proxy.requests().last()?.at - proxy.requests().first()?.at);
    eventually("polls beyond its own lease", || async { polled_for() > Some(Duration::from_secs(4)) }).await;
    assert!(proxy.requests().iter().all(|request| request.method == Method::GET));
    drop(replica);

    leases.patch("lock", &PatchParams::apply("go"), &held(1, "2999-01-01T00:00:00.000000Z")).await?;
    let started = Instant::now();
    let taken = steady(client, &namespace, "b").run(record(&leases)).await?;
    assert!(started.elapsed() >= Duration::from_secs(1));
    assert_eq!((taken.holder_identity.as_deref(), taken.lease_transitions), (Some("b"), Some(8)));
    Ok(())
}

#[tokio::test]
async fn the_lease_has_the_fields_that_client_go_writes() -> Result<()> {
    let (cluster, client, namespace, leases) = setup().await?;
    let rights = [allow("coordination.k8s.io", &["leases"], &["get", "create", "update"])];
    let user = cluster.user_in(&namespace, rights).await?;
    let election = steady(user.client().await?, &namespace, "pod-1");
    let stored = || async {
        let request = http::Request::get(format!("{}/lock", leases.resource_url())).body(Vec::new()).unwrap();
        client.request::<Value>(request).await.unwrap()["spec"].take()
    };
    let renewed = eventually("a renewal", || async {
        Some(stored().await).filter(|spec| spec["renewTime"] != spec["acquireTime"])
    });
    let spec = election.run(renewed).await?;
    let (acquired, renewed) = (&spec["acquireTime"], &spec["renewTime"]);
    let expected = json!({
        "holderIdentity": "pod-1", "leaseDurationSeconds": 600, "leaseTransitions": 0,
        "acquireTime": acquired, "renewTime": renewed,
    });
    assert_eq!(spec, expected);
    assert!(acquired.as_str().unwrap() < renewed.as_str().unwrap());

    election.release().await;
    let spec = stored().await;
    assert_eq!((&spec["holderIdentity"], &spec["leaseDurationSeconds"]), (&json!(""), &json!(1)));
    Ok(())
}

#[tokio::test]
async fn a_leader_recreates_a_deleted_lease_and_yields_a_taken_one() -> Result<()> {
    let (_cluster, client, namespace, leases) = setup().await?;
    let meddle = async {
        leases.delete("lock", &Default::default()).await?;
        eventually("the lease to return", || leases.get("lock")).await;
        let usurp = Patch::Merge(json!({"spec": {"holderIdentity": "usurper"}}));
        leases.patch("lock", &PatchParams::default(), &usurp).await?;
        pending::<Result<()>>().await
    };
    let error = steady(client, &namespace, "a").run(meddle).await.unwrap_err();
    assert_eq!(error.to_string(), format!("lost the lease {namespace}/lock: usurper holds it now"));
    Ok(())
}

#[tokio::test]
async fn a_candidate_without_rights_says_why_and_starts_once_it_has_them() -> Result<()> {
    let (cluster, _, namespace, leases) = setup().await?;
    let mut bare = Lease::default();
    bare.metadata.name = Some("lock".into());
    leases.create(&PostParams::default(), &bare).await?;
    let rights = |verbs| [allow("coordination.k8s.io", &["leases"], verbs)];
    let user = cluster.user_in(&namespace, rights(&["get"])).await?;
    let election = steady(user.client().await?, &namespace, "a");
    let _replica = Arc::new(Stage::default()).replica(&election);
    let error = eventually("an error", || async { election.status().last_error() }).await;
    assert!(error.contains("cannot update"), "{error}");
    user.set_rules(rights(&["get", "update"])).await?;
    leads(&election).await;
    Ok(())
}

#[tokio::test]
async fn invalid_settings_run_nothing_and_write_nothing() -> Result<()> {
    let (_cluster, client, namespace, leases) = setup().await?;
    let unsafe_timings = brisk(client.clone(), &namespace, "a").with_renew_deadline(Duration::MAX);
    assert!(matches!(unsafe_timings.run(async {}).await, Err(Error::InvalidTimings(_))));
    assert_eq!(unsafe_timings.with_lease(async {}).await, None);
    assert!(matches!(brisk(client, &namespace, "").run(async {}).await, Err(Error::EmptyIdentity)));
    assert_eq!(leases.get_opt("lock").await?, None);
    Ok(())
}
