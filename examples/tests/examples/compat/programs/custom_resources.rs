//! An installer: derives a CRD in two versions, applies it and reads it through several types.

use anyhow::Result;
use k8s_openapi::{
    api::core::v1::ConfigMap, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{OWN_OBJECTS, config_map, connect, kube, soon};
use kube::{
    Api, CustomResource, CustomResourceExt, Resource, ResourceExt,
    api::{ListParams, ObjectMeta, Patch, PatchParams, PostParams},
    core::{
        DeserializeGuard,
        crd::merge_crds,
        object::{HasSpec, HasStatus},
    },
    runtime::wait::{await_condition, conditions},
};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "compat.example.com", version = "v1", kind = "Cactus", namespaced)]
#[kube(
    plural = "cacti",
    singular = "cactus",
    shortname = "cac",
    category = "plants",
    doc = "A prickly plant"
)]
#[kube(status = "CactusStatus", derive = "PartialEq", derive = "Default", schema = "derived")]
#[kube(scale(spec_replicas_path = ".spec.arms", status_replicas_path = ".status.arms"))]
#[kube(printcolumn(name = "Arms", type_ = "integer", json_path = ".spec.arms"))]
#[kube(printcolumn = r#"{"name":"Soil", "type":"string", "jsonPath":".spec.soil"}"#)]
#[kube(selectable = ".spec.soil")]
#[serde(rename_all = "camelCase")]
pub(super) struct CactusSpec {
    #[schemars(range(max = 9))]
    arms: i32,
    #[serde(default)]
    soil: Soil,
    pot_name: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Soil {
    #[default]
    Sand,
    Gravel,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(super) struct CactusStatus {
    arms: i32,
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "compat.example.com", version = "v1beta1", kind = "Cactus", root = "OldCactus", namespaced)]
#[kube(plural = "cacti", shortname = "cac", category = "plants")]
pub(super) struct OldCactusSpec {
    arms: i32,
}

#[derive(Resource, Clone, Debug, Deserialize)]
#[resource(inherit = ConfigMap)]
struct Climate {
    metadata: ObjectMeta,
    data: ClimateData,
}

#[derive(Clone, Debug, Deserialize)]
struct ClimateData {
    value: Soil,
}

fn is_grown<K: HasSpec<Spec = CactusSpec> + HasStatus<Status = CactusStatus>>(plant: &K) -> bool {
    plant.status().is_some_and(|status| status.arms == plant.spec().arms)
}

fn describe<K: Resource<DynamicType = ()>>() -> String {
    [K::group(&()), K::version(&()), K::api_version(&()), K::kind(&()), K::plural(&())].join(" ")
}

#[tokio::test]
async fn installs_and_uses_a_crd() -> Result<()> {
    assert_eq!(describe::<Cactus>(), "compat.example.com v1 compat.example.com/v1 Cactus cacti");
    assert_eq!(Cactus::url_path(&(), Some("yard")), "/apis/compat.example.com/v1/namespaces/yard/cacti");
    assert_eq!((Cactus::api_resource().plural.as_str(), Cactus::shortnames()), ("cacti", &["cac"][..]));

    let (client, _cluster) = super::connect_to_at_least("1.31").await?;
    let crds: Api<CustomResourceDefinition> = Api::all(client.clone());
    let crd = merge_crds(vec![OldCactus::crd(), Cactus::crd()], "v1")?;
    crds.patch(Cactus::crd_name(), &PatchParams::apply("installer"), &Patch::Apply(crd)).await?;
    let crd =
        soon(await_condition(crds, Cactus::crd_name(), conditions::is_crd_established())).await?.unwrap();
    assert_eq!(crd.spec.names.categories.unwrap(), ["plants"]);
    let stored = crd.spec.versions.into_iter().find(|version| version.storage).unwrap();
    assert_eq!(stored.additional_printer_columns.unwrap().len(), 2);
    assert_eq!(stored.schema.unwrap().open_api_v3_schema.unwrap().description.unwrap(), "A prickly plant");

    let cacti: Api<Cactus> = Api::default_namespaced(client.clone());
    let post = PostParams::default();
    let mut tall = Cactus::new("tall", CactusSpec { arms: 10, soil: Soil::Gravel, pot_name: None });
    assert!(matches!(cacti.create(&post, &tall).await, Err(kube::Error::Api(it)) if it.code == 422));
    tall.spec_mut().arms = 3;
    let mut tall = cacti.create(&post, &tall).await?;
    assert!(!is_grown(&tall));
    *tall.status_mut() = Some(CactusStatus { arms: 3 });
    assert!(is_grown(&cacti.replace_status("tall", &post, &tall).await?));
    cacti
        .patch_scale("tall", &Default::default(), &Patch::Merge(json!({ "spec": { "replicas": 4 } })))
        .await?;
    let old: Api<OldCactus> = Api::default_namespaced(client);
    assert_eq!(old.get("tall").await?.spec.arms, 4);

    let metadata = ObjectMeta { name: Some("pup".into()), ..Default::default() };
    let mut pup = Cactus { metadata, ..Default::default() };
    pup.owner_references_mut().extend(tall.owner_ref(&()));
    cacti.create(&post, &pup).await?;
    let in_sand = cacti.list(&ListParams::default().fields("spec.soil=Sand")).await?.items;
    assert_eq!(in_sand.len(), 1);
    assert_eq!(Some(&in_sand[0].owner_references()[0].uid), tall.meta().uid.as_ref());
    Ok(())
}

#[tokio::test]
async fn reads_config_maps_as_its_own_type() -> Result<()> {
    let client = connect().await?;
    let maps: Api<ConfigMap> = Api::default_namespaced(client.clone());
    maps.create(&PostParams::default(), &config_map("bad", "Mud")).await?;
    maps.create(&PostParams::default(), &config_map("good", "Gravel")).await?;

    let climates: Api<Climate> = Api::default_namespaced(client.clone());
    assert_eq!(climates.get("good").await?.data.value, Soil::Gravel);
    let guarded: Api<DeserializeGuard<Climate>> = Api::default_namespaced(client);
    let read =
        guarded.list(&ListParams::default().fields(OWN_OBJECTS)).await?.into_iter().map(
            |guard| match guard.0 {
                Ok(climate) => format!("{} is valid", climate.name_any()),
                Err(invalid) => format!("{} is invalid", invalid.metadata.name.unwrap()),
            },
        );
    assert_eq!(read.collect::<Vec<_>>(), ["bad is invalid", "good is valid"]);
    Ok(())
}
