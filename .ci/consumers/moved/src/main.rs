//! A program for kube-rs that uses three published libraries. Only kube-migrate brings it to our crates.

use gateway_api::gatewayclasses::{GatewayClass, GatewayClassSpec};
use k8s_openapi::{
    api::coordination::v1::Lease, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, CustomResourceExt, ResourceExt,
    runtime::wait::{await_condition, conditions},
};
use kube_lease_manager::LeaseManagerBuilder;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

const NAME: &str = "moved";

/// Becomes the leader, and creates a GatewayClass. Returns the Lease's holder and the class as the server has them.
async fn operate(options: kubert::ClientArgs) -> Outcome<(Option<String>, GatewayClass)> {
    let client: Client = options.try_client().await?;

    let election = LeaseManagerBuilder::new(client.clone(), NAME).with_identity("first").build().await?;
    while !election.changed().await? {}
    let lease = Api::<Lease>::namespaced(client.clone(), "default").get(NAME).await?;

    let mut definition = GatewayClass::crd();
    // The server wants this on a CRD in a group under k8s.io.
    definition.annotations_mut().insert("api-approved.kubernetes.io".into(), "unapproved, a test".into());
    let definitions = Api::<CustomResourceDefinition>::all(client.clone());
    definitions.create(&Default::default(), &definition).await?;
    await_condition(definitions, GatewayClass::crd_name(), conditions::is_crd_established()).await?;

    let spec = GatewayClassSpec { controller_name: "example.com/moved".into(), ..Default::default() };
    let class = Api::<GatewayClass>::all(client).create(&Default::default(), &GatewayClass::new(NAME, spec)).await?;
    Ok((lease.spec.and_then(|spec| spec.holder_identity), class))
}

#[tokio::main]
async fn main() -> Outcome<()> {
    println!("{:?}", operate(Default::default()).await?);
    Ok(())
}

#[tokio::test]
async fn the_libraries_work_on_one_client() -> Outcome<()> {
    let cluster = kube_testkit::ControlPlane::start().await?;
    let options = kubert::ClientArgs { kubeconfig: Some(cluster.kubeconfig_path().into()), ..Default::default() };
    let (holder, class) = operate(options).await?;
    assert_eq!(holder.as_deref(), Some("first"));
    assert_eq!(class.spec.controller_name, "example.com/moved");
    assert!(class.uid().is_some());
    Ok(())
}
