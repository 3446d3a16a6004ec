//! Probes, rotation and disengagement over real connections.

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{Api, Client, Error, api::WatchParams};
use kube_runtime::clusters::{Clusters, LookupError, ManualProvider, Member};
use kube_testkit::{ControlPlane, Fault, FaultProxy, Match, eventually};

use super::{ends, quick_probes, refused_rotation, status};

fn probed_set() -> (ManualProvider, Clusters) {
    let provider = ManualProvider::new();
    (provider.clone(), Clusters::with_probing("p", provider, quick_probes()))
}

async fn closes(proxy: &FaultProxy) {
    eventually("the sockets to close", || async { proxy.traffic().open_connections == 0 }).await;
}

#[tokio::test]
async fn a_new_connection_is_checked_first_and_then_the_old_one_ends() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (old, new) = (FaultProxy::start(&cluster).await?, FaultProxy::start(&cluster).await?);
    let (provider, set) = probed_set();
    provider.add(Member::new("a", old.client().await?));
    let before = set.get("p/a")?;
    let maps = Api::<ConfigMap>::namespaced(before.client(), &cluster.namespace().await?);
    let unpolled_watch = maps.watch(&WatchParams::default(), "").await?;

    new.inject(Match::any(), Fault::status(503));
    provider.add(Member::new("a", new.client().await?).label("generation", "2"));
    assert!(refused_rotation(&set, "p/a").await.contains("503"));
    assert_eq!(set.get("p/a")?.label("generation"), Some("2"));
    before.client().apiserver_version().await?;

    new.heal();
    ends(&before).await;
    closes(&old).await;
    assert!(matches!(before.client().apiserver_version().await, Err(Error::Revoked)));
    assert!(matches!(unpolled_watch.collect::<Vec<_>>().await.last(), Some(Err(Error::Revoked))));

    let after = set.get("p/a")?;
    after.client().apiserver_version().await?;
    assert!(status(&set, "p/a").unwrap().rotation_error.is_none());
    provider.remove("a");
    assert!(!after.is_engaged());
    closes(&new).await;
    Ok(())
}

#[tokio::test]
async fn wrong_or_absent_credentials_do_not_replace_good_ones() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (provider, set) = probed_set();
    let rightless = cluster.user([]).await?;
    provider.add(Member::new("a", rightless.client().await?));
    let before = set.get("p/a")?;
    for (token, refusal) in [(Some("wrong"), "401"), (None, "403")] {
        let mut config = rightless.config().await?;
        config.auth_info.token = token.map(Into::into);
        provider.add(Member::new("a", Client::try_from(config)?));
        let cause = refused_rotation(&set, "p/a").await;
        assert!(cause.contains(refusal), "{cause}");
    }
    assert!(before.is_engaged() && set.get("p/a").is_ok());
    Ok(())
}

#[tokio::test]
async fn each_cluster_is_probed_alone() -> Result<()> {
    let cluster = ControlPlane::shared().await?;
    let (hung, flaky) = (FaultProxy::start(&cluster).await?, FaultProxy::start(&cluster).await?);
    let provider = ManualProvider::new();
    let set = Clusters::with_probing("p", provider.clone(), quick_probes().timeout(std::time::Duration::MAX));
    hung.inject(Match::any(), Fault::hang());
    provider.add(Member::new("a-hung", hung.client().await?));
    provider.add(Member::new("flaky", flaky.client().await?));
    let engagement = set.get("p/flaky")?;

    flaky.refuse();
    let error = eventually("the outage to show", || async { set.get("p/flaky").err() }).await;
    assert!(matches!(error, LookupError::Unreachable { .. }), "{error}");
    flaky.heal();
    eventually("the recovery to show", || async { set.get("p/flaky") }).await;
    assert!(engagement.is_engaged());
    assert_eq!(hung.requests().iter().filter(|request| request.open).count(), 1);
    Ok(())
}
