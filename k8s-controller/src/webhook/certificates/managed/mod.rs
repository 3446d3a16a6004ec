//! The server's own certificates: one Secret that all replicas share, and its CAs in every object that calls them.
//!
//! No replica leads. Each runs the same rounds, and each write names the resourceVersion that it was decided on, so one
//! replica wins. A round reads from the server. Watches only say when to start one.

mod issue;
mod rotation;
mod secret;
mod targets;

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use kube_client::{
    Api, Client,
    core::{ApiResource, DynamicObject, Status},
};
use kube_runtime::watcher;
use rustls::pki_types::UnixTime;
use tokio::time::{Instant, sleep, timeout};

use self::{
    rotation::{Facts, Rotation, Step},
    secret::Contents,
    targets::Snapshot,
};
use super::{CertificateStatus, inspect};
use crate::{
    permissions::Need,
    webhook::server::{Address, Target},
};

const RETRY: Duration = Duration::from_secs(2);
/// The least time between rounds. It merges bursts of changes, and slows a fight with another writer of the CAs.
const PAUSE: Duration = Duration::from_millis(100);

/// How long a new replica leaves a missing Secret to the running ones, which alone can replace it without a gap.
const DEFERENCE: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("cannot {action} {object}")]
    Request { action: &'static str, object: String, source: Box<kube_client::Error> },
    #[error(
        "the Secret {0} was not made by a webhook server; delete it, or mount it and use `Certificates::files`"
    )]
    ForeignSecret(String),
    #[error("cannot make a certificate")]
    Issue(#[from] issue::Error),
    #[error("{0}; apply the operator's manifests")]
    NotRegistered(String),
}

impl Problem {
    fn of_request(action: &'static str, kind: &str, name: &str) -> impl FnOnce(kube_client::Error) -> Self {
        move |source| Self::Request { action, object: format!("the {kind} {name}"), source: Box::new(source) }
    }

    /// Whether another replica has written first.
    fn is_lost_race(&self) -> bool {
        matches!(self, Self::Request { source, .. } if source.status().is_some_and(Status::is_lost_race))
    }
}

pub(super) fn needs(client: &Client, address: &Address, targets: &[Target]) -> Vec<Need> {
    let on_secrets = |verbs| Need::new(Some(client), Some(&address.namespace), ("", "secrets"), verbs);
    let on_target = |Target { kind, name }: &Target| {
        Need::new(Some(client), None, (&kind.group, &kind.plural), &["get", "list", "watch", "patch"])
            .named(name)
    };
    let own_secret = on_secrets(&["get", "list", "watch", "update"]).named(&address.secret_name());
    [on_secrets(&["create"]), own_secret].into_iter().chain(targets.iter().map(on_target)).collect()
}

/// One replica's part.
pub(super) struct Keeper<'a> {
    client: Client,
    secrets: Api<Secret>,
    address: &'a Address,
    targets: Vec<Target>,
    lifetime: Duration,
    rotation: Rotation,
    /// The last intact state of the Secret.
    remembered: Option<Arc<Contents>>,
    started: Instant,
    status: CertificateStatus<'a>,
}

/// How a round ended.
struct Round {
    /// When the next one is due, unless something changes before.
    wait: Duration,
    /// Something that no write of ours can mend.
    remark: Option<Problem>,
}

impl<'a> Keeper<'a> {
    pub(super) fn new(
        client: Client,
        address: &'a Address,
        targets: Vec<Target>,
        lifetime: Duration,
        status: CertificateStatus<'a>,
    ) -> Self {
        let secrets = Api::namespaced(client.clone(), &address.namespace);
        Self {
            client,
            secrets,
            address,
            targets,
            lifetime,
            rotation: Rotation::new(lifetime),
            remembered: None,
            started: Instant::now(),
            status,
        }
    }

    pub(super) async fn run(mut self) -> Infallible {
        let mut changes = self.changes();
        loop {
            let wait = match self.round().await {
                Ok(Round { wait, remark }) => {
                    self.status.report(remark.as_ref().map(|remark| remark as _));
                    wait
                }
                Err(problem) if problem.is_lost_race() => Duration::ZERO,
                Err(problem) => {
                    self.status.report(Some(&problem));
                    RETRY
                }
            };
            // Either way, it is time to look again.
            let _ = timeout(wait, changes.next()).await;
            sleep(PAUSE).await;
            while let Some(Some(())) = changes.next().now_or_never() {}
        }
    }

