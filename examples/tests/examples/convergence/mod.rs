//! The convergence check, on operators whose faults are known.
//!
//! A check mostly waits, so each test runs its cases side by side.

mod beyond;
mod planted;
mod programs;
mod tenants;

use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::{
    core::v1::{ConfigMap, Secret},
    rbac::v1::ClusterRole,
};
use kube_client::{Api, Client, ResourceExt, api::Patch};
use kube_testkit::{
    ControlPlane, Error,
    convergence::{Check, Failure},
};
use serde_json::{from_value, json};

use self::planted::{ISSUED, Operator, Outcome};

async fn order(client: Client) -> Outcome {
    let order = json!({ "metadata": { "name": "opera", "labels": { "order": "true" } } });
    Api::<ConfigMap>::default_namespaced(client).create(&Default::default(), &from_value(order)?).await?;
    Ok(())
}

async fn cancel(client: Client) -> Outcome {
    Api::<ConfigMap>::default_namespaced(client).delete("opera", &Default::default()).await?;
    Ok(())
}

async fn check(operator: Operator) -> Check {
    Check::new(&ControlPlane::shared().await.unwrap(), move |client| operator.run(client))
        .step("order", order)
        .step("cancel", cancel)
        .patience(Duration::from_secs(6))
}

/// The check must fail, and its message must hold all these texts.
async fn assert_fails(check: Check, texts: &[&str]) -> Failure {
    let failure = match check.run().await {
        Err(Error::Convergence(failure)) => *failure,
        other => panic!("expected a failure with {texts:?}, but got {other:?}"),
    };
    assert!(texts.iter().all(|text| failure.to_string().contains(text)), "expected {texts:?} in: {failure}");
    failure
}

const DUPLICATE: &str = "duplicated: Secret ticket-*";
const MISSING: &str = "missing: Secret opera";
const ORPHAN: &str = "orphaned: Secret opera has no owner";
const STUCK: &str = "left with a finalizer: ConfigMap opera is being deleted";
const UNMARKED: &str = "changed: ConfigMap opera\n    /metadata/annotations is absent";

#[tokio::test]
async fn each_planted_fault_is_found() {
    let cases = [
        (Operator::GeneratesNames, DUPLICATE),
        (Operator::WritesStatusFirst, MISSING),
        (Operator::CleansUpFromMemory, ORPHAN),
        (Operator::ReliesOnDeleteEvents, ORPHAN),
        (Operator::SwallowsErrors, MISSING),
        (Operator::GivesUpOnConflict, UNMARKED),
        (Operator::CleansUpOnlyOnce, STUCK),
    ];
    let replay =
        "cargo test -p kube-examples --all-features -- --exact convergence::each_planted_fault_is_found";
    join_all(cases.map(async |(operator, difference)| {
        let failure = assert_fails(check(operator).await, &[difference]).await;
        let line = format!("\n  KUBE_TEST_REPLAY={} {replay}", failure.fault().unwrap());
        // A harness that runs one test at a time does so on its main thread, which has no test's name.
        assert!(
            failure.to_string().ends_with(&line) || std::thread::current().name() == Some("main"),
            "{failure}"
        );
    }))
    .await;
}

#[tokio::test]
async fn each_kind_of_fault_has_teeth_and_can_be_replayed() {
    let cases = [
        (
            Operator::CleansUpFromMemory,
            "2:crash-before:DELETE:secrets:1",
            "a crash before DELETE secrets/opera",
            ORPHAN,
        ),
        (
            Operator::WritesStatusFirst,
            "1:crash-after:PATCH:configmaps:1",
            "a crash after PATCH configmaps/opera",
            MISSING,
        ),
        (
            Operator::GeneratesNames,
            "1:lost-response:POST:secrets:1",
            "a lost response to POST secrets/ticket-",
            DUPLICATE,
        ),
        (
            Operator::GivesUpOnConflict,
            "1:conflict:PATCH:configmaps:1",
            "a conflict at PATCH configmaps/opera",
            UNMARKED,
        ),
        (Operator::SwallowsErrors, "1:500:POST:secrets:1", "a 500 to POST secrets/opera", MISSING),
        (Operator::TrustsItsCache, "1:late:secrets", "late events of secrets", "duplicated: Secret ticket-*"),
        (
            Operator::TrustsItsStatus,
            "1:late:configmaps:1",
            "late events of configmaps, from its write number 1 on",
            DUPLICATE,
        ),
        (Operator::ReliesOnDeleteEvents, "2:gap:configmaps", "a gap in the watch of configmaps", ORPHAN),
    ];
    join_all(cases.map(async |(operator, fault, description, difference)| {
        let failure = assert_fails(check(operator).await.replay(fault), &[description, difference]).await;
        assert_eq!(failure.fault(), Some(fault));
    }))
    .await;
}

#[tokio::test]
async fn a_failed_read_a_restart_and_an_overlap_each_find_what_no_other_fault_does() {
    let cases = [
        (Operator::TakesFailureForAbsence, ":500:GET:", ["a 500 to GET configmaps/opera", MISSING]),
        (Operator::DependsOnHashOrder, ":restart", ["a restart at rest", "/metadata/annotations/issued is"]),
        (Operator::AddsFinalizerLast, ":overlap:", ["the next step came before", ORPHAN]),
    ];
    join_all(cases.map(async |(operator, kind, texts)| {
        let refusal = check(operator).await.replay("none").run().await.unwrap_err().to_string();
        let faults = refusal.split_once("the faults of this scenario are ").unwrap().1.split(", ");
        let (of_kind, others): (Vec<_>, Vec<_>) = faults.partition(|fault| fault.contains(kind));
        let found = assert_fails(check(operator).await.replay(of_kind.join(",")), &texts);
        let (_, report) = tokio::join!(found, check(operator).await.replay(others.join(",")).run());
        assert!(report.unwrap().survived > others.len() / 2, "{operator:?}");
    }))
    .await;
}

