//! Builds the client-go side.

use std::{io::ErrorKind, path::PathBuf};

use anyhow::{Result, ensure};
use tokio::process::Command;

/// The program, or `None` if Go is not installed.
pub async fn build() -> Result<Option<PathBuf>> {
    let program = std::env::current_exe()?.with_file_name("client-go-bench");
    let mut go = Command::new("go");
    go.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/go")).env("CGO_ENABLED", "0");
    // Lets Go fetch what go.mod needs. It is ignored where GO111MODULE=off takes client-go from GOPATH.
    go.env("GOFLAGS", "-mod=mod");
    match go.args(["build", "-buildvcs=false", "-o"]).arg(&program).status().await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        status => {
            ensure!(status?.success(), "Go is installed, but could not build bench/go");
            Ok(Some(program))
        }
    }
}
