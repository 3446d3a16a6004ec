//! The default StorageClass of a whole cluster. Its volumes hold nothing, and Kubernetes' own controller binds them.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube_client::{Api, Client, Error, api::DeleteParams};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::follow::follow;
use crate::{Result, admin::Admin};

const PROVISIONER: &str = "kube-testkit/volumes";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

pub(super) async fn start(tasks: &mut JoinSet<()>, client: &Client) -> Result<()> {
    let metadata = json!({ "name": "standard", "annotations": { "storageclass.kubernetes.io/is-default-class": "true" } });
    let class = json!({ "metadata": metadata, "provisioner": PROVISIONER });
    Admin(client.clone()).create("/apis/storage.k8s.io/v1/storageclasses", &class).await?;

    let (client, volumes) = (client.clone(), Api::all(client.clone()));
    tasks.spawn(async move {
        tokio::join!(
            follow::<PersistentVolumeClaim, _>(&client, |claim| provision(&volumes, claim)),
            follow::<PersistentVolume, _>(&client, |volume| reclaim(&volumes, volume)),
        );
    });
    Ok(())
}

async fn provision(volumes: &Api<PersistentVolume>, claim: Value) -> kube_client::Result<()> {
    let (metadata, spec) = (&claim["metadata"], &claim["spec"]);
    let is_asked_for = metadata["annotations"]["volume.kubernetes.io/storage-provisioner"] == PROVISIONER;
    if !is_asked_for || !spec["volumeName"].is_null() {
        return Ok(());
    }
    let name = format!("pvc-{}", metadata["uid"].as_str().unwrap_or_default());
    let volume = json!({
        "metadata": { "name": name, "annotations": { PROVISIONED_BY: PROVISIONER } },
        "spec": {
            "claimRef": { "namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"] },
            "capacity": spec["resources"]["requests"],
            "accessModes": spec["accessModes"],
            "volumeMode": spec["volumeMode"],
            "storageClassName": spec["storageClassName"],
            "persistentVolumeReclaimPolicy": "Delete",
            // No controller touches a volume of this type, as one might a `hostPath`.
            "flexVolume": { "driver": PROVISIONER },
        },
    });
    volumes
        .create(&Default::default(), &serde_json::from_value(volume).map_err(Error::SerdeError)?)
        .await
        .map(drop)
}

async fn reclaim(volumes: &Api<PersistentVolume>, volume: Value) -> kube_client::Result<()> {
    let is_ours = volume["metadata"]["annotations"][PROVISIONED_BY] == PROVISIONER;
    if is_ours
        && volume["status"]["phase"] == "Released"
        && volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
    {
        volumes
            .delete(volume["metadata"]["name"].as_str().unwrap_or_default(), &DeleteParams::default())
            .await?;
    }
    Ok(())
}
