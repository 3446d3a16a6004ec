//! Lookup, views, changes and fan-out, on paused time.

use std::{
    convert::Infallible,
    future::pending,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use futures::{FutureExt, Stream, StreamExt, stream};
use kube_client::{Client, client::Body};
use kube_runtime::clusters::{
    Announcement, Cause, Change, Clusters, FanOutError, LookupError, ManualProvider, Member, Provider,
};
use kube_testkit::eventually;
use tokio::time::{Instant, sleep};

use super::{holds, names};

/// A client whose every request gets this status, or no answer.
fn answering(status: Option<u16>) -> Client {
    let answer = move |_| async move {
        let Some(status) = status else { return pending().await };
        http::Response::builder().status(status).body(Body::empty())
    };
    Client::new(tower::service_fn(answer), "default")
}

fn healthy(name: &str) -> Member {
    Member::new(name, answering(Some(200)))
}

fn invalid(name: &str) -> Announcement {
    Announcement::Invalid {
        name: name.into(),
        labels: Default::default(),
        cause: Cause::new("bad kubeconfig"),
    }
}

fn manual(name: &str) -> (ManualProvider, Clusters) {
    let provider = ManualProvider::new();
    (provider.clone(), Clusters::new(name, provider))
}

/// The changes that are ready now.
fn drain(changes: &mut (impl Stream<Item = Change> + Unpin)) -> Vec<String> {
    let describe = |change| match change {
        Change::Joined(it) => format!("joined {}", it.name()),
        Change::Left(it) => format!("left {}", it.name()),
        Change::Rotated(it) => format!("rotated {}", it.name()),
        Change::Relabelled(it) => format!("relabelled {}", it.name()),
        Change::Unreachable(it, _) => format!("unreachable {}", it.name()),
        Change::Reachable(it) => format!("reachable {}", it.name()),
        other => format!("{other:?}"),
    };
    std::iter::from_fn(|| changes.next().now_or_never().flatten()).map(describe).collect()
}

#[test]
fn a_client_is_a_synced_set_of_one_with_no_runtime() {
    let hub = Clusters::new("hub", answering(None));
    assert!(hub.is_synced());
    assert!(matches!(hub.get("hub/"), Err(LookupError::Gone { .. })));
    let cluster = hub.get("hub").unwrap();
    drop(hub);
    assert_eq!((cluster.provider(), cluster.is_engaged()), ("hub", true));
}

#[tokio::test(start_paused = true)]
async fn lookup_tells_apart_not_synced_unreachable_and_gone() {
    let provider = ManualProvider::unsynced();
    let set = Clusters::new("p", provider.clone());
    let error = |name| set.get(name).unwrap_err().to_string();
    provider.announce(Announcement::Failing(Cause::new("forbidden")));
    assert_eq!(error("p/absent"), "the inventory of provider p is not synced: forbidden");
    assert!(set.fan_out(|_| async { Ok::<_, Infallible>(()) }).await.is_err());

    provider.add(healthy("up"));
    provider.add(Member::new("hung", answering(None)));
    provider.add(Member::new("locked", answering(Some(401))));
    provider.announce(invalid("bad"));
    provider.announce(Announcement::Synced);
    set.wait_until_synced().await;
    eventually("the hung probe to time out", || async { set.get("p/hung").is_err() }).await;

    assert_eq!(set.get("p/up").unwrap().name(), "p/up");
    assert_eq!(error("p/hung"), "cluster p/hung is unreachable: GET /api got no answer within 10s");
    assert_eq!(
        error("p/locked"),
        "cluster p/locked is unreachable: GET /api was answered with 401 Unauthorized"
    );
    assert_eq!(error("p/bad"), "cluster p/bad is unreachable: bad kubeconfig");
    for name in ["p/absent", "up", "q/up", "p"] {
        assert!(matches!(set.get(name), Err(LookupError::Gone { .. })), "{name}");
    }
    assert!(set.status().providers[0].failure.is_none());
}

#[tokio::test(start_paused = true)]
async fn sets_merge_unless_their_names_could_collide() {
    let ((east, eastern), (west, western)) = (manual("east"), manual("west"));
    east.add(healthy("one"));
    east.add(healthy("two"));
    west.add(healthy("one"));
    let unsynced = Clusters::new("late", ManualProvider::unsynced());
    let all = western.merge(&eastern).unwrap().merge(&unsynced).unwrap();
    assert_eq!(
        (names(&all), all.is_synced()),
        (vec!["east/one".into(), "east/two".into(), "west/one".into()], false)
    );
    holds(&all.filter_provider("west"), &["west/one"]).await;

    let union = all.filter_names(["east/one"]).merge(&all.filter_names(["east/one", "west/one"])).unwrap();
    holds(&union, &["east/one", "west/one"]).await;
    for name in ["east", "east/one"] {
        assert_eq!(all.merge(&manual(name).1).unwrap_err().second, name);
    }
    all.merge(&manual("eastern").1).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_view_follows_labels_without_disengaging() {
    let (provider, set) = manual("p");
    let edge = set.filter_labels("tier=edge".parse().unwrap());
    let (member, mut changes) = (healthy("a"), edge.changes());
    provider.add(member.clone().label("tier", "edge"));
    assert_eq!(drain(&mut changes), ["joined p/a", "Synced"]);
    let handle = edge.get("p/a").unwrap();

    provider.add(member.clone().label("tier", "edge").label("zone", "1"));
    assert_eq!(drain(&mut changes), ["relabelled p/a"]);
    provider.add(member.label("tier", "core"));
    assert_eq!(drain(&mut changes), ["left p/a"]);
    assert!(matches!(edge.get("p/a"), Err(LookupError::Gone { .. })) && handle.is_engaged());
    assert_eq!(set.get("p/a").unwrap().label("tier"), Some("core"));
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_of_changes_gets_the_difference() {
    let (provider, set) = manual("p");
    let mut changes = set.changes();
    provider.announce(invalid("mended"));
    provider.add(healthy("reused"));
    assert_eq!(drain(&mut changes), ["joined p/mended", "unreachable p/mended", "joined p/reused", "Synced"]);

    for _ in 0..1000 {
        provider.add(healthy("passing"));
        provider.remove("passing");
    }
    provider.add(healthy("mended"));
    provider.remove("reused");
    provider.add(healthy("reused"));
    assert_eq!(
        drain(&mut changes),
        ["left p/reused", "rotated p/mended", "reachable p/mended", "joined p/reused"]
    );
}

#[tokio::test(start_paused = true)]
async fn only_the_latest_announcement_can_win_a_rotation() {
    let (provider, set) = manual("p");
    let original = healthy("a");
    provider.add(original.clone());
    let first = set.get("p/a").unwrap();
    for overtaking in [Announcement::Cluster(original), invalid("a")] {
        provider.add(healthy("a"));
        provider.announce(overtaking);
        sleep(Duration::from_secs(60)).await;
        assert!(first.is_engaged() && set.get("p/a").is_ok());
    }
    provider.add(healthy("a"));
    provider.remove("a");
    sleep(Duration::from_secs(60)).await;
    assert_eq!(set.iter().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_fan_out_is_bounded_and_a_hung_cluster_costs_one_slot() {
    let (provider, set) = manual("p");
    for name in ["a-hung", "b-leaving", "c-failing", "d", "e", "f", "g"] {
        provider.add(healthy(name));
    }
    provider.announce(invalid("h-bad"));
    let (running, most, start) = (&AtomicUsize::new(0), &AtomicUsize::new(0), Instant::now());
    let provider = &provider;
    let work = set.fan_out(|cluster| async move {
        match cluster.name() {
            "p/a-hung" => pending().await,
            "p/b-leaving" => {
                provider.remove("b-leaving");
                pending().await
            }
            "p/c-failing" => Err("refused"),
            _ => {
                most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                sleep(Duration::from_secs(1)).await;
                running.fetch_sub(1, SeqCst);
                Ok(start.elapsed().as_secs())
            }
        }
    });
    let results = work.concurrency(3).timeout(Duration::from_secs(30)).await.unwrap();
    assert!(matches!(results["p/a-hung"], Err(FanOutError::TimedOut(_))));
    assert!(matches!(results["p/b-leaving"], Err(FanOutError::Disengaged)));
    assert!(matches!(results["p/c-failing"], Err(FanOutError::Failed("refused"))));
    assert!(matches!(results["p/h-bad"], Err(FanOutError::Unreachable(_))));
    assert_eq!(results.into_values().flatten().collect::<Vec<_>>(), [1, 1, 2, 2]);
    assert_eq!(most.load(SeqCst), 2);
}

struct Scripted<S>(S);

impl<S: Stream<Item = Announcement> + Send + 'static> Provider for Scripted<S> {
    fn announcements(self) -> impl Stream<Item = Announcement> + Send + 'static {
        self.0
    }
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_ends_early_or_panics_says_so_and_keeps_its_clusters() {
    let one = || stream::iter([Announcement::Cluster(healthy("a"))]);
    let ended = Clusters::new("p", Scripted(one()));
    let panicked = Clusters::new("p", Scripted(one().chain(stream::poll_fn(|_| panic!("a bug")))));
    for (set, why) in [(ended, "ended before"), (panicked, "panicked")] {
        let failure = eventually("a failure", || async { set.status().providers.remove(0).failure }).await;
        assert!(failure.to_string().contains(why) && set.get("p/a").is_ok(), "{failure}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_provider_runs_until_its_last_follower_is_dropped() {
    let provider = ManualProvider::new();
    provider.add(healthy("a"));
    let set = Clusters::new("p", Scripted(provider.clone().announcements()));
    set.wait_until_synced().await;
    let (cluster, follower) = (set.get("p/a").unwrap(), set.filter(|_| false).changes());
    drop(set);
    assert!(cluster.is_engaged());
    drop(follower);
    cluster.disengaged().await;
    let runtime = tokio::runtime::Handle::current().metrics();
    eventually("every task to end", || async { runtime.num_alive_tasks() == 0 }).await;
}

#[tokio::test(start_paused = true)]
async fn namespaces_of_one_server_share_their_probes() {
    let ((provider, _set), client) = (manual("p"), answering(Some(200)));
    for number in 0..500 {
        provider.add(Member::new(number.to_string(), client.clone()).namespace(number.to_string()));
    }
    sleep(Duration::from_secs(60)).await;
    let probes: u64 = client.stats().requests.iter().map(|it| it.count).sum();
    assert!((4..=9).contains(&probes), "{probes} probes in a minute");
}
