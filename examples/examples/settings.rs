//! Follows a ConfigMap for a domain and for its own log level, with no restart.
//!
//! ```text
//! cargo run -p kube-examples --example settings
//! kubectl create configmap gateway --from-literal domain=shop.example.com --from-literal log-level=debug
//! kubectl patch configmap gateway -p '{"data": {"log-level": "loud"}}'
//! kubectl describe configmap gateway
//! ```

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{Api, Client};
use kube_runtime::{
    events::Recorder,
    settings::{Invalid, Settings, Values},
};
use tracing::{debug, info, level_filters::LevelFilter};
use tracing_subscriber::{filter::Targets, prelude::*, reload};

#[derive(Debug, PartialEq)]
struct Gateway {
    domain: String,
    log_level: LevelFilter,
}

impl Default for Gateway {
    fn default() -> Self {
        Self { domain: "example.com".into(), log_level: LevelFilter::INFO }
    }
}

impl Gateway {
    fn parse(values: &Values) -> Result<Self, Invalid> {
        let default = Self::default();
        let domain: String = values.get("domain")?.unwrap_or(default.domain);
        if !domain.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.') {
            return Err(Invalid::new("domain", format!("{domain:?} is not a host name")));
        }
        Ok(Self { domain, log_level: values.get_with("log-level", str::parse)?.unwrap_or(default.log_level) })
    }
}

/// This program logs at `level`, and its libraries stay at `info`.
fn filter(level: LevelFilter) -> Targets {
    Targets::new().with_default(LevelFilter::INFO).with_target(module_path!(), level)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (layer, log_filter) = reload::Layer::new(filter(LevelFilter::INFO));
    tracing_subscriber::registry().with(layer).with(tracing_subscriber::fmt::layer()).init();

    let client = Client::try_default().await?;
    let config_maps = Api::<ConfigMap>::default_namespaced(client.clone());
    let settings = Settings::watch(config_maps, "gateway", Gateway::parse)
        .or_default()
        .publish_rejections(Recorder::new(client, "gateway".into()))
        .start()
        .await?;

    let mut changes = settings.changes();
    loop {
        let gateway = settings.get();
        log_filter.reload(filter(gateway.log_level))?;
        info!(domain = gateway.domain, level = %gateway.log_level, "serving");
        while tokio::time::timeout(Duration::from_secs(2), changes.next()).await.is_err() {
            debug!("routing app.{}", gateway.domain);
        }
    }
}
