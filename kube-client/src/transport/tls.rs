//! Whom to trust as the server.

use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

use crate::{
    Config,
    auth::Credentials,
    pem::{PemError, PemSource},
};

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far smaller and quicker to build")]
static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| rustls::crypto::ring::default_provider().into());

/// Why TLS cannot be set up from a [`Config`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TlsError {
    /// The certificates to trust cannot be read, or none of them is valid.
    #[error("no usable certificate authority: {0}")]
    Roots(String),

    /// The server's name is neither a DNS name nor an IP address.
    #[error("{0:?} is not a valid TLS server name")]
    ServerName(String),
}

impl TlsError {
    pub(crate) fn duplicate(&self) -> Self {
        match self {
            Self::Roots(reason) => Self::Roots(reason.clone()),
            Self::ServerName(name) => Self::ServerName(name.clone()),
        }
    }
}

/// The TLS settings for a cluster, with no application protocols yet.
pub(crate) fn client_config(
    config: &Config,
    credentials: Option<Arc<Credentials>>,
) -> Result<ClientConfig, TlsError> {
    let verifier = Verifier::new(config).map_err(|error| TlsError::Roots(error.to_string()))?;
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut tls = match credentials {
        Some(credentials) => builder.with_client_cert_resolver(credentials),
        None => builder.with_no_client_auth(),
    };
    // A resumed session would outlive a rotated certificate or CA, and the cache is large beside the rest.
    tls.resumption = Resumption::disabled();
    Ok(tls)
}

pub(crate) fn server_name(name: &str) -> Result<ServerName<'static>, TlsError> {
    name.to_owned().try_into().map_err(|_| TlsError::ServerName(name.to_owned()))
}

/// Why there are no certificates to trust. It is public as [`TlsError::Roots`].
#[derive(Debug, thiserror::Error)]
enum RootsError {
    #[error("none of the given certificates is valid X.509")]
    InvalidCertificates,
    #[error("none of the certificates in {0} is valid X.509")]
    InvalidFile(String),
    #[error(transparent)]
    Pem(#[from] PemError),
}

#[derive(Debug)]
struct Roots {
    store: RootCertStore,
    /// The certificates as configured, any of which may be the server's own.
    given: Vec<CertificateDer<'static>>,
}

impl Roots {
    fn new(given: Vec<CertificateDer<'static>>) -> Result<Arc<Self>, RootsError> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(given.iter().cloned());
        if store.is_empty() {
            return Err(RootsError::InvalidCertificates);
        }
        Ok(Arc::new(Self { store, given }))
    }

    fn read(file: &PemSource) -> Result<Arc<Self>, RootsError> {
        let certificates = file.read()?.certificates()?;
        Self::new(certificates).map_err(|_| RootsError::InvalidFile(file.to_string()))
    }

    /// The system's roots, of which all clients share one copy.
    fn system() -> Arc<Self> {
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

enum Verifier {
    AcceptAny,
    /// Loaded at the first handshake.
    System(std::sync::OnceLock<Arc<Roots>>),
    Fixed(Arc<Roots>),
    File {
        file: PemSource,
        last_good: Mutex<Arc<Roots>>,
    },
}

impl Verifier {
    fn new(config: &Config) -> Result<Self, RootsError> {
        if config.accept_invalid_certs {
            return Ok(Self::AcceptAny);
        }
        let given = config.root_cert.clone().map(|all| Roots::new(all.into_iter().map(Into::into).collect()));
        Ok(match (&config.root_cert_file, given) {
            (Some(path), given) => {
                let file = PemSource::file("the CA bundle", path);
                let roots = Roots::read(&file).or_else(|why| given.unwrap_or(Err(why)))?;
                Self::File { file, last_good: Mutex::new(roots) }
            }
            (None, Some(roots)) => Self::Fixed(roots?),
            (None, None) => Self::System(Default::default()),
        })
    }

    fn roots(&self) -> Option<Arc<Roots>> {
        match self {
            Self::AcceptAny => None,
            Self::System(roots) => Some(roots.get_or_init(Roots::system).clone()),
            Self::Fixed(roots) => Some(roots.clone()),
            Self::File { file, last_good } => {
                match Roots::read(file) {
                    Ok(roots) => *last_good.lock() = roots,
                    Err(why) => tracing::warn!("{why}; keeping the previous certificates"),
                }
                Some(last_good.lock().clone())
            }
        }
    }
}

impl std::fmt::Debug for Verifier {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Verifier").finish_non_exhaustive()
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(roots) = self.roots() else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(end_entity)?;
        // A certificate that is itself trusted needs no issuer, and may be marked as a CA. Those two complaints
        // come only after its dates have passed the check.
        let is_trusted = roots.given.iter().any(|given| given == end_entity);
        let intermediates = if is_trusted { &[] } else { intermediates };
        let algorithms = PROVIDER.signature_verification_algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &roots.store, intermediates, now, algorithms)
        {
            Err(rustls::Error::InvalidCertificate(
                CertificateError::UnknownIssuer | CertificateError::BadSignature | CertificateError::Other(_),
            )) if is_trusted => {}
            verdict => verdict?,
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self {
            Self::AcceptAny => Ok(HandshakeSignatureValid::assertion()),
            _ => verify_tls12_signature(
                message,
                certificate,
                signature,
                &PROVIDER.signature_verification_algorithms,
            ),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self {
            Self::AcceptAny => Ok(HandshakeSignatureValid::assertion()),
            _ => verify_tls13_signature(
                message,
                certificate,
                signature,
                &PROVIDER.signature_verification_algorithms,
            ),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
