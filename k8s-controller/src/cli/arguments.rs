//! The subcommands and their options.

use std::{net::SocketAddr, path::PathBuf};

use clap::{ArgAction, ArgMatches, Args, Subcommand, parser::ValueSource};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run against the cluster of the pod, or of the usual kubeconfig
    Run {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        serving: Serving,
    },
    /// Run alone on this machine, with no Lease and no webhooks, and with the explain page
    Dev {
        #[command(flatten)]
        place: Place,
        /// Where to serve /metrics, /healthz, /readyz and /debug/objects
        #[arg(long, value_name = "ADDR", default_value = LOCAL_ADDRESS)]
        listen: SocketAddr,
    },
    /// Print the CRDs for a run without webhooks
    Crd,
    /// Print all that the operator needs in a cluster
    Manifests {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        image: Image,
        #[command(flatten)]
        pod: Pod,
    },
    /// Write those manifests as a Helm chart
    Chart {
        /// The chart's folder
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        /// An image whose entrypoint is this program
        #[arg(long)]
        image: String,
        /// The chart's version, which by default is the program's
        #[arg(long, value_name = "VERSION")]
        chart_version: Option<String>,
        #[command(flatten)]
        pod: Pod,
    },
    /// Show what this version would change, and change nothing. Exits with 0 for no change, 1 for changes and 2 for an error
    Plan {
        #[command(flatten)]
        place: Place,
        /// Print the plan as JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove what the manifests hold, and keep the CRDs and their objects
    Uninstall {
        #[command(flatten)]
        place: Place,
        /// It has no effect, and is taken so that the options of `manifests` can be repeated
        #[arg(long, hide = true)]
        image: Option<String>,
        #[command(flatten)]
        pod: Pod,
    },
}

const LOCAL_ADDRESS: &str = "127.0.0.1:8080";

#[derive(Args)]
pub(super) struct Place {
    /// The operator's namespace
    #[arg(long)]
    pub(super) namespace: Option<String>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(super) struct Image {
    /// An image whose entrypoint is this program
    #[arg(value_name = "IMAGE")]
    pub(super) by_position: Option<String>,
    /// The same
    #[arg(long)]
    pub(super) image: Option<String>,
}

/// What both the manifests and their pods need to know.
#[derive(Args, Default)]
pub(super) struct Pod {
    /// Also serve /debug/objects, which tells why each object was reconciled or was not
    #[arg(long)]
    pub(super) explain: bool,
    /// Where the API server calls the webhooks in place of the Service, as https://HOST:PORT
    #[arg(long, value_name = "URL", hide = !cfg!(feature = "webhook"))]
    pub(super) webhook_url: Option<String>,
}

#[derive(Args)]
pub(super) struct Serving {
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", default_value = LOCAL_ADDRESS)]
    pub(super) listen: SocketAddr,
    /// Where to serve the webhooks. Without it, none are served
    #[arg(long, value_name = "ADDR", hide = !cfg!(feature = "webhook"))]
    pub(super) webhook_listen: Option<SocketAddr>,
    #[command(flatten)]
    pub(super) pod: Pod,
}

impl Serving {
    pub(super) fn in_pod(pod: Pod) -> Self {
        let everywhere = |port| SocketAddr::from(([0, 0, 0, 0], port));
        Self { listen: everywhere(8080), webhook_listen: Some(everywhere(9443)), pod }
    }

    /// The arguments with which `run` gets these options back.
    pub(super) fn arguments(&self) -> Vec<String> {
        let mut arguments = vec![format!("--listen={}", self.listen)];
        arguments.extend(self.webhook_listen.map(|address| format!("--webhook-listen={address}")));
        arguments.extend(self.pod.webhook_url.iter().map(|url| format!("--webhook-url={url}")));
        arguments.extend(self.pod.explain.then(|| "--explain".to_owned()));
        arguments
    }
}

/// Every subcommand takes the program's own flags `F`.
pub(super) fn parser<F: Args>(program: clap::Command) -> clap::Command {
    let with_own_flags = |command: clap::Command| {
        // The doc comment of `F` would take its place.
        let about = command.get_about().cloned().unwrap_or_default();
        F::augment_args(command).about(about).long_about(None)
    };
    Command::augment_subcommands(program)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .mut_subcommands(with_own_flags)
}

/// The program's own flags as they were typed. Those from the environment are left out, since they may be credentials.
pub(super) fn own_flags<F: Args>(matches: &ArgMatches) -> Vec<String> {
    let mut arguments = Vec::new();
    for flag in F::augment_args(clap::Command::new("flags")).get_arguments() {
        let id = flag.get_id().as_str();
        if matches.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        let name = flag
            .get_long()
            .map(|long| format!("--{long}"))
            .or(flag.get_short().map(|short| format!("-{short}")));
        match flag.get_action() {
            ArgAction::SetTrue | ArgAction::SetFalse => arguments.extend(name),
            ArgAction::Count => arguments.extend((0..matches.get_count(id)).filter_map(|_| name.clone())),
            _ => {
                for values in matches.get_raw_occurrences(id).into_iter().flatten() {
                    let values: Vec<_> = values.map(|value| value.to_string_lossy().into_owned()).collect();
                    arguments.extend(occurrence(name.as_deref(), values, flag.get_value_delimiter()));
                }
            }
        }
    }
    arguments
}

/// With `=`, a value that begins with a dash stays a value.
fn occurrence(name: Option<&str>, values: Vec<String>, delimiter: Option<char>) -> Vec<String> {
    match (name, &values[..], delimiter) {
        (Some(name), [value], _) => vec![format!("{name}={value}")],
        (Some(name), [_, ..], Some(delimiter)) => {
            vec![format!("{name}={}", values.join(&delimiter.to_string()))]
        }
        _ => name.map(str::to_owned).into_iter().chain(values).collect(),
    }
}

#[cfg(test)]
mod tests {
    use clap::FromArgMatches;

    use super::*;

    /// This is no help for a subcommand.
    #[derive(Args, Debug, PartialEq)]
    struct Flags {
        #[arg(long)]
        fast: bool,
        #[arg(short, action = ArgAction::Count)]
        verbose: u8,
        #[arg(long, value_delimiter = ',')]
        zone: Vec<String>,
        #[arg(long, num_args = 2)]
        pair: Vec<u8>,
        #[arg(long, default_value = "kept")]
        note: String,
    }

    fn parse(arguments: impl IntoIterator<Item = String>) -> ArgMatches {
        let mut matches =
            parser::<Flags>(clap::Command::new("operator")).no_binary_name(true).get_matches_from(arguments);
        matches.remove_subcommand().unwrap().1
    }

    #[test]
    fn the_pods_get_the_flags_that_the_manifests_were_made_with() {
        for typed in
            ["manifests image", "manifests --image a --fast -vv --zone a,b --zone c --pair 1 2 --note=-x"]
        {
            let made_with = parse(typed.split(' ').map(str::to_owned));
            let in_pod = parse(["run".to_owned()].into_iter().chain(own_flags::<Flags>(&made_with)));
            assert_eq!(
                Flags::from_arg_matches(&in_pod).unwrap(),
                Flags::from_arg_matches(&made_with).unwrap()
            );
        }
    }

    #[test]
    fn each_subcommand_keeps_its_help() {
        let help = parser::<Flags>(clap::Command::new("operator")).render_long_help().to_string();
        assert!(help.contains("Print the CRDs") && !help.contains("This is no help"), "{help}");
    }
}
