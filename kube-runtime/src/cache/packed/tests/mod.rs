mod equivalence;
mod fidelity;
mod upkeep;

use std::borrow::Cow;

use kube_client::{Resource, core::ObjectMeta};
use serde::{Deserialize, Serialize};

/// A custom resource around any spec.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Thing<T> {
    metadata: ObjectMeta,
    spec: T,
}

fn thing<T>(name: impl ToString, spec: T) -> Thing<T> {
    Thing { metadata: ObjectMeta { name: Some(name.to_string()), ..ObjectMeta::default() }, spec }
}

impl<T> Resource for Thing<T> {
    type DynamicType = ();
    type Scope = k8s_openapi::NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Thing".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "example.com".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "things".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }

    /// With a generation it vouches for itself, as k8s-openapi's types do.
    fn survives_json(&self) -> Option<bool> {
        self.metadata.generation.map(|_| true)
    }
}

/// Random text that is the same for one `era`, so that only a dictionary from that era compresses it.
fn boilerplate(era: u64) -> String {
    let mut dice = fastrand::Rng::with_seed(era);
    std::iter::repeat_with(|| dice.alphanumeric()).take(600).collect()
}
