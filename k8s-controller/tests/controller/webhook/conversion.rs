use k8s_controller::webhook::{Conversion, Webhooks};
use kube_client::{
    Api, CustomResourceExt, ResourceExt,
    api::{DynamicObject, ListParams, Patch, PatchParams, PostParams},
};
use kube_core::CustomResource;
use kube_testkit::eventually;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Site;
use crate::scene::Scene;

const FLOUR: &str = "example.com/flour";

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "conversion.example.com", version = "v2", kind = "Bread", namespaced)]
struct BreadSpec {
    grams: u32,
    shape: String,
    flour: Option<String>,
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "conversion.example.com", version = "v1", kind = "Bread", root = "BreadV1", namespaced)]
struct BreadV1Spec {
    /// Such as `500g`.
    weight: String,
    form: String,
}

/// It has no place for the flour.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "conversion.example.com",
    version = "v1alpha1",
    kind = "Bread",
    root = "BreadAlpha",
    namespaced
)]
struct BreadAlphaSpec {
    grams: u32,
    shape: String,
}

impl TryFrom<BreadV1> for Bread {
    type Error = std::num::ParseIntError;

    fn try_from(mut old: BreadV1) -> Result<Self, Self::Error> {
        let (flour, grams) =
            (old.annotations_mut().remove(FLOUR), old.spec.weight.trim_end_matches('g').parse()?);
        Ok(Self { metadata: old.metadata, spec: BreadSpec { grams, shape: old.spec.form, flour } })
    }
}

impl From<Bread> for BreadV1 {
    fn from(Bread { mut metadata, spec }: Bread) -> Self {
        metadata
            .annotations
            .get_or_insert_default()
            .extend(spec.flour.map(|flour| (FLOUR.to_owned(), flour)));
        // The server would refuse this, and never sees it.
        metadata.uid = None;
        Self { metadata, spec: BreadV1Spec { weight: format!("{}g", spec.grams), form: spec.shape } }
    }
}

impl From<BreadAlpha> for Bread {
    fn from(BreadAlpha { metadata, spec }: BreadAlpha) -> Self {
        Self { metadata, spec: BreadSpec { grams: spec.grams, shape: spec.shape, flour: None } }
    }
}

impl From<Bread> for BreadAlpha {
    fn from(Bread { metadata, spec }: Bread) -> Self {
        Self { metadata, spec: BreadAlphaSpec { grams: spec.grams, shape: spec.shape } }
    }
}

fn rye() -> Bread {
    Bread::new("rye", BreadSpec { grams: 500, shape: "round".into(), flour: Some("rye".into()) })
}

