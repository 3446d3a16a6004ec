//! A handle to one cluster, for as long as one connection to it is in use.
//!
//! A cluster is disengaged before its client is revoked, so whoever sees a revoked request can tell why.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use kube_client::{
    Client,
    client::{Body, Revoker, writes::ServerId},
};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// Identifies one engagement. Never reused within a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ClusterId(u64);

impl ClusterId {
    pub(crate) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// Is the same for all clients of one connection, whatever their limits or views. Never reused within a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ConnectionId(ClusterId);

impl Default for ConnectionId {
    fn default() -> Self {
        Self(ClusterId::next())
    }
}

/// A cheap handle to one engagement of a cluster.
///
/// The engagement ends when the provider drops the cluster or replaces its connection. From then on the
/// handle, and every client taken from it, holds no connection and fails its requests. A rotated or
/// returning cluster is a new `Cluster` of the same name.
#[derive(Clone)]
pub struct Cluster {
    engagement: Arc<Engagement>,
    labels: Arc<BTreeMap<String, String>>,
}

struct Engagement {
    id: ClusterId,
    name: Box<str>,
    provider_len: usize,
    namespace: Option<String>,
    link: Link,
    connection_id: Option<ConnectionId>,
    ended: CancellationToken,
}

enum Link {
    /// The program's own client, given as a provider.
    Fixed(Client),
    /// The cluster of an `Api` or of a stream, which is in no set and has no name of its own.
    Standalone(Option<Client>),
    Revocable {
        /// What reconcilers get.
        view: Client,
        /// The provider's client, until the cluster is disengaged.
        original: Mutex<Option<(Client, Revoker)>>,
    },
    /// The provider knows the cluster but has no usable connection to it.
    Missing,
}

impl Link {
    fn client(&self) -> Option<&Client> {
        match self {
            Self::Fixed(client) | Self::Revocable { view: client, .. } => Some(client),
            Self::Standalone(client) => client.as_ref(),
            Self::Missing => None,
        }
    }
}

impl Cluster {
    fn new(id: ClusterId, provider: &str, name: Option<&str>, namespace: Option<String>, link: Link) -> Self {
        let name = name.map_or_else(|| provider.into(), |name| format!("{provider}/{name}").into());
        let ended = CancellationToken::new();
        if matches!(link, Link::Missing) {
            ended.cancel();
        }
        let connection_id = link.client().map(|client| *client.shared_state::<ConnectionId>());
        let provider_len = provider.len();
        let engagement = Engagement { id, name, provider_len, namespace, link, connection_id, ended };
        Self { engagement: Arc::new(engagement), labels: Arc::default() }
    }

    pub(crate) fn engage(provider: &str, name: &str, client: Client, namespace: Option<String>) -> Self {
        let (mut view, revoker) = client.revocable();
        if let Some(namespace) = &namespace {
            view = view.with_default_namespace(namespace);
        }
        let link = Link::Revocable { view, original: Mutex::new(Some((client, revoker))) };
        Self::new(ClusterId::next(), provider, Some(name), namespace, link)
    }

    pub(crate) fn unconnected(provider: &str, name: &str) -> Self {
        Self::new(ClusterId::next(), provider, Some(name), None, Link::Missing)
    }

    pub(crate) fn fixed(provider: &str, client: Client) -> Self {
        Self::new(ClusterId::next(), provider, None, None, Link::Fixed(client))
    }

    /// The cluster of a controller that was given an `Api` or a stream instead of a set of clusters.
    pub(crate) fn standalone(client: Option<Client>) -> Self {
        Self::new(ClusterId::next(), "default", None, None, Link::Standalone(client))
    }

    pub(crate) fn with_labels(&self, labels: Arc<BTreeMap<String, String>>) -> Self {
        Self { engagement: self.engagement.clone(), labels }
    }

    /// Does nothing to a fixed cluster, whose client belongs to the program.
    pub(crate) fn disengage(&self) {
        if let Link::Revocable { original, .. } = &self.engagement.link {
            // Whoever sees a revoked request must already find the cluster disengaged.
            self.engagement.ended.cancel();
            let released = original.lock().take();
            drop(released);
        }
    }

    /// `provider/name`, or the provider's name alone when the provider is one `Client`.
    pub fn name(&self) -> &str {
        &self.engagement.name
    }

    /// The name given to [`Clusters::new`](crate::Clusters::new).
    pub fn provider(&self) -> &str {
        &self.engagement.name[..self.engagement.provider_len]
    }

    /// The provider's own name for it, which is empty for the one cluster of a `Client`, an `Api` or a stream.
    pub(crate) fn unqualified_name(&self) -> &str {
        self.engagement.name.get(self.engagement.provider_len + 1..).unwrap_or_default()
    }

    /// The labels as they were when this handle was taken from its set.
    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.labels
    }

    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    /// A client whose requests and open watches fail once the cluster is disengaged.
    pub fn client(&self) -> Client {
        match self.engagement.link.client() {
            Some(client) => client.clone(),
            None if self.is_standalone() => {
                failing_client("this controller was built from a stream, so its cluster has no client".into())
            }
            None => failing_client(format!("cluster {} has no valid connection", self.name())),
        }
    }

    /// The namespace that this cluster stands for, if it is one namespace of a real cluster.
    /// It is then the default namespace of [`client`](Self::client) too.
    pub fn namespace(&self) -> Option<&str> {
        self.engagement.namespace.as_deref()
    }

    /// False once the engagement has ended, and for a cluster that never had a valid connection.
    pub fn is_engaged(&self) -> bool {
        !self.engagement.ended.is_cancelled()
    }

    /// Completes when [`is_engaged`](Self::is_engaged) is false.
    pub async fn disengaged(&self) {
        self.engagement.ended.cancelled().await;
    }

    pub(crate) fn id(&self) -> ClusterId {
        self.engagement.id
    }

    pub(crate) fn connection_id(&self) -> Option<ConnectionId> {
        self.engagement.connection_id
    }

    pub(crate) fn server_id(&self) -> Option<ServerId> {
        self.engagement.link.client().map(Client::server_id)
    }

    /// The provider's own client, while engaged.
    pub(crate) fn connection(&self) -> Option<Client> {
        match &self.engagement.link {
            Link::Fixed(client) => Some(client.clone()),
            Link::Standalone(client) => client.clone(),
            Link::Revocable { original, .. } => original.lock().as_ref().map(|(client, _)| client.clone()),
            Link::Missing => None,
        }
    }

    pub(crate) fn had_connection(&self) -> bool {
        !matches!(self.engagement.link, Link::Missing)
    }

    /// Whether it stands for the unknown clusters whose names begin with its own.
    pub(crate) fn is_stand_in(&self) -> bool {
        !self.had_connection() && self.name().ends_with('/')
    }

    pub(crate) fn is_fixed(&self) -> bool {
        matches!(self.engagement.link, Link::Fixed(_) | Link::Standalone(_))
    }

    pub(crate) fn is_standalone(&self) -> bool {
        matches!(self.engagement.link, Link::Standalone(_))
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster")
            .field("name", &self.name())
            .field("labels", &self.labels)
            .field("engaged", &self.is_engaged())
            .finish_non_exhaustive()
    }
}

fn failing_client(message: String) -> Client {
    let refuse = move |_: http::Request<Body>| {
        let error = std::io::Error::new(std::io::ErrorKind::NotConnected, message.clone());
        std::future::ready(Err::<http::Response<Body>, _>(error))
    };
    Client::new(tower::service_fn(refuse), "default")
}
