//! Writes the CAs into the webhook configurations and the CRDs.

use json_patch::{AddOperation, PatchOperation, jsonptr::PointerBuf};
use k8s_openapi::ByteString;
use kube_client::{
    Api, Client,
    api::{Patch, PatchParams},
    core::DynamicObject,
};
use serde_json::{Value, json};

use super::Problem;
use crate::webhook::server::{Address, Target};

/// The targets as they were read in one round.
pub(super) struct Snapshot<'a>(Vec<Read<'a>>);

struct Read<'a> {
    target: &'a Target,
    api: Api<DynamicObject>,
    version: Option<String>,
    /// Each `clientConfig` that calls this server: its path in the object, and its `caBundle`. Those of other servers are
    /// left alone.
    bundles: Vec<(PointerBuf, Value)>,
}

impl<'a> Snapshot<'a> {
    pub(super) async fn read(
        client: &Client,
        targets: &'a [Target],
        address: &Address,
    ) -> Result<Self, Problem> {
        let mut all = Vec::new();
        for target @ Target { kind, name } in targets {
            let api = Api::<DynamicObject>::all_with(client.clone(), kind);
            let object = api.get_opt(name).await.map_err(Problem::of_request("read", &kind.kind, name))?;
            let bundles = object.as_ref().map(|object| bundles_in(&object.data, address)).unwrap_or_default();
            all.push(Read {
                target,
                api,
                version: object.and_then(|object| object.metadata.resource_version),
                bundles,
            });
        }
        Ok(Self(all))
    }

    /// Returns whether every target had the bundle already.
    pub(super) async fn publish(&self, bundle: &[u8]) -> Result<bool, Problem> {
        let bundle = json!(ByteString(bundle.to_vec()));
        let set = |path, value| PatchOperation::Add(AddOperation { path, value });
        let mut had_it = true;
        for Read { target: Target { kind, name }, api, version, bundles } in &self.0 {
            let outdated = bundles.iter().filter(|(_, present)| *present != bundle);
            let mut edits: Vec<_> =
                outdated.map(|(path, _)| set(path.with_trailing_token("caBundle"), bundle.clone())).collect();
            if edits.is_empty() {
                continue;
            }
            had_it = false;
            // The server answers 409 if the object has changed since it was read.
            edits.push(set(PointerBuf::from_tokens(["metadata", "resourceVersion"]), json!(version)));
            let patch = Patch::<()>::Json(json_patch::Patch(edits));
            let patched = api.patch_metadata(name, &PatchParams::default(), &patch).await;
            patched.map_err(Problem::of_request("write the CA into", &kind.kind, name))?;
        }
        Ok(had_it)
    }

    pub(super) fn have_a_ca(&self) -> bool {
        self.0.iter().flat_map(|read| &read.bundles).any(|(_, bundle)| bundle.is_string())
    }

    /// Says which targets are missing, or lead elsewhere.
    pub(super) fn unregistered(&self) -> Option<String> {
        let describe = |Read { target: Target { kind, name }, version, .. }: &Read<'_>| {
            let fault = if version.is_some() { "does not call this server" } else { "does not exist" };
            format!("the {} {name} {fault}", kind.kind)
        };
        self.0
            .iter()
            .filter(|read| read.bundles.is_empty())
            .map(describe)
            .reduce(|all, next| format!("{all}, {next}"))
    }
}

fn bundles_in(object: &Value, address: &Address) -> Vec<(PointerBuf, Value)> {
    let hook_count = object["webhooks"].as_array().map_or(0, Vec::len);
    let of_hooks = (0..hook_count).map(|index| {
        PointerBuf::from_tokens(["webhooks", &index.to_string(), "clientConfig"].map(str::to_owned))
    });
    let of_crd = PointerBuf::from_tokens(["spec", "conversion", "webhook", "clientConfig"]);
    let with_bundle = |path: PointerBuf| {
        let config = object.pointer(path.as_str()).filter(|config| address.is_called_by(config))?;
        Some((path, config["caBundle"].clone()))
    };
    of_hooks.chain([of_crd]).filter_map(with_bundle).collect()
}