    /// An item for each change of the Secret or a target. A watch that fails yields errors, which turns it into polling.
    fn changes(&self) -> impl Stream<Item = ()> + Unpin + use<> {
        let secret = Api::namespaced_with(
            self.client.clone(),
            &self.address.namespace,
            &ApiResource::erase::<Secret>(&()),
        );
        let targets =
            self.targets.iter().map(|it| (Api::all_with(self.client.clone(), &it.kind), it.name.clone()));
        let watch = |(api, name): (Api<DynamicObject>, String)| {
            watcher(api.metadata(), watcher::Config::default().fields(&format!("metadata.name={name}")))
                .map(drop)
                .boxed()
        };
        stream::select_all(targets.chain([(secret, self.address.secret_name())]).map(watch))
    }

    async fn round(&mut self) -> Result<Round, Problem> {
        // The targets are read before the Secret. Whatever CAs another replica has put in them are then no newer than the
        // Secret that this one sees, so it never takes a new CA out again.
        let snapshot = Snapshot::read(&self.client, &self.targets, self.address).await;
        let name = self.address.secret_name();
        let stored =
            self.secrets.get_opt(&name).await.map_err(Problem::of_request("read", "Secret", &name))?;
        if stored.as_ref().is_some_and(|stored| !secret::is_ours(stored)) {
            return Err(Problem::ForeignSecret(name));
        }
        let Some(contents) = stored.as_ref().and_then(Contents::read).map(Arc::new) else {
            let wait = DEFERENCE.saturating_sub(self.started.elapsed());
            if self.remembered.is_none()
                && !wait.is_zero()
                && snapshot.is_ok_and(|targets| targets.have_a_ca())
            {
                return Ok(Round { wait, remark: None });
            }
            return self.write(self.replacement()?, stored).await;
        };
        self.status.serve(&contents.serving.key);
        self.remembered = Some(Arc::clone(&contents));

        let snapshot = snapshot?;
        let had_all_cas = snapshot.publish(&contents.bundle()).await?;
        let has_right_names = inspect::is_valid_for(&contents.serving.key, &self.address.hosts());
        if has_right_names {
            self.status.mark_usable();
        }
        // A replica that needs fewer names may have staged the next certificate.
        let hosts = self.address.hosts();
        if has_right_names
            && contents.next.as_ref().is_some_and(|next| !inspect::is_valid_for(&next.key, &hosts))
        {
            return self.write(contents.staging(self.issue()?), stored).await;
        }
        let left =
            inspect::expiry(&contents.serving.key).unwrap_or(0).saturating_sub(UnixTime::now().as_secs());
        let facts = Facts {
            version: stored
                .as_ref()
                .and_then(|stored| stored.metadata.resource_version.clone())
                .unwrap_or_default(),
            useful_life: if has_right_names { Duration::from_secs(left) } else { Duration::ZERO },
            has_next: contents.next.is_some(),
            has_former: contents.former_ca.is_some(),
            had_all_cas,
        };
        let changed = match self.rotation.decide(facts, Instant::now()) {
            Step::Wait(wait) => {
                return Ok(Round { wait, remark: snapshot.unregistered().map(Problem::NotRegistered) });
            }
            Step::Stage => contents.staging(self.issue()?),
            Step::Promote => contents.promoted(),
            Step::Retire => contents.retired(),
        };
        self.write(changed, stored).await
    }

    /// What to store in place of a Secret that is missing or damaged.
    fn replacement(&self) -> Result<Contents, Problem> {
        Ok(match self.remembered.as_deref() {
            None => Contents::first(self.issue()?),
            // Some replica may have begun to serve that next certificate.
            Some(remembered @ Contents { next: Some(_), .. }) => remembered.clone(),
            // The API server trusts only what is served now, so a new certificate comes by an ordinary rotation.
            Some(remembered) => remembered.staging(self.issue()?),
        })
    }

    fn issue(&self) -> Result<secret::Generation, issue::Error> {
        issue::generation(&self.address.hosts(), self.lifetime)
    }

    async fn write(&self, contents: Contents, stored: Option<Secret>) -> Result<Round, Problem> {
        let (name, params) = (self.address.secret_name(), Default::default());
        let written = match stored {
            Some(stored) => self.secrets.replace(&name, &params, &contents.written_into(stored)).await,
            None => self.secrets.create(&params, &contents.written_into(secret::empty(&name))).await,
        };
        written.map_err(Problem::of_request("write", "Secret", &name))?;
        let (has_next, has_former) = (contents.next.is_some(), contents.former_ca.is_some());
        tracing::info!(secret = name, has_next, has_former, "stored the webhooks' certificates");
        Ok(Round { wait: Duration::ZERO, remark: None })
    }
}
