//! One `main` for an operator, with the subcommands `run`, `dev`, `crd`, `manifests`, `chart`, `plan` and `uninstall`.
//!
//! ```no_run
//! use std::process::ExitCode;
//!
//! use k8s_controller::{Manager, cli::{Cli, Setup}};
//!
//! async fn manager(setup: Setup) -> anyhow::Result<Manager> {
//!     // `add` each controller on `setup.client`, and `crd` each of your kinds.
//!     Ok(Manager::new("backups"))
//! }
//!
//! #[tokio::main]
//! async fn main() -> ExitCode {
//!     Cli::new("backups").run(manager).await
//! }
//! ```

mod arguments;
mod commands;

use std::{io::IsTerminal, process::ExitCode};

/// For the program's own flags, which derive `clap::Args`.
pub use clap;
use clap::{Args, FromArgMatches};
use kube_client::{Client, core::error_chain::ErrorChain};
use tower::BoxError;
use tracing_subscriber::EnvFilter;

use self::{arguments::Command, commands::Program};
use crate::{LeaderElection, Manager};

/// What a program builds its manager from. Every subcommand does that, so it should make no write.
#[derive(Debug)]
#[non_exhaustive]
pub struct Setup<F = ()> {
    /// For the subcommands that only print or write files, it is [offline](Client::offline).
    pub client: Client,
    /// The operator's own namespace.
    pub namespace: String,
    /// The program's own flags. Those that are given to `manifests` or `chart` become arguments of the pods.
    pub flags: F,
}

impl<F> Setup<F> {
    /// For a test, in the client's default namespace.
    pub fn new(client: Client, flags: F) -> Self {
        Self { namespace: client.default_namespace().to_owned(), client, flags }
    }

    /// An election for the Lease `name` in the operator's namespace, as [`Sharding`](crate::Sharding) needs one.
    pub fn election(&self, name: &str) -> LeaderElection {
        election(self.client.clone(), &self.namespace, name)
    }
}

fn election(client: Client, namespace: &str, name: &str) -> LeaderElection {
    // In a pod, the host's name is the pod's. The suffix tells replicas on one host apart.
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| name.to_owned());
    LeaderElection::new(client, namespace, name, &format!("{host}_{:08x}", fastrand::u32(..)))
}

/// An operator's command line.
///
/// It completes the manager that the program builds. It sets the addresses of the probes and of the webhooks, and adds a leader
/// election under the manager's name unless there is one, or sharding.
#[derive(Debug)]
#[must_use = "it does nothing until it is run"]
pub struct Cli {
    parser: clap::Command,
    default_namespace: Option<String>,
}

impl Cli {
    /// `name` is the program's, for its help.
    pub fn new(name: &'static str) -> Self {
        Self { parser: clap::Command::new(name), default_namespace: None }
    }

    /// Sets the first line of the help.
    pub fn about(self, text: &'static str) -> Self {
        Self { parser: self.parser.about(text), ..self }
    }

    /// Sets what `--version` prints, and the version of the chart, which is otherwise 0.1.0.
    pub fn version(self, version: &'static str) -> Self {
        Self { parser: self.parser.version(version), ..self }
    }

    /// Sets the namespace for when `--namespace` is not given. Otherwise that is the pod's or the kubeconfig's, and `manifests` and
    /// `uninstall` need the option.
    pub fn default_namespace(self, namespace: impl Into<String>) -> Self {
        Self { default_namespace: Some(namespace.into()), ..self }
    }

    /// Runs the subcommand that the process's arguments name, on the manager that `build` gives. An error is printed, and gives
    /// the exit status 1, or 2 for `plan`.
    ///
    /// Logs go to stderr, filtered by `RUST_LOG`, unless the program has set a `tracing` subscriber.
    pub async fn run<F: Args, E: Into<BoxError>>(
        self,
        build: impl AsyncFnOnce(Setup<F>) -> Result<Manager, E>,
    ) -> ExitCode {
        let version = self.parser.get_version().unwrap_or("0.1.0").to_owned();
        let matches = arguments::parser::<F>(self.parser).get_matches();
        let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let options = matches.subcommand().map_or(&matches, |(_, options)| options);
        let flags = F::from_arg_matches(options).unwrap_or_else(|error| error.exit());

        let is_plan = matches!(command, Command::Plan { .. });
        log_to_stderr(if matches!(command, Command::Run { .. } | Command::Dev { .. }) {
            "info"
        } else {
            "warn"
        });
        let program = Program {
            build: async |client, namespace| {
                build(Setup { client, namespace, flags }).await.map_err(Into::into)
            },
            own_flags: arguments::own_flags::<F>(options),
            default_namespace: self.default_namespace,
            version,
        };
        program.execute(command).await.unwrap_or_else(|error| {
            eprintln!("error: {}", ErrorChain(&*error));
            ExitCode::from(if is_plan { 2 } else { 1 })
        })
    }
}

fn log_to_stderr(default_level: &str) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| default_level.into());
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    // It fails only if the program has its own.
    let _ = log.with_ansi(std::io::stderr().is_terminal()).try_init();
}
