//! The attributes of serde that leave no trace in a schema, and what the manual advises for each.

use kube_core::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Installed;

shapes! {
    enum Tier {
        #[serde(alias = "gold")]
        Gold,
        #[serde(other)]
        Unknown,
    }

    #[derive(CustomResource)]
    #[kube(group = "shapes.example.com", version = "v1", kind = "Strict", namespaced)]
    struct StrictSpec {
        #[serde(alias = "imageName")]
        image: Option<String>,
        tier: Option<Tier>,
    }

    #[derive(CustomResource)]
    #[kube(group = "shapes.example.com", version = "v1", kind = "Lenient", namespaced)]
    #[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
    struct LenientSpec {
        #[serde(alias = "imageName")]
        image: Option<String>,
        #[schemars(with = "Option<String>")]
        tier: Option<Tier>,
    }
}

#[tokio::test]
async fn by_default_the_server_knows_no_alias_and_no_other_variant() {
    let kind = Installed::<Strict>::new().await;
    assert_eq!(kind.stored(&json!({ "imageName": "web" })).await.unwrap(), json!({}));
    assert!(kind.stored(&json!({ "tier": "gold" })).await.is_err());
    assert!(kind.stored(&json!({ "tier": "Platinum" })).await.is_err());
}

#[tokio::test]
async fn a_widened_schema_keeps_aliases_and_other_variants() {
    let kind = Installed::<Lenient>::new().await;
    kind.round_trips(&json!({ "imageName": "web", "tier": "gold" })).await;
    kind.round_trips(&json!({ "tier": "Platinum" })).await;
}