#[tokio::test]
async fn a_derived_value_must_go_with_its_source_and_an_ignored_one_may_be_polled() {
    let reseat = async |client| -> Outcome {
        let seat = Patch::Merge(json!({ "metadata": { "labels": { "seat": "box" } } }));
        Api::<ConfigMap>::default_namespaced(client).patch("opera", &Default::default(), &seat).await?;
        Ok(())
    };
    let cases = [
        (
            Operator::TellsAnotherPassword,
            "1:crash-after:POST:secrets:1",
            "mismatched: ConfigMap opera /metadata/annotations/issued should be derived from Secret opera /data/password",
        ),
        (
            Operator::RenewsChecksumLast,
            "2:crash-after:PATCH:secrets:1",
            "stale: ConfigMap opera /metadata/annotations/issued should have got a new value",
        ),
    ];
    let failures = join_all(cases.map(async |(operator, fault, text)| {
        let check = Check::new(&ControlPlane::shared().await.unwrap(), move |client| operator.run(client));
        let check = check.step("order", order).step("reseat", reseat).patience(Duration::from_secs(3));
        assert_fails(check.replay(fault), &[text]).await;
    }));
    let poller = async {
        let check = check(Operator::Polls).await.ignore_field("ConfigMap", "/metadata/annotations/polled");
        assert_eq!(check.replay("1:restart").run().await.unwrap().survived, 1);
    };
    tokio::join!(failures, poller);
}

#[tokio::test]
async fn sound_operators_pass_and_a_budget_is_kept() {
    let whole = async {
        let report = check(Operator::Sound).await.run().await.unwrap();
        assert!(report.survived >= 25 && report.not_tried == 0, "{report}");
    };
    // One at a time, the runs would take minutes.
    let cut_short = async {
        match check(Operator::Sound).await.concurrency(1).budget(Duration::from_secs(25)).run().await {
            Ok(report) => assert!(report.not_tried > 0 && report.to_string().contains("untried"), "{report}"),
            // On a slow machine.
            Err(error) => assert!(error.to_string().contains("budget ended first"), "{error}"),
        }
    };
    let too_short = async {
        let error = check(Operator::Sound).await.budget(Duration::from_secs(1)).run().await.unwrap_err();
        assert!(error.to_string().contains("its budget ended first"), "{error}");
    };
    let awkward = async {
        let report = tenants::check().await.run().await.unwrap();
        assert!(report.survived >= 16, "{report}");
    };
    tokio::join!(whole, awkward, cut_short, too_short);
}

#[tokio::test]
async fn what_is_wrong_without_a_fault_is_told_so() {
    let cluster = ControlPlane::shared().await.unwrap();
    let has_its_ticket = |objects: &kube_testkit::convergence::Objects| {
        let issued =
            objects.all::<ConfigMap>().iter().filter(|it| it.annotations().contains_key(ISSUED)).count();
        issued <= objects.all::<Secret>().len()
    };
    let hold = async |client| -> Outcome {
        let held = json!({ "metadata": { "name": "opera", "finalizers": ["example.com/nobody"] } });
        Api::<ConfigMap>::default_namespaced(client).create(&Default::default(), &from_value(held)?).await?;
        Ok(())
    };
    let write_outside = async |client| -> Outcome {
        let role = from_value(json!({ "metadata": { "name": "shared-by-all-runs" } }))?;
        Api::<ClusterRole>::all(client).create(&Default::default(), &role).await?;
        Ok(())
    };
    let briefly = |check: Check| check.patience(Duration::from_secs(3));
    let cases = [
        (check(Operator::WritesTheTime).await, "has not come to rest after"),
        (
            check(Operator::AnnouncesEarly).await.invariant("an issued order has its ticket", has_its_ticket),
            r#""an issued order has its ticket" is broken after PATCH configmaps/opera"#,
        ),
        (
            briefly(Check::new(&cluster, |it| Operator::SwallowsErrors.run(it)))
                .step("hold", hold)
                .step("cancel", cancel),
            STUCK,
        ),
        (Check::new(&cluster, |it| Operator::Sound.run(it)).step("cancel", cancel), "the step itself failed"),
        (Check::new(&cluster, async |_| Err("no licence".into())), "it exited: no licence"),
        (Check::new(&cluster, async |_| panic!("no licence")), "it exited: it panicked"),
        (briefly(Check::new(&cluster, async |_| Ok(()))), "it has made no request"),
        (Check::new(&cluster, write_outside), "clusterroles, which is outside the run"),
    ];
    let failures = join_all(cases.map(async |(check, text)| {
        assert_eq!(assert_fails(check, &["fails without any fault", text]).await.fault(), None);
    }));
    let misuse = async {
        let error = check(Operator::Sound).await.replay("9:late:pods").run().await.unwrap_err().to_string();
        assert!(error.contains("the faults of this scenario are 1:crash-after:"), "{error}");
    };
    let no_work = async {
        let error = Check::new(&cluster, |it| Operator::Sound.run(it)).run().await.unwrap_err().to_string();
        assert!(error.contains("wrote nothing in the clean run"), "{error}");
    };
    let no_pointer = check(Operator::Sound).await.ignore_field("Secret", "data").run().await.unwrap_err();
    assert!(no_pointer.to_string().contains("begins with /"), "{no_pointer}");
    tokio::join!(failures, misuse, no_work);
}
