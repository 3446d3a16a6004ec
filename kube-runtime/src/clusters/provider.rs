use std::collections::BTreeMap;

use futures::{Stream, stream};
use kube_client::Client;

use super::{Cause, ManualProvider};

/// Says which clusters exist.
///
/// ```
/// use futures::{Stream, stream};
/// use kube_client::Client;
/// use kube_runtime::clusters::{Announcement, Member, Provider};
///
/// struct Regions(Vec<(String, Client)>);
///
/// impl Provider for Regions {
///     fn announcements(self) -> impl Stream<Item = Announcement> + Send + 'static {
///         let members = self.0.into_iter().map(|(name, client)| Member::new(name, client));
///         stream::iter(members.map(Announcement::Cluster).chain([Announcement::Synced]))
///     }
/// }
/// ```
pub trait Provider {
    /// The inventory, then its changes.
    ///
    /// The stream is dropped with the last set that uses it. If it ends first, its clusters stay engaged.
    fn announcements(self) -> impl Stream<Item = Announcement> + Send + 'static;

    #[doc(hidden)]
    fn shortcut(&self) -> Option<Shortcut> {
        None
    }

    /// Whether it leaves some clusters to other replicas.
    #[doc(hidden)]
    fn is_share(&self) -> bool {
        false
    }
}

/// The built-in providers that take effect synchronously, with no stream in between.
#[derive(Debug)]
pub enum Shortcut {
    Fixed(Client),
    Manual(ManualProvider),
}

/// One cluster, which takes the provider's name, is never probed and is never disengaged.
impl Provider for Client {
    fn announcements(self) -> impl Stream<Item = Announcement> + Send + 'static {
        stream::iter([Announcement::Cluster(Member::new("default", self)), Announcement::Synced])
    }

    fn shortcut(&self) -> Option<Shortcut> {
        Some(Shortcut::Fixed(self.clone()))
    }
}

/// What a [`Provider`] has to say. Names are the provider's own, without its prefix.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Announcement {
    /// A cluster exists.
    ///
    /// A new name is engaged at once. A known name with a clone of its current client only changes labels.
    /// With any other client it is a rotation: the old connection stays until the new one passes a probe.
    Cluster(Member),
    /// A cluster exists, but no connection can be made from its description.
    ///
    /// It keeps the connection that it has. If it has none, it is unreachable.
    ///
    /// A name that ends in `/` stands for a part of the inventory that cannot be read. Until it is removed, unknown
    /// names that begin with it are unreachable, and not gone.
    Invalid {
        /// The cluster's name.
        name: String,
        /// Its labels, which filters still see.
        labels: BTreeMap<String, String>,
        /// What is wrong, and where to mend it.
        cause: Cause,
    },
    /// The cluster of this name no longer exists.
    Removed(String),
    /// The cluster of this name exists, but another replica has it. Only `Sharding::share_of` says this.
    #[doc(hidden)]
    Elsewhere { name: String, labels: BTreeMap<String, String> },
    /// Every existing cluster has been announced. This also ends a [`Failing`](Self::Failing) spell.
    Synced,
    /// The inventory cannot be read just now. Known clusters stay engaged.
    Failing(Cause),
}

/// A cluster as its provider describes it.
#[derive(Clone, Debug)]
pub struct Member {
    pub(crate) name: String,
    pub(crate) labels: BTreeMap<String, String>,
    pub(super) client: Client,
    pub(super) namespace: Option<String>,
}

impl Member {
    /// A whole cluster with no labels.
    pub fn new(name: impl Into<String>, client: Client) -> Self {
        Self { name: name.into(), labels: BTreeMap::new(), client, namespace: None }
    }

    /// Adds a label.
    #[must_use]
    pub fn label(self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels([(key.into(), value.into())])
    }

    /// Adds labels.
    #[must_use]
    pub fn labels(mut self, labels: impl IntoIterator<Item = (String, String)>) -> Self {
        self.labels.extend(labels);
        self
    }

    /// Presents one namespace as the cluster. Informers then watch namespaced kinds only there.
    #[must_use]
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }
}
