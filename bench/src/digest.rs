//! Sums up a cache, to show that all sides hold the same. `go/main.go` does likewise.

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::ObjectMeta};

use crate::job::Digest;

/// Adds one object. `pod` is the whole of it, if that is cached.
pub fn add(digest: &mut Digest, meta: &ObjectMeta, pod: Option<&Pod>) {
    let mut fields: Vec<&String> = Vec::new();
    fields.extend([&meta.namespace, &meta.name, &meta.uid, &meta.resource_version].into_iter().flatten());
    for (key, value) in [&meta.labels, &meta.annotations].into_iter().flatten().flatten() {
        fields.extend([key, value]);
    }
    fields.extend(meta.owner_references.iter().flatten().map(|owner| &owner.uid));
    let (spec, status) = (pod.and_then(|pod| pod.spec.as_ref()), pod.and_then(|pod| pod.status.as_ref()));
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
