//! Where the server's certificate comes from.

mod files;
mod inspect;
mod managed;
mod serving;

use std::{
    convert::Infallible,
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use kube_client::Client;

pub use self::serving::{NotReady, Readiness};
use self::{managed::Keeper, serving::CertificateStatus};
use super::{
    Error,
    server::{Address, Target},
    service::Metrics,
};
use crate::permissions::Need;

const DAY: u64 = 24 * 60 * 60;
const DEFAULT_LIFETIME: Duration = Duration::from_secs(365 * DAY);
const SHORTEST_LIFETIME: Duration = Duration::from_secs(5);
const LONGEST_LIFETIME: Duration = Duration::from_secs(3650 * DAY);

/// The source of a [`Server`](super::Server)'s certificate.
///
#[doc = include_str!("rotation.md")]
pub struct Certificates(Source);

enum Source {
    Files(PathBuf),
    Managed { client: Client, lifetime: Duration },
}

impl Certificates {
    /// The server makes its own CA and certificate, valid for a year, and replaces both after two thirds of that.
    ///
    /// Replicas share them through a Secret, and write the CA into the webhook configurations and the converted CRDs. A
    /// new CA is published before its certificate is used. To rotate at once, delete the Secret while a replica runs.
    pub fn managed(client: Client) -> Self {
        Self::managed_for(client, DEFAULT_LIFETIME)
    }

    /// [`managed`](Self::managed) with another lifetime, from 5 s to 10 years.
    pub fn managed_for(client: Client, lifetime: Duration) -> Self {
        Self(Source::Managed { client, lifetime })
    }

    /// Reads `tls.crt` and `tls.key` from a folder, as cert-manager mounts them, and again whenever they change. Whoever
    /// issues them must publish their CA.
    pub fn files(folder: impl Into<PathBuf>) -> Self {
        Self(Source::Files(folder.into()))
    }

    pub(super) fn validate(&self) -> Result<(), Error> {
        match self.0 {
            Source::Managed { lifetime, .. }
                if !(SHORTEST_LIFETIME..=LONGEST_LIFETIME).contains(&lifetime) =>
            {
                Err(Error::invalid("the certificates' lifetime", lifetime, "5 s to 10 years"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn folder(&self) -> Option<&Path> {
        match &self.0 {
            Source::Files(folder) => Some(folder),
            Source::Managed { .. } => None,
        }
    }

    pub(super) fn client(&self) -> Option<&Client> {
        match &self.0 {
            Source::Files(_) => None,
            Source::Managed { client, .. } => Some(client),
        }
    }

    pub(super) fn needs(&self, address: &Address, targets: &[Target]) -> Vec<Need> {
        match &self.0 {
            Source::Files(_) => Vec::new(),
            Source::Managed { client, .. } => managed::needs(client, address, targets),
        }
    }

    /// Keeps the server supplied with a certificate.
    pub(super) async fn maintain(
        self,
        address: &Address,
        targets: Vec<Target>,
        readiness: &Readiness,
        metrics: &Metrics,
    ) -> Infallible {
        let status = CertificateStatus { readiness, metrics };
        match self.0 {
            Source::Files(folder) => files::follow(folder, status).await,
            Source::Managed { client, lifetime } => {
                // The program's runtime drives the connections that the client has, and may be busy.
                Keeper::new(client.with_own_connections(), address, targets, lifetime, status).run().await
            }
        }
    }
}

impl fmt::Debug for Certificates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Source::Files(folder) => f.debug_tuple("Files").field(folder).finish(),
            Source::Managed { lifetime, .. } => {
                f.debug_struct("Managed").field("lifetime", lifetime).finish()
            }
        }
    }
}
