//! Lists metadata with kube-client alone.

use k8s_openapi::api::core::v1::Namespace;
use kube_client::{Api, Client, ResourceExt};

#[tokio::main]
async fn main() -> Result<(), kube_client::Error> {
    let namespaces = Api::<Namespace>::all(Client::try_default().await?);
    for namespace in namespaces.list_metadata(&Default::default()).await? {
        println!("{}", namespace.name_any());
    }
    Ok(())
}
