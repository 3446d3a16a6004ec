//! The certificate that handshakes use now, and whether the API server can be expected to accept it.

use std::{error::Error as StdError, fmt, io, sync::Arc};

use kube_client::core::error_chain::ErrorChain;
use parking_lot::Mutex;
use rustls::{
    ServerConfig,
    pki_types::UnixTime,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;

use super::inspect;
use crate::webhook::{admission::SharedCache, service::Metrics};

/// Why a webhook server should get no requests.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NotReady {
    /// It has no certificate that the API server would accept. The text says why.
    #[error("{0}")]
    Certificate(String),
    /// An informer that a hook [reads](crate::webhook::Hook::reads) has not synced. The text says why.
    #[error("{0}")]
    Cache(String),
    /// It is draining, or has stopped.
    #[error("shutting down")]
    ShuttingDown,
}

/// A cloneable view of whether a [`Server`](crate::webhook::Server) can answer.
#[derive(Clone)]
pub struct Readiness {
    serving: Arc<Serving>,
    /// Those that have not been seen synced. One that falls behind later, as when a cluster joins, does not count.
    awaited_caches: Arc<Mutex<Vec<SharedCache>>>,
}

impl fmt::Debug for Readiness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Readiness").field(&self.check()).finish()
    }
}

#[derive(Debug, Default)]
struct Serving(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    key: Option<Arc<CertifiedKey>>,
    /// In seconds since 1970, if the certificate can be parsed.
    expiry: Option<u64>,
    /// It stays set: a certificate that works goes on working while its source is unreadable.
    has_been_usable: bool,
    problem: Option<String>,
    is_shutting_down: bool,
}

impl Readiness {
    pub(in crate::webhook) fn new(caches: Vec<SharedCache>) -> Self {
        Self { serving: Arc::default(), awaited_caches: Arc::new(caches.into()) }
    }

    /// Whether the server has a certificate that is published and has not expired, and its hooks' caches have synced.
    ///
    /// # Errors
    ///
    /// If not, or if it is shutting down.
    pub fn check(&self) -> Result<(), NotReady> {
        self.check_serving()?;
        let mut awaited = self.awaited_caches.lock();
        awaited.retain(|cache| cache.obstacle().is_some());
        awaited.iter().find_map(|cache| cache.obstacle()).map_or(Ok(()), |why| Err(NotReady::Cache(why)))
    }

    fn check_serving(&self) -> Result<(), NotReady> {
        let state = self.serving.0.lock();
        if state.is_shutting_down {
            return Err(NotReady::ShuttingDown);
        }
        let fault = if !state.has_been_usable {
            "there is no usable certificate yet"
        } else if state.expiry.is_some_and(|expiry| expiry < UnixTime::now().as_secs()) {
            "the certificate has expired"
        } else {
            return Ok(());
        };
        let cause = state.problem.as_ref().map(|problem| format!(": {problem}")).unwrap_or_default();
        Err(NotReady::Certificate(format!("{fault}{cause}")))
    }

    pub(in crate::webhook) fn shut_down(&self) {
        self.serving.0.lock().is_shutting_down = true;
    }

    pub(in crate::webhook) fn acceptor(&self) -> io::Result<TlsAcceptor> {
        let versions = ServerConfig::builder_with_provider(kube_client::crypto::provider())
            .with_safe_default_protocol_versions();
        let mut config = versions
            .map_err(io::Error::other)?
            .with_no_client_auth()
            .with_cert_resolver(self.serving.clone());
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        // A resumed session would show the caller the certificate of its first handshake.
        config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        Ok(Arc::new(config).into())
    }
}

impl ResolvesServerCert for Serving {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.lock().key.clone()
    }
}

/// Where a source of certificates reports.
#[derive(Clone, Copy)]
pub(super) struct CertificateStatus<'a> {
    pub(super) readiness: &'a Readiness,
    pub(super) metrics: &'a Metrics,
}

impl CertificateStatus<'_> {
    /// New connections get this certificate. Open ones are not touched.
    pub(super) fn serve(self, key: &Arc<CertifiedKey>) {
        let mut state = self.readiness.serving.0.lock();
        if state.key.as_ref().is_some_and(|served| served.cert == key.cert) {
            return;
        }
        state.key = Some(Arc::clone(key));
        state.expiry = inspect::expiry(key);
        let expires =
            state.expiry.and_then(|at| k8s_openapi::jiff::Timestamp::from_second(at.try_into().ok()?).ok());
        tracing::info!(expires = expires.map(tracing::field::display), "serving a new certificate");
    }

    pub(super) fn mark_usable(self) {
        self.readiness.serving.0.lock().has_been_usable = true;
    }

    /// Notes how an attempt to load or renew the certificate ended. A problem is logged once.
    pub(super) fn report(self, problem: Option<&(dyn StdError + 'static)>) {
        let problem = problem.map(|problem| ErrorChain(problem).to_string());
        let mut state = self.readiness.serving.0.lock();
        if problem.is_some() && problem != state.problem {
            tracing::warn!(error = problem, "trouble with the webhooks' certificate");
        }
        self.metrics.certificate_checked(state.expiry, problem.is_none());
        state.problem = problem;
    }
}
