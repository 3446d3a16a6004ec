//! A rule on one variant of an enum holds for that variant, and for no other.

use kube_client::{CustomResourceExt, api::DynamicObject};
use kube_core::{CustomResource, KubeSchema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Installed;

macro_rules! ruled {
    ($($item:item)*) => { $(#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, KubeSchema)] $item)* };
}

ruled! {
    #[derive(CustomResource)]
    #[kube(group = "rules.example.com", version = "v1", kind = "Store", namespaced)]
    struct StoreSpec {
        internal: Option<Internal>,
        adjacent: Option<Adjacent>,
        untagged: Option<Untagged>,
    }

    #[serde(tag = "type")]
    enum Internal {
        Disk(Disk),
        Tape(Tape),
    }

    #[serde(tag = "type", content = "with")]
    enum Adjacent {
        Disk(Disk),
        Tape(Tape),
    }

    #[serde(untagged)]
    enum Untagged {
        Disk(Disk),
        Tape(Tape),
    }

    #[x_kube(validation = Rule::new("self.used <= self.size").message("is 'self' overfull").field_path(".used"))]
    struct Disk {
        #[x_kube(validation = "self != 13")]
        size: u8,
        used: u8,
        #[x_kube(immutable)]
        zone: Option<u8>,
        #[serde(default)]
        #[schemars(length(max = 5))]
        parts: Vec<Part>,
        spins: bool,
    }

    #[x_kube(validation = ("self.size > 0", "is empty"))]
    struct Part {
        size: u8,
    }

    struct Tape {
        size: u8,
        used: u8,
        zone: Option<u8>,
        #[serde(default)]
        #[schemars(length(max = 5))]
        parts: Vec<Reel>,
    }

    struct Reel {
        size: u8,
    }
}

/// The spec with a variant under each way of tagging.
fn specs(variant: &str, changes: &Value) -> [Value; 3] {
    let mut fields = json!({ "size": 2, "used": 1 });
    if variant == "Disk" {
        fields["spins"] = true.into();
    }
    json_patch::merge(&mut fields, changes);
    let mut internal = fields.clone();
    internal["type"] = variant.into();
    [
        json!({ "internal": internal }),
        json!({ "adjacent": { "type": variant, "with": fields } }),
        json!({ "untagged": fields }),
    ]
}

#[tokio::test]
async fn the_rules_of_a_variant_hold_however_the_enum_is_tagged() {
    let kind = Installed::<Store>::new().await;
    for (changes, refusal) in [
        (json!({ "used": 3 }), "is 'self' overfull"),
        (json!({ "size": 13 }), "failed rule: self != 13"),
        (json!({ "parts": [{ "size": 1 }, { "size": 0 }] }), "is empty"),
    ] {
        for spec in specs("Disk", &changes) {
            let answer = kind.stored(&spec).await;
            assert!(answer.as_ref().is_err_and(|error| error.contains(refusal)), "{spec}: {answer:?}");
        }
        for spec in specs("Tape", &changes).into_iter().chain(specs("Disk", &json!({}))) {
            kind.stored(&spec).await.unwrap();
        }
    }

    for (variant, position) in
        ["Disk", "Tape"].into_iter().flat_map(|variant| (0..3).map(move |it| (variant, it)))
    {
        let apply = async |zone: u8| {
            let spec = &specs(variant, &json!({ "zone": zone }))[position];
            let name = format!("{variant}-{position}").to_lowercase();
            let object = DynamicObject::new(&name, &Store::api_resource()).data(json!({ "spec": spec }));
            kind.untyped.apply("test", &object).await
        };
        apply(1).await.unwrap();
        let is_refused = apply(2).await.is_err_and(|error| error.to_string().contains("is immutable"));
        assert_eq!(is_refused, variant == "Disk", "{variant} {position}");
    }
}

ruled! {
    #[derive(CustomResource)]
    #[kube(group = "rules.example.com", version = "v1", kind = "Mixed", namespaced)]
    struct MixedSpec {
        value: Either,
    }

    #[serde(untagged)]
    enum Either {
        Flag(bool),
        Part(Part),
    }
}

#[test]
#[should_panic(expected = "`self.size > 0` cannot be limited to its variant")]
fn a_rule_that_no_schema_can_hold_is_refused() {
    Mixed::crd();
}
