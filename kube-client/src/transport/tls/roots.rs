//! The certificates that a server's chain must lead to.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustls::{RootCertStore, pki_types::CertificateDer};

use crate::pem::{PemError, PemSource};

/// Why there are no certificates to trust. It is public as [`RustlsTlsError::Roots`].
#[derive(Debug, thiserror::Error)]
pub(super) enum RootsError {
    #[error("none of the given certificates is valid X.509")]
    InvalidCertificates,
    #[error("none of the certificates in {0} is valid X.509")]
    InvalidFile(String),
    #[error(transparent)]
    Pem(#[from] PemError),
}

#[derive(Debug)]
pub(super) struct Roots {
    pub(super) store: RootCertStore,
    /// The certificates as configured, any of which may be the server's own.
    pub(super) given: Vec<CertificateDer<'static>>,
}

impl Roots {
    pub(super) fn new(given: Vec<CertificateDer<'static>>) -> Result<Arc<Self>, RootsError> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(given.iter().cloned());
        if store.is_empty() {
            return Err(RootsError::InvalidCertificates);
        }
        Ok(Arc::new(Self { store, given }))
    }

    pub(super) fn read(file: &PemSource) -> Result<Arc<Self>, RootsError> {
        let certificates = file.read()?.certificates()?;
        Self::new(certificates).map_err(|_| RootsError::InvalidFile(file.to_string()))
    }

    /// The system's roots, of which all clients share one copy.
    pub(super) fn system() -> Arc<Self> {
        static LOADED: Mutex<Weak<Roots>> = Mutex::new(Weak::new());

        let mut loaded = LOADED.lock();
        loaded.upgrade().unwrap_or_else(|| {
            let found = rustls_native_certs::load_native_certs();
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(found.certs);
            if store.is_empty() {
                tracing::warn!(errors = ?found.errors, "no CA is configured, and the system has no root certificates");
            }
            let roots = Arc::new(Self { store, given: Vec::new() });
            *loaded = Arc::downgrade(&roots);
            roots
        })
    }
}
