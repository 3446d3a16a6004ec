//! Two controllers under one lease, with Prometheus metrics and status conditions.

use std::{fmt::Debug, marker::PhantomData, sync::Arc, time::Duration};

use anyhow::Result;
use futures::future;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{ConfigMap, Namespace},
};
use kube_testkit::eventually;
use prometheus::{Registry, TextEncoder};

use super::{config_map, connect, k8s_controller, kube, soon};
use k8s_controller::{
    Context, Controller, LeaderElection, PrometheusMetrics, TraceMetadata,
    conditions::{self, ConditionStatus, DesiredCondition},
};
use kube::{
    Api, Client, Resource,
    runtime::{controller::Action, watcher},
};

struct Visitor<K>(PhantomData<K>);

#[async_trait::async_trait]
impl<K: Resource + Debug + Send + Sync + 'static> Context for Visitor<K> {
    type Resource = K;
    type Error = kube::Error;

    async fn apply(&self, _: Client, _: &K, _: &mut TraceMetadata) -> kube::Result<Option<Action>> {
        Ok(Some(Action::requeue(Duration::from_secs(3600))))
    }
}

#[tokio::test]
async fn leads_counts_and_releases() -> Result<()> {
    let client = connect().await?;
    let namespace = client.default_namespace();
    let name = format!("only-{namespace}");
    Api::default_namespaced(client.clone()).create(&Default::default(), &config_map(&name, "1")).await?;
    let registry = Registry::new();
    let metrics = PrometheusMetrics::new("maps")?;
    registry.register(Box::new(metrics.clone()))?;
    let coarse = PrometheusMetrics::with_buckets("spaces", vec![100.0])?;
    registry.register(Box::new(coarse.clone()))?;

    let named = |name: &str| watcher::Config::default().fields(&format!("metadata.name={name}"));
    let maps = Controller::namespaced_all(client.clone(), Visitor::<ConfigMap>(PhantomData), named(&name))
        .with_observer(Arc::new(metrics));
    let spaces = Controller::cluster(client.clone(), Visitor::<Namespace>(PhantomData), named(namespace))
        .with_observer(Arc::new(coarse));
    let election = LeaderElection::new(client.clone(), namespace, "visitors", "replica-0")
        .with_lease_duration(Duration::from_secs(90))
        .with_renew_deadline(Duration::from_secs(60))
        .with_retry_period(Duration::from_secs(1));

    let leases: Api<Lease> = Api::default_namespaced(client.clone());
    let holder = async || leases.get("visitors").await.unwrap().spec.unwrap().holder_identity;
    let exported =
        |line: &str| TextEncoder::new().encode_to_string(&registry.gather()).unwrap().contains(line);
    let checks = async {
        for line in [
            r#"maps_reconciliations_total{controller="ConfigMap",outcome="waiting",phase="apply"} 1"#,
            r#"spaces_reconciliation_duration_seconds_bucket{controller="Namespace",phase="apply",le="100"} 1"#,
        ] {
            eventually(line, || async { exported(line) }).await;
        }
        holder().await
    };
    let led = election.with_lease(async {
        tokio::select! {
            _ = future::join(maps.run(), spaces.run()) => None,
            holder = checks => holder,
        }
    });
    assert_eq!(soon(led).await, Some(Some("replica-0".into())));
    soon(tokio::spawn(async move { election.release().await })).await?;
    assert_eq!(holder().await.unwrap_or_default(), "");
    Ok(())
}

#[test]
fn keeps_conditions() {
    let ready = |status, generation| DesiredCondition {
        type_: "Ready".into(),
        status,
        reason: "Checked".into(),
        message: String::new(),
        observed_generation: Some(generation),
    };
    let mut list = Vec::new();
    assert!(conditions::set(&mut list, ready(ConditionStatus::True, 1)).is_changed());
    assert!(!conditions::set(&mut list, ready(ConditionStatus::True, 1)).is_changed());
    assert!(conditions::set(&mut list, ready(ConditionStatus::False, 2)).is_changed());
    assert_eq!(conditions::find(&list, "Ready").unwrap().status, "False");
    assert!(conditions::find_observed(&list, "Ready", Some(2)).is_some());
    assert!(conditions::find_observed(&list, "Ready", Some(3)).is_none());
    conditions::remove(&mut list, "Ready");
    assert!(list.is_empty());
}
