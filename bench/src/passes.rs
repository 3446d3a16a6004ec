//! The server on which the cost of a pass is measured at two sizes.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube_bench::job::{PASS_SIZES, PassWork, TEAM_LABEL};
use kube_client::Api;
use kube_testkit::ControlPlane;
use serde_json::{from_value, json};

use crate::server::WRITES_IN_FLIGHT;

/// It has a namespace with the owners for each work and size, and with a Secret for each owner that reads.
pub async fn start_server() -> Result<ControlPlane> {
    let cluster = ControlPlane::start().await?;
    let client = cluster.client().await?;
    for (work, count) in PassWork::ALL.into_iter().flat_map(|work| PASS_SIZES.map(|count| (work, count))) {
        let (namespace, params) = (work.namespace(count), Default::default());
        Api::<Namespace>::all(client.clone())
            .create(&params, &from_value(json!({ "metadata": { "name": namespace } }))?)
            .await?;
        let create = async |number| {
            let name = format!("team-{number}");
            let object = json!({ "metadata": { "name": name, "labels": { TEAM_LABEL: name } } });
            Api::<ConfigMap>::namespaced(client.clone(), &namespace)
                .create(&params, &from_value(object.clone())?)
                .await?;
            if work == PassWork::ReadAll {
                Api::<Secret>::namespaced(client.clone(), &namespace)
                    .create(&params, &from_value(object)?)
                    .await?;
            }
            anyhow::Ok(())
        };
        stream::iter(0..work.owners(count))
            .map(&create)
            .buffer_unordered(WRITES_IN_FLIGHT)
            .try_collect::<()>()
            .await?;
    }
    Ok(cluster)
}
