//! Fills a cache of pods in each form, and compares what that took.

use std::{path::Path, process::Stdio, time::Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use k8s_openapi::api::core::v1::Pod;
use kube_client::{Api, Client, Resource, api::ListParams, config::Kubeconfig, core::PartialObjectMeta};
use kube_runtime::{Clusters, Informer, watcher};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::step;

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Form {
    /// whole pods, as served
    Whole,
    /// whole pods, packed*
    WholePacked,
    /// metadata*
    Metadata,
    /// metadata, packed*
    MetadataPacked,
}

#[derive(Serialize, Deserialize)]
struct Cost {
    objects: usize,
    bytes: u64,
    seconds: f64,
    memory: usize,
}

/// Measures each form in a process of its own, since freed memory would be reused by the next.
pub(crate) async fn compare(kubeconfig: &Path) -> Result<()> {
    println!("{:<24}{:>8}{:>16}{:>10}{:>14}", "cache", "objects", "downloaded", "time", "memory");
    for form in Form::value_variants().iter().filter_map(Form::to_possible_value) {
        let mut command = tokio::process::Command::new(std::env::current_exe()?);
        command.args(["--measure", form.get_name(), "--kubeconfig"]).arg(kubeconfig).stdout(Stdio::piped());
        let output = command.kill_on_drop(true).spawn()?.wait_with_output().await?;
        ensure!(output.status.success(), "measuring the cache failed");
        let Cost { objects, bytes, seconds, memory } = serde_json::from_slice(&output.stdout)?;
        let label = form.get_help().map(ToString::to_string).unwrap_or_default();
        let (downloaded, memory) = (bytes as f64 / 1e3, memory as f64 / 1e6);
        println!("{label:<24}{objects:>8}{downloaded:>13.0} kB{:>7.0} ms{memory:>11.1} MB", seconds * 1e3);
    }
    println!("* without managedFields. Downloads are compressed. Memory is the growth of the resident set,");
    println!("  which includes code and buffers that do not grow with the cache.");
    Ok(())
}

pub(crate) async fn measure(kubeconfig: &Path, form: Form) -> Result<()> {
    let client = Client::try_from(Kubeconfig::read_from(kubeconfig)?)?;
    let lean = watcher::Config::default().without_managed_fields();
    let cost = match form {
        Form::Whole => fill::<Pod>(client, watcher::Config::default().with_managed_fields(), false).await?,
        Form::WholePacked => fill::<Pod>(client, lean, true).await?,
        Form::Metadata => fill::<PartialObjectMeta<Pod>>(client, lean, false).await?,
        Form::MetadataPacked => fill::<PartialObjectMeta<Pod>>(client, lean, true).await?,
    };
    println!("{}", serde_json::to_string(&cost)?);
    Ok(())
}

async fn fill<K>(client: Client, config: watcher::Config, packed: bool) -> Result<Cost>
where
    K: Resource<DynamicType = ()> + Clone + std::fmt::Debug + DeserializeOwned + Send + Sync + 'static,
{
    // The connection is no part of the cache's cost.
    Api::<K>::all(client.clone()).list(&ListParams::default().limit(1)).await?;
    let resident =
        || memory_stats::memory_stats().map(|stats| stats.physical_mem).context("memory cannot be read here");
    let (bytes, memory, start) = (client.stats().bytes_received, resident()?, Instant::now());

    let builder = Informer::<K>::builder(&Clusters::new("demo", client.clone())).config(config);
    let informer = if packed { builder } else { builder.decoded() }.start();
    let reader = step("the list", async { Ok(informer.wait_until_ready().await?) }).await?;
    Ok(Cost {
        objects: reader.len(),
        bytes: client.stats().bytes_received - bytes,
        seconds: start.elapsed().as_secs_f64(),
        memory: resident()?.saturating_sub(memory),
    })
}
