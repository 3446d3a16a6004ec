//! What the derive macros generate. kube-client's tests take the schemas to a real server.

use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::Condition};
use kube_core::{
    CustomResource, CustomResourceExt, ObjectMeta, Resource,
    crd::{MergeError, merge_crds},
    object::{HasSpec, HasStatus},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v2", kind = "Proxy", namespaced, status = "ProxyStatus")]
#[kube(derive = "PartialEq", derive = "Default", doc = "Forwards traffic.", attr = "must_use")]
#[kube(shortname = "px", shortname = "prx", category = "net", annotation("a", "b"), label("c", "d"))]
#[kube(printcolumn = r#"{"name": "Port", "type": "integer", "jsonPath": ".spec.port", "priority": 1}"#)]
#[kube(printcolumn(name = "Port", type_ = "integer", json_path = ".spec.port", priority = 1))]
#[kube(scale = r#"{"specReplicasPath": ".spec.port", "statusReplicasPath": ".status.port"}"#)]
struct ProxySpec {
    port: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
struct ProxyStatus {
    conditions: Option<Vec<Condition>>,
    history: Vec<Condition>,
}

mod elsewhere {
    pub(super) use kube_core as renamed;
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Proxy", root = "OldProxy", namespaced = true)]
#[kube(
    served = false,
    storage = false,
    deprecated,
    crates(kube_core = "elsewhere::renamed", serde = "serde")
)]
enum OldProxySpec {
    Port(u16),
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.com", version = "v3", kind = "Goose", singular = "gander", plural = "geese")]
struct GooseSpec {}

#[test]
fn options_reach_the_definition() {
    let mut crd = json!(Proxy::crd());
    let schema = crd["spec"]["versions"][0].as_object_mut().unwrap().remove("schema").unwrap();
    assert_eq!(schema["openAPIV3Schema"]["description"], "Forwards traffic.");
    let column = json!({ "name": "Port", "type": "integer", "jsonPath": ".spec.port", "priority": 1 });
    let expected = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": "proxies.example.com", "annotations": { "a": "b" }, "labels": { "c": "d" } },
        "spec": {
            "group": "example.com",
            "scope": "Namespaced",
            "names": {
                "kind": "Proxy", "singular": "proxy", "plural": "proxies", "shortNames": ["px", "prx"], "categories": ["net"],
            },
            "versions": [{
                "name": "v2", "served": true, "storage": true,
                "additionalPrinterColumns": [column, column],
                "subresources": {
                    "status": {},
                    "scale": { "specReplicasPath": ".spec.port", "statusReplicasPath": ".status.port" },
                },
            }],
        },
    });
    assert_eq!(crd, expected);
    assert_eq!((Proxy::crd_name(), Proxy::shortnames()), ("proxies.example.com", &["px", "prx"][..]));

    let old = &OldProxy::crd().spec.versions[0];
    assert_eq!((old.served, old.storage, old.deprecated), (false, false, Some(true)));
    let goose = Goose::crd().spec;
    assert_eq!((goose.scope.as_str(), goose.names.singular.as_deref()), ("Cluster", Some("gander")));
    assert_eq!(Goose::url_path(&(), None), "/apis/example.com/v3/geese");
}

#[test]
fn an_object_is_written_with_its_kind_and_without_an_absent_status() {
    let mut proxy = Proxy::new("a", ProxySpec { port: 80 });
    let expected = json!({ "apiVersion": "example.com/v2", "kind": "Proxy", "metadata": { "name": "a" }, "spec": { "port": 80 } });
    assert_eq!(json!(proxy), expected);
    assert_eq!(serde_json::from_value::<Proxy>(expected).unwrap(), proxy);

    proxy.spec_mut().port = 81;
    *proxy.status_mut() = Some(ProxyStatus::default());
    assert_eq!(serde_json::from_value::<Proxy>(json!(proxy)).unwrap(), proxy);
    assert_ne!(proxy, Proxy::default());
}

#[test]
fn only_lists_called_conditions_are_keyed() {
    let crd = json!(Proxy::crd());
    let status =
        &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"];
    assert_eq!(status["conditions"]["x-kubernetes-list-map-keys"], json!(["type"]));
    assert_eq!(status["history"]["x-kubernetes-list-type"], Value::Null);
}

#[test]
fn merging_stores_one_version_and_refuses_what_does_not_belong_together() {
    let merged = merge_crds(vec![Proxy::crd(), OldProxy::crd()], "v1").unwrap();
    let versions: Vec<_> = merged.spec.versions.iter().map(|it| (it.name.as_str(), it.storage)).collect();
    assert_eq!(versions, [("v1", true), ("v2", false)]);

    for (crds, expected) in [
        (vec![], MergeError::MissingCrds),
        (vec![OldProxy::crd()], MergeError::MissingStoredApi("v2".into())),
        (vec![Proxy::crd(), Proxy::crd()], MergeError::DuplicateVersion("v2".into())),
        (vec![Proxy::crd(), Goose::crd()], MergeError::PropertyMismatch("kind".into())),
    ] {
        assert_eq!(merge_crds(crds, "v2"), Err(expected));
    }
}

#[test]
fn a_view_may_be_generic_and_name_its_kind_in_quotes() {
    #[derive(Resource)]
    #[resource(inherit = "Secret")]
    struct View<T: Copy> {
        metadata: ObjectMeta,
        _data: T,
    }

    let mut view = View { metadata: ObjectMeta::default(), _data: 1 };
    view.meta_mut().name = Some("a".into());
    assert_eq!(view.object_ref(&()).kind.as_deref(), Some("Secret"));
    assert_eq!(view.meta().name.as_deref(), Some("a"));
    assert_eq!(View::<u8>::url_path(&(), Some("n")), "/api/v1/namespaces/n/secrets");
}

#[test]
fn an_immutable_field_stays_so_in_a_schema_that_the_program_generates() {
    #[derive(kube_core::KubeSchema, serde::Serialize)]
    struct Spec {
        #[x_kube(immutable)]
        zone: Option<String>,
    }

    let settings = schemars::generate::SchemaSettings::openapi3().with(|it| it.inline_subschemas = true);
    let generator = settings.with_transform(kube_core::schema::StructuralSchemaRewriter).into_generator();
    let schema = generator.into_root_schema_for::<Spec>().to_value();
    let rule = schema["x-kubernetes-validations"][0]["rule"].as_str().unwrap();
    assert!(rule.contains("oldSelf.zone"), "{schema}");
}
