//! Sums up a cache, to show that all sides hold the same. `go/main.go` does likewise.

use k8s_openapi::{
    api::core::v1::{PodSpec, PodStatus},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use crate::job::Digest;

/// What an object has besides its metadata, as far as that is cached.
pub type Body<'a> = (Option<&'a PodSpec>, Option<&'a PodStatus>);

/// Adds one object.
pub fn add(digest: &mut Digest, meta: &ObjectMeta, (spec, status): Body<'_>) {
    let mut fields: Vec<&String> = Vec::new();
    fields.extend([&meta.namespace, &meta.name, &meta.uid, &meta.resource_version].into_iter().flatten());
    for (key, value) in [&meta.labels, &meta.annotations].into_iter().flatten().flatten() {
        fields.extend([key, value]);
    }
    fields.extend(meta.owner_references.iter().flatten().map(|owner| &owner.uid));
    if let Some((spec, status)) = spec.zip(status) {
        fields.extend([&spec.node_name, &status.pod_ip].into_iter().flatten());
        fields.extend(spec.containers.iter().flat_map(|container| &container.image));
        fields.extend(status.container_statuses.iter().flatten().flat_map(|status| &status.container_id));
    }
    let text = fields.iter().flat_map(|field| field.bytes().chain([0]));

    let meta = ObjectMeta { managed_fields: None, ..meta.clone() };
    let json = serde_json::to_vec(&(meta, spec, status)).expect("pods serialize");
    digest.objects += 1;
    digest.fields = digest.fields.wrapping_add(fnv1a(text));
    digest.json = Some(digest.json.unwrap_or(0).wrapping_add(fnv1a(json)));
}

fn fnv1a(bytes: impl IntoIterator<Item = u8>) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.into_iter().fold(0xcbf2_9ce4_8422_2325, step)
}
