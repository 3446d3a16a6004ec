//! A cluster that someone else runs.

use std::path::Path;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::{Error, Result, access, access::Endpoint, admin::Admin, error::BoxError};

/// Gives the cluster's endpoint and a kubeconfig with no file paths, once the cluster has answered.
pub(super) async fn load(path: &Path) -> Result<(Endpoint, String)> {
    let named = |cause| Error::kubeconfig(format!("{}: {cause}", path.display()));
    let (endpoint, kubeconfig) = flatten(path).await.map_err(named)?;
    Admin(access::client(&kubeconfig).await?).get("/version").await?;
    Ok((endpoint, kubeconfig))
}

async fn flatten(path: &Path) -> Result<(Endpoint, String), BoxError> {
    let mut kubectl = tokio::process::Command::new(crate::binaries::kubectl().await?);
    kubectl.arg("--kubeconfig").arg(path).args(["config", "view", "--minify", "--flatten", "--output=json"]);
    let output = kubectl.env("KUBERC", "off").output().await?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).trim().into());
    }
    let kubeconfig = String::from_utf8(output.stdout)?;
    let cluster = &serde_json::from_str::<Value>(&kubeconfig)?["clusters"][0]["cluster"];
    let server = cluster["server"].as_str().ok_or("it names no server")?;
    let url = server.trim_end_matches('/').into();
    let ca = BASE64_STANDARD.decode(cluster["certificate-authority-data"].as_str().unwrap_or_default())?;
    Ok((Endpoint { url, ca_pem: String::from_utf8(ca)? }, kubeconfig))
}
