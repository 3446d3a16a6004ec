//! What each subcommand does.

use std::{
    io::{self, Write},
    process::ExitCode,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Namespace;
use kube_client::{Api, Client};
use tower::BoxError;

use super::{
    arguments::{Command, Image, Place, Pod, Serving},
    election,
};
use crate::{
    Manager,
    manifests::{self, Manifests, RELEASE_NAMESPACE},
    plan::{Progress, forbid_writes},
};

const PROGRESS_EVERY: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("give the operator's namespace with --namespace")]
struct NoNamespace;

#[derive(Debug, thiserror::Error)]
#[error("there is no object to plan, and the namespace {0} does not exist")]
struct NoSuchNamespace(String);

/// `build` takes a client and the operator's namespace.
pub(super) struct Program<B> {
    pub(super) build: B,
    /// As they were typed.
    pub(super) own_flags: Vec<String>,
    pub(super) default_namespace: Option<String>,
    pub(super) version: String,
}

impl<B: AsyncFnOnce(Client, String) -> Result<Manager, BoxError>> Program<B> {
    pub(super) async fn execute(self, command: Command) -> Result<ExitCode, BoxError> {
        match command {
            Command::Run { place, serving } => {
                let (client, namespace) = self.connect(place).await?;
                self.replica(client, namespace, &serving).await?.run().await?;
            }
            Command::Dev { place, listen } => {
                let (client, namespace) = self.connect(place).await?;
                let serving =
                    Serving { listen, webhook_listen: None, pod: Pod { explain: true, ..Pod::default() } };
                self.replica(client, namespace, &serving).await?.without_coordination().run().await?;
            }
            Command::Crd => {
                let namespace = self.default_namespace.clone().unwrap_or("default".into());
                let serving = Serving { webhook_listen: None, ..Serving::in_pod(Pod::default()) };
                let manager = self.replica(Client::offline(&namespace), namespace, &serving).await?;
                print(&manifests::yaml(manager.all_crds().iter())?)?;
            }
            Command::Manifests { place, image: Image { by_position, image }, pod } => {
                let (namespace, image) =
                    (self.named_namespace(place)?, image.or(by_position).unwrap_or_default());
                print(&self.manifests(&namespace, &image, pod).await?.to_yaml()?)?;
            }
            Command::Chart { folder, image, chart_version, pod } => {
                let version = chart_version.unwrap_or_else(|| self.version.clone());
                self.manifests(RELEASE_NAMESPACE, &image, pod).await?.write_chart(&folder, &version)?;
            }
            Command::Plan { place, json } => return self.plan(place, json).await,
            Command::Uninstall { place, image, pod } => {
                let namespace = self.named_namespace(place)?;
                let manifests = self.manifests(&namespace, image.as_deref().unwrap_or("unused"), pod).await?;
                manifests.uninstall(&Client::try_default().await?).await?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn named_namespace(&self, place: Place) -> Result<String, NoNamespace> {
        place.namespace.or_else(|| self.default_namespace.clone()).ok_or(NoNamespace)
    }

    async fn connect(&self, place: Place) -> kube_client::Result<(Client, String)> {
        let client = Client::try_default().await?;
        let namespace = self.named_namespace(place).unwrap_or_else(|_| client.default_namespace().to_owned());
        Ok((client, namespace))
    }

    /// The program's manager, with all that a replica has besides.
    async fn replica(
        self,
        client: Client,
        namespace: String,
        serving: &Serving,
    ) -> Result<Manager, BoxError> {
        let mut manager = (self.build)(client.clone(), namespace.clone()).await?;
        if !manager.is_coordinated() {
            let election = election(client, &namespace, manager.name());
            manager = manager.leader_election(election);
        }
        #[cfg(feature = "webhook")]
        match (manager.take_webhooks(), serving.webhook_listen, &serving.pod.webhook_url) {
            (Some(server), Some(address), None) => manager = manager.webhooks(server.listen(address)),
            (Some(server), Some(address), Some(url)) => {
                manager = manager.webhooks(server.listen(address).url(url)?)
            }
            (_, _, Some(_)) => {
                tracing::warn!("--webhook-url has no effect without webhooks and --webhook-listen")
            }
            (_, _, None) => {}
        }
        Ok(manager.serve(serving.listen).explain(serving.pod.explain))
    }

    /// The pods get the very options that the manifests were made from.
    async fn manifests(self, namespace: &str, image: &str, pod: Pod) -> Result<Manifests, BoxError> {
        let serving = Serving::in_pod(pod);
        let start = vec!["run".to_owned(), format!("--namespace={namespace}")];
        let arguments = [start, serving.arguments(), self.own_flags.clone()].concat();
        // Kubernetes would expand `$(NAME)` in an argument.
        let arguments = arguments.iter().map(|argument| argument.replace('$', "$$"));
        let manager = self.replica(Client::offline(namespace), namespace.to_owned(), &serving).await?;
        Ok(manager.manifests(namespace, image, arguments)?)
    }

    async fn plan(self, place: Place, as_json: bool) -> Result<ExitCode, BoxError> {
        // Already now, since building the manager runs the program's code.
        forbid_writes();
        let (client, namespace) = self.connect(place).await?;
        let mut last_shown = Instant::now();
        let show_progress = |controller: &str, Progress { begun, objects, .. }| {
            if last_shown.elapsed() >= PROGRESS_EVERY {
                last_shown = Instant::now();
                eprintln!("planning {controller}: {begun} of {objects} objects");
            }
        };
        let manager = (self.build)(client.clone(), namespace.clone()).await?;
        let plan = manager.plan_with_progress(show_progress).await?;
        // With a mistyped namespace, all would seem well.
        if plan.exit_code() == 0 && plan.controllers.iter().all(|it| it.idle == 0 && it.objects.is_empty()) {
            if let Ok(None) = Api::<Namespace>::all(client).get_metadata_opt(&namespace).await {
                return Err(NoSuchNamespace(namespace).into());
            }
            tracing::warn!("there is no object to plan, with {namespace} as the operator's namespace");
        }
        print(&if as_json { serde_json::to_string_pretty(&plan)? + "\n" } else { plan.to_string() })?;
        Ok(plan.exit_code().into())
    }
}

/// `print!` would panic if the reader of a pipe has gone.
fn print(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes())
}
