use std::{
    fmt,
    hash::{BuildHasher, Hash, RandomState},
    sync::Arc,
};

use kube_client::{Client, Config, config::Kubeconfig};

use crate::clusters::Cause;

type Configure = dyn Fn(&mut Config) + Send + Sync;

/// Makes clients from kubeconfigs, and tells when one need not be made again.
#[derive(Clone, Default)]
pub(super) struct Connector {
    pub(super) configure: Option<Arc<Configure>>,
    hasher: RandomState,
}

/// The last client that was made for a cluster.
pub(super) struct Connection {
    /// A keyed hash of what it was made from, so that no second copy of the credentials is kept.
    fingerprint: u64,
    client: Client,
}

impl Connector {
    /// The client in `last` if `description` is unchanged, or else a new one for the current context of `load()`.
    pub(super) fn connect(
        &self,
        last: &mut Option<Connection>,
        description: impl Hash,
        load: impl FnOnce() -> Result<Kubeconfig, Cause>,
    ) -> Result<Client, Cause> {
        let fingerprint = self.hasher.hash_one(description);
        if let Some(last) = last.as_ref().filter(|last| last.fingerprint == fingerprint) {
            return Ok(last.client.clone());
        }
        let mut config = Config::try_from(load()?).map_err(Cause::new)?;
        if let Some(configure) = &self.configure {
            configure(&mut config);
        }
        let client = Client::try_from(config).map_err(Cause::new)?;
        Ok(last.insert(Connection { fingerprint, client }).client.clone())
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connector").finish_non_exhaustive()
    }
}
