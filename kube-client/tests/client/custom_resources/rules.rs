//! What `KubeSchema` writes, as the server enforces it.

use std::collections::BTreeMap;

use kube_client::{
    CustomResourceExt, Error,
    api::{DynamicObject, Patch, PatchParams},
};
use kube_core::{CustomResource, KubeSchema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Installed;

macro_rules! ruled {
    ($($item:item)*) => { $(#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, KubeSchema)] $item)* };
}

ruled! {
    #[derive(CustomResource)]
    #[kube(group = "rules.example.com", version = "v1", kind = "Kiln", namespaced, status = "KilnStatus")]
    #[kube(validation = ("self.metadata.name != 'reserved'", "the name is reserved"))]
    #[x_kube(validation = Rule::new("self.low <= self.high").message("exceeds high").field_path(".low"))]
    #[serde(default, rename_all = "camelCase")]
    struct KilnSpec {
        low: i32,
        #[x_kube(validation = Rule::new("self < 1400").message(Message::Expression("self > 2000 ? 'boils' : 'melts'".into())))]
        #[x_kube(validation = Rule::new("self != 13").reason(Reason::FieldValueForbidden))]
        #[schemars(range(min = 0))]
        high: i32,
        #[x_kube(validation = ("self != 'Coal'", "the field's rule"))]
        fuel: Option<Fuel>,
        #[x_kube(merge_strategy = ListMerge::Map(vec!["name".into()]))]
        #[schemars(length(max = 10))]
        shelves: Vec<Shelf>,
        #[x_kube(merge_strategy = MapMerge::Atomic)]
        glazes: BTreeMap<String, String>,
        #[serde(flatten)]
        door: Door<bool>,
        #[serde(flatten)]
        vent: Vent,
        #[x_kube(immutable)]
        serial_number: Option<String>,
        site: Option<Site>,
        #[x_kube(immutable)]
        chimney: Option<Chimney>,
    }

    struct Chimney {
        height: u8,
        cap: Option<String>,
    }

    struct KilnStatus {
        #[x_kube(immutable)]
        id: Option<String>,
    }

    #[x_kube(validation = ("self != 'Peat'", "the type's rule"))]
    enum Fuel {
        /// A comment gives each variant a schema of its own.
        #[default]
        Gas,
        Coal,
        Peat,
    }

    struct Shelf {
        #[schemars(length(max = 20))]
        name: String,
        #[x_kube(immutable)]
        height: Option<u8>,
    }

    #[x_kube(validation = ("!has(self.open) || !self.open", "the door's rule"))]
    struct Door<T> {
        open: Option<T>,
    }

    #[x_kube(validation = ("!has(self.draught) || self.draught < 5", "the vent's rule"))]
    struct Vent {
        draught: Option<u8>,
    }

    struct Site {
        #[x_kube(immutable)]
        namespace: Option<String>,
        #[serde(rename = "example.com/rack-id__")]
        #[x_kube(immutable)]
        rack: Option<Vec<u8>>,
        note: Option<String>,
    }
}

impl Installed<Kiln> {
    async fn apply(&self, manager: &str, name: &str, mut spec: Value) -> Result<Value, String> {
        // An apply of an empty spec would remove it.
        spec["low"] = 0.into();
        let object = DynamicObject::new(name, &Kiln::api_resource()).data(json!({ "spec": spec }));
        match self.untyped.patch(name, &PatchParams::apply(manager), &Patch::Apply(object)).await {
            Ok(mut stored) => Ok(stored.data["spec"].take()),
            Err(Error::Api(status)) => Err(status.message),
            Err(error) => panic!("{error}"),
        }
    }
}

#[tokio::test]
async fn rules_of_the_object_a_type_and_a_field_all_hold() {
    let kilns = Installed::<Kiln>::new().await;
    kilns.round_trips(&json!({ "low": 1, "high": 900, "fuel": "Gas", "open": false, "draught": 4 })).await;
    for (spec, refusal) in [
        (json!({ "low": 2, "high": 1 }), "spec.low: Invalid value: \"object\": exceeds high"),
        (json!({ "high": 1500 }), "melts"),
        (json!({ "high": 13 }), "spec.high: Forbidden"),
        (json!({ "low": -2, "high": -1 }), "greater than or equal to 0"),
        (json!({ "fuel": "Coal" }), "the field's rule"),
        (json!({ "fuel": "Peat" }), "the type's rule"),
        (json!({ "open": true }), "the door's rule"),
        (json!({ "draught": 5 }), "the vent's rule"),
    ] {
        let message = kilns.stored(&spec).await.unwrap_err();
        assert!(message.contains(refusal), "{spec}: {message}");
    }
    assert!(kilns.apply("a", "reserved", json!({})).await.unwrap_err().contains("the name is reserved"));
}

#[tokio::test]
async fn merge_strategies_decide_what_two_managers_can_share() {
    let kilns = Installed::<Kiln>::new().await;
    kilns.apply("a", "k", json!({ "shelves": [{ "name": "top" }], "glazes": { "a": "red" } })).await.unwrap();
    let merged = kilns.apply("b", "k", json!({ "shelves": [{ "name": "low" }] })).await.unwrap();
    assert_eq!(merged["shelves"], json!([{ "name": "top" }, { "name": "low" }]));
    assert!(
        kilns.apply("b", "k", json!({ "glazes": { "b": "blue" } })).await.unwrap_err().contains("conflict")
    );
}

#[tokio::test]
async fn an_immutable_field_cannot_be_changed_set_or_unset_nor_can_the_struct_around_it() {
    let kilns = Installed::<Kiln>::new().await;
    let site = |field: &str, value: Value| json!({ "site": { field: value } });
    let shelf = |height: Value| json!({ "shelves": [{ "name": "top", "height": height }] });
    let rack = "example.com/rack-id__";
    // Each row has the field, and the specs that an update must not get from one to another of.
    let rows = [
        ("spec.serialNumber", [json!({}), json!({ "serialNumber": "1" }), json!({ "serialNumber": "2" })]),
        ("spec.site.namespace", [json!({}), site("namespace", json!("a")), site("namespace", json!("b"))]),
        (
            "spec.chimney",
            [
                json!({}),
                json!({ "chimney": { "height": 1 } }),
                json!({ "chimney": { "height": 1, "cap": "a" } }),
            ],
        ),
        (rack, [json!({}), site(rack, json!([1])), site(rack, json!([2]))]),
        ("spec.shelves[0].height", [shelf(json!(null)), shelf(json!(1)), shelf(json!(2))]),
    ];
    for (row, (field, specs)) in rows.iter().enumerate() {
        for (column, first) in specs.iter().enumerate() {
            let name = format!("kiln-{row}-{column}");
            kilns.apply("a", &name, first.clone()).await.unwrap();
            for next in specs.iter().filter(|next| *next != first) {
                let message = kilns.apply("a", &name, next.clone()).await.unwrap_err();
                assert!(message.contains(field) && message.contains("Forbidden: is immutable"), "{message}");
            }
            let mut unrelated = first.clone();
            (unrelated["high"], unrelated["site"]["note"]) = (json!(7), json!("by the window"));
            kilns.apply("a", &name, unrelated).await.unwrap();
        }
    }
    // The Rust type writes null for a field that is not set.
    kilns.apply("a", "kiln-0-0", json!(KilnSpec::default())).await.unwrap();
    kilns.apply("a", "kiln-2-1", json!({ "chimney": Chimney { height: 1, cap: None } })).await.unwrap();

    let set_status = async |status: Value| {
        let patch = Patch::Merge(json!({ "status": status }));
        kilns
            .untyped
            .patch_status("kiln-0-0", &PatchParams::default(), &patch)
            .await
            .map_err(|error| error.to_string())
    };
    set_status(json!({ "id": "1" })).await.unwrap();
    assert!(set_status(json!({ "id": "2" })).await.unwrap_err().contains("status.id: Forbidden"));
    assert!(set_status(Value::Null).await.unwrap_err().contains("has immutable fields"));
}

#[test]
#[should_panic = "the field notes cannot be immutable"]
fn free_form_json_cannot_be_immutable() {
    #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, KubeSchema)]
    #[kube(group = "rules.example.com", version = "v1", kind = "Log")]
    struct LogSpec {
        #[x_kube(immutable)]
        notes: BTreeMap<String, Value>,
    }
    Log::crd();
}