#[tokio::test]
async fn objects_are_read_listed_and_applied_in_every_version() {
    let conversion = Conversion::<Bread>::new().with::<BreadV1>().with::<BreadAlpha>();
    let site = Site::install(Scene::local().await, Webhooks::new().convert(conversion).unwrap()).await;
    let _replica = site.serve().await;
    let (client, namespace) = (&site.scene.client, &site.scene.namespace);
    let breads = Api::<Bread>::namespaced(client.clone(), namespace);
    let old_breads = Api::<BreadV1>::namespaced(client.clone(), namespace);
    breads.create(&PostParams::default(), &rye()).await.unwrap();

    let mut old = eventually("a conversion", || old_breads.get("rye")).await;
    assert_eq!((old.spec.weight.as_str(), old.annotations()[FLOUR].as_str()), ("500g", "rye"));
    old.spec.weight = "750g".into();
    old_breads.replace("rye", &PostParams::default(), &old).await.unwrap();
    let stored = breads.get("rye").await.unwrap();
    assert!(stored.annotations().is_empty());
    assert_eq!(json!(stored.spec), json!({ "grams": 750, "shape": "round", "flour": "rye" }));

    // An apply makes the server convert objects that lack required fields, once two versions have managers.
    let untyped = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &BreadV1::api_resource());
    let apply_old = async |spec: Value| {
        let object = DynamicObject::new("bun", &BreadV1::api_resource()).data(json!({ "spec": spec }));
        untyped.apply("old", &object).await.map(drop).map_err(|error| error.to_string())
    };
    apply_old(json!({ "weight": "50g", "form": "knot" })).await.unwrap();
    breads
        .patch("bun", &PatchParams::default(), &Patch::Merge(json!({ "spec": { "flour": "oat" } })))
        .await
        .unwrap();
    apply_old(json!({ "weight": "60g", "form": "knot" })).await.unwrap();
    assert_eq!(
        json!(breads.get("bun").await.unwrap().spec),
        json!({ "grams": 60, "shape": "knot", "flour": "oat" })
    );
    let refusal = apply_old(json!({ "weight": "60g" })).await.unwrap_err();
    assert!(refusal.contains("spec.form: Required value"), "{refusal}");
    let refusal = apply_old(json!({ "weight": "heavy", "form": "knot" })).await.unwrap_err();
    assert!(
        refusal.contains(&format!("cannot convert {namespace}/bun to conversion.example.com/")),
        "{refusal}"
    );
    assert!(refusal.contains("invalid digit"), "{refusal}");

    let listed = old_breads.list(&ListParams::default()).await.unwrap();
    assert_eq!(listed.iter().map(|bread| bread.spec.weight.as_str()).collect::<Vec<_>>(), ["60g", "750g"]);
}

#[test]
fn a_round_trip_names_the_version_and_the_field_that_is_lost() {
    let lossless = Conversion::<Bread>::new().with::<BreadV1>();
    lossless.check_round_trip(&rye()).unwrap();
    lossless.check_round_trip(&BreadV1::from(rye())).unwrap();

    let heavy = BreadV1::new("heavy", BreadV1Spec { weight: "heavy".into(), form: "tin".into() });
    assert_eq!(
        lossless.check_round_trip(&heavy).unwrap_err().to_string(),
        "cannot convert to conversion.example.com/v2 and back: invalid digit found in string"
    );
    assert_eq!(
        lossless.with::<BreadAlpha>().check_round_trip(&rye()).unwrap_err().to_string(),
        "converting to conversion.example.com/v1alpha1 and back changes .spec.flour from \"rye\" to null"
    );
}

#[test]
fn a_version_or_a_conversion_that_comes_twice_is_refused() {
    let twice = Conversion::<Bread>::new().with::<BreadV1>().with::<BreadV1>();
    assert!(
        format!("{:?}", Webhooks::new().convert(twice).unwrap_err()).contains("DuplicateVersion(\"v1\")")
    );
    let once = Webhooks::new().convert(Conversion::<Bread>::new()).unwrap();
    assert!(once.convert(Conversion::<Bread>::new()).unwrap_err().to_string().contains("convert.breads."));
}

#[test]
fn a_number_keeps_its_digits() {
    #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
    #[kube(group = "conversion.example.com", version = "v1", kind = "Dough")]
    struct DoughSpec {
        water: f64,
    }

    #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
    #[kube(group = "conversion.example.com", version = "v2", kind = "Dough", root = "Narrow")]
    struct NarrowSpec {
        water: f32,
    }

    impl From<Dough> for Narrow {
        fn from(Dough { metadata, spec }: Dough) -> Self {
            Self { metadata, spec: NarrowSpec { water: spec.water as f32 } }
        }
    }

    impl From<Narrow> for Dough {
        fn from(Narrow { metadata, spec }: Narrow) -> Self {
            Self { metadata, spec: DoughSpec { water: spec.water.to_string().parse().unwrap() } }
        }
    }

    let written = json!({ "apiVersion": "conversion.example.com/v2", "kind": "Dough", "metadata": {}, "spec": { "water": 0.1 } });
    Conversion::<Dough>::new().with::<Narrow>().check_round_trip(&written).unwrap();
}
