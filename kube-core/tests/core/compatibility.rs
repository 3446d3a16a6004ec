//! The comparison of CRDs, on schemas as the derive writes them.

use kube_core::{CustomResource, CustomResourceExt, crd::breaking_changes};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A module with the kind `Cake`, whose fields `needed` and `optional` are of an enum with these variants.
macro_rules! cake {
    ($module:ident, $(#[$tagging:meta])? { $($variants:tt)* }) => {
        #[expect(dead_code, reason = "only its CRD is used")]
        mod $module {
            use super::*;

            #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
            #[kube(group = "example.com", version = "v1", kind = "Cake")]
            pub(super) struct CakeSpec {
                needed: Topping,
                optional: Option<Topping>,
            }

            #[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
            $(#[$tagging])?
            enum Topping { $($variants)* }
        }
    };
}

cake!(one_plain, { Cream });
cake!(two_plain, { Cream, Fruit });
cake!(one_with_data, { Cream { grams: u8 } });
cake!(two_with_data, { Cream { grams: u8 }, Fruit { name: String } });
cake!(
    one_tagged,
    #[serde(tag = "type")]
    {
        Cream { grams: u8 }
    }
);
cake!(two_tagged, #[serde(tag = "type")] { Cream { grams: u8 }, Fruit { name: String } });
cake!(three_tagged, #[serde(tag = "type")] { Cream { grams: u8 }, Fruit { name: String }, None });

#[test]
fn a_new_variant_breaks_nothing_and_its_removal_does() {
    for (fewer, more) in [
        (one_plain::Cake::crd(), two_plain::Cake::crd()),
        (one_with_data::Cake::crd(), two_with_data::Cake::crd()),
        (one_tagged::Cake::crd(), two_tagged::Cake::crd()),
        (two_tagged::Cake::crd(), three_tagged::Cake::crd()),
    ] {
        assert_eq!(breaking_changes(&fewer, &more), []);
        let changes = breaking_changes(&more, &fewer);
        for field in ["spec.needed", "spec.optional"] {
            assert!(
                changes.iter().flat_map(|change| &change.field).any(|it| it.starts_with(field)),
                "{changes:?}"
            );
        }
    }
}
