//! What libraries do: derive CRDs, and name the builder's service.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use anyhow::Result;
use http::{Request, Response};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{
    Api, CustomResource, CustomResourceExt, KubeSchema,
    client::{Body, ClientBuilder, DynBody},
    core::{
        Duration, ObjectMeta,
        schema::{OptionalEnum, OptionalIntOrString, StructuralSchemaRewriter},
    },
};
use kube_testkit::ControlPlane;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tower::{BoxError, ServiceExt, util::BoxService};

use super::{config, connect};

#[derive(CustomResource, KubeSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "facade.example.com",
    version = "v1",
    kind = "Timer",
    namespaced,
    no_spec,
    status = "TimerStatus"
)]
struct TimerFields {
    #[x_kube(validation = Rule::new("duration(self) > duration('0s')").message("must be positive"))]
    period: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct TimerStatus {
    rings: u32,
}

#[derive(kube::Resource, Clone, Debug, Deserialize)]
#[resource(inherit = Timer)]
struct Period {
    metadata: ObjectMeta,
    period: String,
}

#[tokio::test]
async fn derives_a_kind_without_a_spec() -> Result<()> {
    ControlPlane::shared().await?.install_crd(&Timer::crd()).await?;
    let client = connect().await?;
    let timers = Api::<Timer>::default_namespaced(client.clone());
    let timer = |name, period: &str| anyhow::Ok(Timer::new(name, TimerFields { period: period.parse()? }));
    let egg = timers.create(&Default::default(), &timer("egg", "4.5s")?).await?;
    assert!(egg.spec.period == std::time::Duration::from_millis(4500) && egg.status.is_none());
    assert_eq!(Api::<Period>::default_namespaced(client).get("egg").await?.period, "4.5s");
    let refusal = timers.create(&Default::default(), &timer("late", "-1s")?).await.unwrap_err();
    assert!(refusal.to_string().contains("must be positive"));
    Ok(())
}

#[test]
fn makes_a_structural_schema_by_itself() {
    #[derive(JsonSchema)]
    #[allow(dead_code)]
    enum Store {
        Disk { size: u8 },
        Bucket { name: String },
    }

    #[derive(JsonSchema)]
    #[allow(dead_code)]
    struct Spec {
        store: Option<Store>,
        port: Option<IntOrString>,
    }

    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    let settings = settings
        .with_transform(StructuralSchemaRewriter)
        .with_transform(OptionalEnum)
        .with_transform(OptionalIntOrString);
    let fields = json!(settings.into_generator().into_root_schema_for::<Spec>())["properties"].take();
    assert_eq!((&fields["store"]["nullable"], &fields["port"]["nullable"]), (&json!(true), &json!(true)));
    assert_eq!(fields["store"]["properties"]["Bucket"]["properties"]["name"]["type"], "string");
    assert_eq!(fields["store"]["oneOf"], json!([{ "required": ["Disk"] }, { "required": ["Bucket"] }]));
}

type Service = BoxService<Request<Body>, Response<Box<DynBody>>, BoxError>;

fn counting(count: Arc<AtomicUsize>) -> impl tower::Layer<Service, Service = Service> {
    tower::layer::layer_fn(move |inner: Service| {
        let count = count.clone();
        let note = move |request| {
            count.fetch_add(1, Relaxed);
            request
        };
        inner.map_request(note).boxed()
    })
}

#[tokio::test]
async fn adds_a_layer_that_names_the_service() -> Result<()> {
    let (count, config) = (Arc::<AtomicUsize>::default(), config().await?);
    let client = ClientBuilder::try_from(config)?.with_layer(&counting(count.clone())).build();
    assert_eq!((client.apiserver_version().await?.major.as_str(), count.load(Relaxed)), ("1", 1));
    Ok(())
}
