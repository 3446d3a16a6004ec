//! Writes kube-client's table of protobuf fields, from the Go type declarations of Kubernetes.
//!
//! Only those declarations tell a pointer from a value, and so an explicit zero from an unset field. Neither the
//! `.proto` files nor OpenAPI do. CONTRIBUTING.md says when and how to run this.

mod emit;
mod go;
mod merge;
mod model;
mod resolve;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;

#[derive(Parser)]
#[command(about)]
struct Options {
    /// A checkout of kubernetes/apimachinery, of the newest release
    #[arg(long)]
    apimachinery: PathBuf,
    /// Leave out the kinds that Kubernetes 1.MINOR no longer serves
    #[arg(long, value_name = "MINOR")]
    oldest: u32,
    /// Checkouts of kubernetes/api, one for each release, the oldest first
    #[arg(required = true)]
    api: Vec<PathBuf>,
}

fn main() -> Result<()> {
    print!("{}", generate(&Options::parse())?);
    Ok(())
}

fn generate(options: &Options) -> Result<String> {
    let read = |api: &PathBuf| {
        resolve::kinds(api, &options.apimachinery, options.oldest)
            .with_context(|| format!("cannot read the types in {}", api.display()))
    };
    let releases = options.api.iter().map(read).collect::<Result<Vec<_>>>()?;
    Ok(emit::table(&merge::releases(releases)))
}
