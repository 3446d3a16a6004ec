//! Structs, enums, collections and free-form values survive the server, and damaged ones are refused.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::core::v1::PodTemplateSpec,
    apimachinery::pkg::{runtime::RawExtension, util::intstr::IntOrString},
};
use kube_core::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Colour, Installed, three};

shapes! {
    enum Documented {
        /// With docs, schemars writes a union instead of a list.
        On,
        Off,
    }

    struct Point {
        x: i32,
        y: Option<u8>,
    }

    #[derive(CustomResource)]
    #[kube(group = "shapes.example.com", version = "v1", kind = "Plain", namespaced)]
    struct PlainSpec {
        name: String,
        ratio: Option<f64>,
        colour: Option<Colour>,
        switch: Option<Documented>,
        point: Option<Point>,
        list: Option<Vec<Option<Colour>>>,
        set: Option<BTreeSet<String>>,
        map: Option<BTreeMap<String, Point>>,
        pair: Option<(u16, u16)>,
    }
}

#[tokio::test]
async fn options_unit_enums_maps_and_lists() {
    let kind = Installed::<Plain>::new().await;
    kind.round_trips(&json!({ "name": "" })).await;
    kind.is_exact_for(json!({
        "name": "a", "ratio": 0.5, "colour": "Red", "switch": "On", "point": { "x": -1, "y": 255 },
        "list": ["Green", null], "set": ["a", "b"], "map": { "k": { "x": 1 } }, "pair": [1, 2],
    }))
    .await;
}

shapes! {
    enum External {
        Circle { radius: u32 },
        Label(String),
    }

    enum Mixed {
        Nothing,
        At(Point),
    }

    #[serde(tag = "type", rename_all = "lowercase")]
    enum Internal {
        None,
        Disk { size: u32, colour: Option<Documented>, #[serde(default = "three")] copies: u8 },
        Bucket { size: String, colour: Colour },
        At(Point),
    }

    #[serde(tag = "kind", content = "value")]
    enum Adjacent {
        Empty,
        Count(i16),
        Names(Vec<String>),
        At(Point),
    }

    #[serde(untagged)]
    enum Untagged {
        Inline { text: String },
        Reference { secret: String, key: Option<String> },
    }

    #[serde(untagged)]
    enum OneOrMany {
        Flag(bool),
        One(String),
        Many(Vec<String>),
        At(Point),
    }

    #[serde(untagged)]
    enum Port {
        Number(u16),
        Name(String),
    }

    #[derive(CustomResource)]
    #[kube(group = "shapes.example.com", version = "v1", kind = "Choice", namespaced)]
    struct ChoiceSpec {
        external: Option<External>,
        mixed: Option<Mixed>,
        internal: Option<Internal>,
        adjacent: Option<Adjacent>,
        untagged: Option<Untagged>,
        several: Option<OneOrMany>,
        port: Option<Port>,
    }
}

#[tokio::test]
async fn tagged_and_untagged_enums() {
    let kind = Installed::<Choice>::new().await;
    for spec in [
        json!({ "external": { "Circle": { "radius": 1 } } }),
        json!({ "external": { "Label": "a" } }),
        json!({ "mixed": "Nothing" }),
        json!({ "mixed": { "At": { "x": 1 } } }),
        json!({ "internal": { "type": "none" } }),
        json!({ "internal": { "type": "disk", "size": 1, "colour": "On" } }),
        json!({ "internal": { "type": "disk", "size": 1 } }),
        json!({ "internal": { "type": "bucket", "size": "1Gi", "colour": "Red" } }),
        json!({ "internal": { "type": "at", "x": 1 } }),
        json!({ "adjacent": { "kind": "Empty" } }),
        json!({ "adjacent": { "kind": "Count", "value": 1 } }),
        json!({ "adjacent": { "kind": "Names", "value": ["a"] } }),
        json!({ "adjacent": { "kind": "At", "value": { "x": 1 } } }),
        json!({ "untagged": { "text": "a" } }),
        json!({ "untagged": { "secret": "a", "key": "b" } }),
        json!({ "several": false }),
        json!({ "several": ["a"] }),
        json!({ "several": { "x": 1 } }),
        json!({ "port": 80 }),
        json!({ "port": "http" }),
    ] {
        kind.is_exact_for(spec).await;
    }
    let both = json!({ "external": { "Label": "a", "Circle": { "radius": 1 } } });
    assert!(kind.stored(&both).await.is_err());
    // One variant's default is not added to the others.
    let none = json!({ "internal": { "type": "none" } });
    assert_eq!(kind.stored(&none).await.unwrap(), none);
}

shapes! {
    #[derive(CustomResource)]
    #[kube(group = "shapes.example.com", version = "v1", kind = "Flat", namespaced)]
    struct FlatSpec {
        name: String,
        #[serde(flatten)]
        point: Point,
        #[serde(flatten)]
        storage: Internal,
        #[serde(flatten)]
        source: Untagged,
        #[serde(flatten)]
        shape: Option<External>,
    }
}

#[tokio::test]
async fn flattened_structs_and_enums() {
    let kind = Installed::<Flat>::new().await;
    kind.is_exact_for(json!({ "name": "a", "x": 1, "type": "none", "text": "t" })).await;
    kind.is_exact_for(json!({ "name": "a", "x": 1, "type": "disk", "size": 1, "text": "t", "Label": "l" }))
        .await;
}

shapes! {
    struct Extensible {
        known: u8,
        #[serde(flatten)]
        rest: BTreeMap<String, String>,
    }

    struct Tree {
        name: String,
        children: Vec<Tree>,
    }

    #[derive(CustomResource)]
    #[kube(group = "shapes.example.com", version = "v1", kind = "Loose", namespaced)]
    struct LooseSpec {
        any: Value,
        surge: Option<IntOrString>,
        values: Option<BTreeMap<String, Value>>,
        list: Option<Vec<Value>>,
        raw: Option<RawExtension>,
        extensible: Option<Extensible>,
        tree: Option<Tree>,
        by_number: Option<BTreeMap<u16, String>>,
        tuple: Option<(String, bool, Point)>,
        template: Option<PodTemplateSpec>,
    }
}

#[tokio::test]
async fn free_form_json_int_or_string_and_recursion_are_not_pruned() {
    let kind = Installed::<Loose>::new().await;
    let deep = json!({ "a": [1, { "b": null }], "c": { "d": "e" }, "f": null });
    let leaf = json!({ "name": "c", "children": [] });
    let container = json!({ "name": "c", "resources": { "limits": { "cpu": "100m" } } });
    for spec in [
        json!({ "any": null, "surge": 1 }),
        json!({ "any": "text", "surge": "25%" }),
        json!({ "any": deep, "values": deep, "list": [1, null, deep], "raw": deep }),
        json!({ "any": 1, "extensible": { "known": 1, "other": "kept" }, "by_number": { "80": "http" } }),
        json!({ "any": 1, "tree": { "name": "a", "children": [{ "name": "b", "children": [leaf] }] } }),
        json!({ "any": 1, "tuple": ["a", true, { "x": 1 }] }),
        json!({ "any": 1, "template": { "metadata": { "labels": { "a": "b" } }, "spec": { "containers": [container] } } }),
    ] {
        kind.round_trips(&spec).await;
    }
    assert!(kind.stored(&json!({ "any": 1, "surge": true })).await.is_err());
}
