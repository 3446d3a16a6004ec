use std::{error::Error, future::pending};

use kube_client::{Api, Client, CustomResourceExt};
use kube_testkit::{ControlPlane, convergence::Check};

use crate::{site::Site, tests::site};

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

async fn operator(client: Client) -> Outcome {
    Ok(crate::manager(client).shutdown_on(pending()).run().await?)
}

async fn publish(client: Client, html: &str) -> Outcome {
    Api::default_namespaced(client).apply("test", &site("shop", html)).await?;
    Ok(())
}

#[tokio::test]
async fn the_operator_converges() -> Result<(), kube_testkit::Error> {
    let cluster = ControlPlane::start().await?;
    cluster.install_crd(&Site::crd()).await?;
    Check::new(&cluster, operator)
        .step("create", |client| publish(client, "Open"))
        .step("edit", |client| publish(client, "Closed"))
        .step("delete", |client| async move {
            Api::<Site>::default_namespaced(client).delete("shop", &Default::default()).await?;
            Ok(())
        })
        .run()
        .await?;
    Ok(())
}
