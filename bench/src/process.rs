//! A worker, seen from outside. Memory and sockets are read from /proc, in the same way for every side.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result};
use kube_bench::{
    job::{Checkpoint, Job, Side},
    operation::Family,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdin, ChildStdout, Command},
};

const PATIENCE: Duration = Duration::from_secs(600);

/// A worker at a checkpoint. Memory and sockets are counted from its first.
#[derive(Clone, Debug)]
pub struct Reading {
    pub checkpoint: Checkpoint,
    /// The most bytes that were ever resident.
    pub peak: f64,
    /// The part of the resident bytes that is code.
    pub code: f64,
    pub sockets: usize,
}

pub struct Worker {
    job: Job,
    child: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
    folder: PathBuf,
    resident_at_start: f64,
    code_at_start: f64,
    sockets_at_start: usize,
}

impl Worker {
    /// Runs `job` up to its first checkpoint.
    pub async fn start(job: Job, kubeconfig: &Path, go: Option<&Path>) -> Result<Self> {
        let beside = |name| std::env::current_exe().map(|own| Command::new(own.with_file_name(name)));
        let mut command = match job.side() {
            Side::Hyper => beside("calls-hyper")?,
            Side::Ported => beside("operator-ported")?,
            _ if matches!(job, Job::Time { operation, .. } if operation.family() == Family::Feature) => {
                beside("features-ours")?
            }
            Side::Unchanged if matches!(job, Job::Time { .. }) => beside("calls-ours")?,
            _ if matches!(job, Job::Time { .. }) => beside("calls-kube-rs")?,
            _ if matches!(job, Job::Joins { .. }) => beside("worker-joins")?,
            _ if matches!(job, Job::Passes { .. }) => beside("worker-passes")?,
            _ if matches!(job, Job::Admit { .. }) => beside("webhooks-ours")?,
            _ if matches!(job, Job::Plan { .. }) => beside("plan-ours")?,
            _ if matches!(job, Job::Install { .. }) => beside("bundles-ours")?,
            Side::Unchanged if matches!(job, Job::Operate { .. }) => beside("operator-ours")?,
            _ if matches!(job, Job::Operate { .. }) => beside("operator-kube-rs")?,
            Side::Unchanged | Side::Informer | Side::InformerJson | Side::Reflector | Side::ReflectorJson => {
                beside("worker-ours")?
            }
            Side::OneReplica | Side::ThreeReplicas => beside("worker-shards")?,
            Side::KubeDefault | Side::KubeTuned | Side::KubeCached => beside("worker-kube-rs")?,
            side @ (Side::GoDefault | Side::GoList | Side::GoStreaming) => {
                let mut command = Command::new(go.context("client-go was not built")?);
                command.env("KUBE_FEATURE_WatchListClient", (side == Side::GoStreaming).to_string());
                command
            }
        };
        command.args(job.arguments()).env("KUBECONFIG", kubeconfig);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().with_context(
                || format!("cannot start the worker of {}, which `just bench` builds", job.side().label()),
            )?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).context("a worker has no pipes")?;
        let folder = format!("/proc/{}", child.id().context("a worker has no id")?).into();
        let output = BufReader::new(output).lines();
        let mut worker = Self {
            job,
            child,
            input,
            output,
            folder,
            resident_at_start: 0.0,
            code_at_start: 0.0,
            sockets_at_start: 0,
        };
        worker.sockets_at_start = worker.arrive().await?.sockets;
        worker.resident_at_start = worker.memory("VmRSS:")?;
        worker.code_at_start = worker.memory("RssFile:")?;
        Ok(worker)
    }

    pub async fn next(&mut self) -> Result<Reading> {
        self.resume().await?;
        self.arrive().await
    }

    pub async fn resume(&mut self) -> Result<()> {
        Ok(self.input.write_all(b"\n").await?)
    }

    pub async fn arrive(&mut self) -> Result<Reading> {
        let line = tokio::time::timeout(PATIENCE, self.output.next_line()).await;
        let line = line.with_context(|| format!("{:?} is stuck", self.job))??;
        let checkpoint = serde_json::from_str(&line.with_context(|| format!("{:?} failed", self.job))?)?;
        let peak = self.memory("VmHWM:")? - self.resident_at_start;
        let code = self.memory("RssFile:")? - self.code_at_start;
        Ok(Reading { checkpoint, peak, code, sockets: self.sockets()?.saturating_sub(self.sockets_at_start) })
    }

    /// Waits for the end, so that it does not run into the next worker's time.
    pub async fn stop(mut self) -> Result<()> {
        Ok(self.child.kill().await?)
    }

    fn memory(&self, field: &str) -> Result<f64> {
        let status = std::fs::read_to_string(self.folder.join("status"))?;
        let line =
            status.lines().find_map(|line| line.strip_prefix(field)).context("a worker has no memory")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
    }

    fn sockets(&self) -> Result<usize> {
        let files = std::fs::read_dir(self.folder.join("fd"))?;
        let targets = files.filter_map(|file| std::fs::read_link(file.ok()?.path()).ok());
        Ok(targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count())
    }
}

pub enum Whose {
    Own,
    /// Those that the process has waited for.
    Children,
}

/// The user and system time of the process that has this folder in /proc.
pub fn cpu_seconds(folder: &Path, whose: Whose) -> Result<f64> {
    let stat = std::fs::read_to_string(folder.join("stat"))?;
    // Its own two times are the twelfth and thirteenth field after its name, in ticks. Its children's follow.
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    let times = match whose {
        Whose::Own => fields.skip(11),
        Whose::Children => fields.skip(13),
    };
    let ticks = times.take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
}
