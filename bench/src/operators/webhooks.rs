//! The webhooks of `database-operator`, as they are, in a manager with metrics and no controller.

#[path = "../../../examples/src/bin/database-operator/database.rs"]
#[allow(dead_code, reason = "some of it is for the reconciler")]
mod database;
#[path = "../../../examples/src/bin/database-operator/v1alpha1.rs"]
mod v1alpha1;
#[path = "../../../examples/src/bin/database-operator/webhooks.rs"]
mod webhooks;

use std::net::Ipv4Addr;

use anyhow::bail;
use clap::Parser;
use k8s_controller::{
    Manager,
    webhook::{Certificates, Server},
};
use kube_bench::{
    job::{Job, OPERATOR_NAME, OPERATOR_NAMESPACE},
    meter::Meter,
};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Job::Admit { port, .. } = Job::parse() else { bail!("this worker only serves webhooks") };
    let certificates = Certificates::managed(kube_client::Client::try_default().await?);
    let mut meter = Meter::start()?;
    let server = Server::new(OPERATOR_NAMESPACE, OPERATOR_NAME, webhooks::webhooks()?, certificates);
    let manager = Manager::new(OPERATOR_NAME).webhooks(server.listen((Ipv4Addr::LOCALHOST, port).into()));
    tokio::spawn(async {
        if let Err(error) = manager.shutdown_on(std::future::pending()).run().await {
            eprintln!("{:#}", anyhow::Error::new(error));
        }
    });
    meter.report_on_demand()
}
