//! The server that calls the database operator's webhooks, and the load on them.

use std::{
    io::Write,
    net::{Ipv4Addr, TcpListener},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use k8s_controller::{
    Manager,
    manifests::offline_client,
    webhook::{Certificates, Server},
};
use k8s_openapi::api::core::v1::Secret;
use kube_bench::job::{OPERATOR_NAME, OPERATOR_NAMESPACE};
use kube_client::{Api, Client, Config, Resource};
use kube_testkit::{ControlPlane, Installation, eventually};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::{database::Database, webhooks::webhooks};

/// Each sends its next request when it has the answer to the last.
pub const CALLERS: usize = 16;
const DURATION: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    /// Reviews go straight to the defaulter, over TLS.
    Direct,
    /// Each dry run of a create calls the defaulter and the validator.
    ApiServer,
}

pub struct Admissions {
    cluster: ControlPlane,
    _installation: Installation,
    kubeconfig: NamedTempFile,
    pub port: u16,
}

/// Sends one request again and again.
pub struct Caller {
    client: Client,
    path: String,
    body: Vec<u8>,
    /// Where an answer shows that the default was set.
    evidence: &'static str,
}

pub struct Load {
    pub seconds: f64,
    pub delays: Vec<f64>,
}

impl Admissions {
    pub async fn start() -> Result<Self> {
        let cluster = ControlPlane::start().await?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let server = Server::new(
            OPERATOR_NAMESPACE,
            OPERATOR_NAME,
            webhooks()?,
            Certificates::managed(offline_client(OPERATOR_NAMESPACE)),
        );
        let manifests =
            Manager::new(OPERATOR_NAME).webhooks(server).manifests(OPERATOR_NAMESPACE, "unused", ["run"])?;
        let installation = cluster.install(&manifests.to_yaml()?).await?;
        installation.add_endpoint((Ipv4Addr::LOCALHOST, port).into());
        let mut kubeconfig = NamedTempFile::new()?;
        kubeconfig.write_all(installation.kubeconfig().await?.as_bytes())?;
        Ok(Self { cluster, _installation: installation, kubeconfig, port })
    }

    pub fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }

    /// Waits until a worker answers.
    pub async fn caller(&self, route: Route) -> Result<Caller> {
        let metadata =
            json!({ "name": "shop", "namespace": OPERATOR_NAMESPACE, "labels": { "team": "till" } });
        let spec =
            json!({ "image": "postgres:17", "config": "tuning", "backup": "monday", "engine": "heap" });
        let database = json!({ "apiVersion": "db.example.com/v1", "kind": "Database", "metadata": metadata, "spec": spec });
        let through_server = Caller {
            client: self.cluster.client().await?,
            path: format!("{}?dryRun=All", Database::url_path(&(), Some(OPERATOR_NAMESPACE))),
            body: database.to_string().into(),
            evidence: "/spec/replicas",
        };
        eventually("the webhooks", || through_server.call()).await;
        if route == Route::ApiServer {
            return Ok(through_server);
        }

        let request = json!({
            "uid": "7",
            "kind": { "group": "db.example.com", "version": "v1", "kind": "Database" },
            "resource": { "group": "db.example.com", "version": "v1", "resource": "databases" },
            "namespace": OPERATOR_NAMESPACE,
            "operation": "CREATE",
            "userInfo": { "username": "admin", "groups": ["system:authenticated"] },
            "object": database,
        });
        let review =
            json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request });
        let secrets = Api::<Secret>::namespaced(through_server.client, OPERATOR_NAMESPACE);
        let secret = secrets.get(&format!("{OPERATOR_NAME}-webhook")).await?;
        let mut ca = NamedTempFile::new()?;
        ca.write_all(
            &secret.data.and_then(|mut data| data.remove("ca.crt")).context("the Secret has no CA")?.0,
        )?;
        let mut config = Config::new(format!("https://127.0.0.1:{}", self.port).parse()?);
        config.root_cert_file = Some(ca.path().into());
        config.tls_server_name = Some(format!("{OPERATOR_NAME}.{OPERATOR_NAMESPACE}.svc"));
        let direct = Caller {
            client: Client::try_from(config)?,
            path: "/defaults.db.example.com".to_owned(),
            body: review.to_string().into(),
            evidence: "/response/patch",
        };
        direct.call().await?;
        Ok(direct)
    }
}

impl Caller {
    async fn call(&self) -> Result<()> {
        let request = http::Request::post(&self.path).header("content-type", "application/json");
        let answer: Value = self.client.request(request.body(self.body.clone())?).await?;
        ensure!(answer.pointer(self.evidence).is_some(), "no default was set: {answer}");
        Ok(())
    }

    /// Any failed request fails the benchmark.
    pub async fn load(&self) -> Result<Load> {
        let start = Instant::now();
        let keep_calling = |_| async {
            let mut delays = Vec::new();
            while start.elapsed() < DURATION {
                let sent = Instant::now();
                self.call().await?;
                delays.push(sent.elapsed().as_secs_f64());
            }
            anyhow::Ok(delays)
        };
        let delays = try_join_all((0..CALLERS).map(keep_calling)).await?.concat();
        Ok(Load { seconds: start.elapsed().as_secs_f64(), delays })
    }
}
