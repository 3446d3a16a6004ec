//! Passes at rest with many children, and many passes that read. kube-rs has no such feature to compare with.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::Parser;
use futures::{StreamExt, channel::mpsc};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_bench::{
    job::{Job, PASS_ROUNDS, PassWork, TEAM_LABEL},
    meter::Meter,
};
use kube_client::{Api, Client, ResourceExt, core::Selector};
use kube_runtime::{
    Controller,
    controller::{Action, Request},
};

async fn reconcile(request: Request<ConfigMap>, job: Arc<(PassWork, usize)>) -> Result<Action> {
    let ((work, count), children) = (*job, request.pass.children());
    if work == PassWork::ReadAll {
        let own_team = Selector::from_iter([(TEAM_LABEL, request.object.name_any())]);
        let secrets = request.pass.read_all::<Secret>(&own_team).await?;
        anyhow::ensure!(secrets.len() == 1, "a team has {} Secrets", secrets.len());
        return Ok(Action::await_change());
    }
    for number in 0..count {
        let mut child = Secret::default();
        child.metadata.name = Some(format!("child-{number}"));
        match work {
            PassWork::CreateOnce => children.create_once(&number.to_string(), || child).await?,
            _ => children.apply(child).await?,
        };
    }
    children.prune().await?;
    Ok(Action::await_change())
}

#[tokio::main]
async fn main() -> Result<()> {
    let Job::Passes { work, count, .. } = Job::parse() else { bail!("this worker only measures passes") };
    let mut meter = Meter::start()?;
    let owners = Api::<ConfigMap>::namespaced(Client::try_default().await?, &work.namespace(count));
    let (trigger, triggers) = mpsc::unbounded();
    let controller = Controller::new(owners, Default::default()).with_field_manager("bench");
    let controller = match work {
        PassWork::ReadAll => controller.reads::<Secret>(),
        _ => controller.manages::<Secret>(),
    };
    let mut runs =
        controller.reconcile_all_on(triggers).run_requests(reconcile, Arc::new((work, count))).boxed();

    let mut round = async || {
        trigger.unbounded_send(())?;
        for _ in 0..work.owners(count) {
            runs.next().await.context("the controller ended")??;
        }
        anyhow::Ok(())
    };
    // The first rounds write and fetch, and hear of their own writes.
    for _ in 0..2 {
        for _ in 0..PASS_ROUNDS {
            round().await?;
        }
        meter.pass()?;
    }
    Ok(())
}
