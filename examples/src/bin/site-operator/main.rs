//! An operator that serves a web page for each Site.

#[cfg(test)]
mod convergence;
mod directory;
mod production;
mod reconciler;
mod site;
#[cfg(test)]
mod tests;
mod webhook;

use k8s_controller::Manager;
use kube_client::{Client, CustomResourceExt};

use crate::site::Site;

fn manager(client: Client) -> Manager {
    Manager::new("site-operator").crd(Site::crd()).add(reconciler::controller(client))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["crd"] => println!("{}", serde_json::to_string_pretty(&Site::crd())?),
        ["dev"] => {
            let manager = manager(Client::try_default().await?);
            manager.serve("127.0.0.1:8080".parse()?).explain(true).run().await?;
        }
        ["manifests", image] => print!("{}", production::manifests(image)?),
        ["run"] => production::run().await?,
        ["uninstall"] => production::uninstall().await?,
        _ => anyhow::bail!("unknown command {args:?}"),
    }
    Ok(())
}
