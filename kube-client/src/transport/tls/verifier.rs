//! Decides whether to trust a server's certificate.
//!
//! Unless verification is off, a certificate is accepted in two cases only: rustls verifies its whole chain, or it is
//! byte for byte one of the configured roots. In both, its name and dates are checked, and the server must prove that it
//! holds the key.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use rustls::{
    CertificateError, DigitallySignedStruct, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

use super::{
    explain::explain_certificate_error,
    roots::{Roots, RootsError},
};
use crate::{Config, crypto, pem::PemSource};

pub(super) enum Verifier {
    AcceptAny,
    /// Loaded at the first handshake.
    System(OnceLock<Arc<Roots>>),
    Fixed(Arc<Roots>),
    /// Read again at each handshake.
    File {
        file: PemSource,
        last_good: Mutex<Arc<Roots>>,
    },
}

impl Verifier {
    pub(super) fn new(config: &Config) -> Result<Self, RootsError> {
        if config.accept_invalid_certs {
            return Ok(Self::AcceptAny);
        }
        let given = config
            .root_cert
            .as_ref()
            .map(|certificates| Roots::new(certificates.iter().cloned().map(CertificateDer::from).collect()));
        Ok(match (&config.root_cert_file, given) {
            (Some(path), given) => {
                let file = PemSource::file("the CA bundle", path);
                let roots = match (Roots::read(&file), given) {
                    (Err(_), Some(given)) => given?,
                    (read, _) => read?,
                };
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

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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
        if let Some(roots) = self.roots() {
            verify(&roots, end_entity, intermediates, name, now).map_err(explain_certificate_error)?;
        }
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
                &crypto::provider().signature_verification_algorithms,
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
                &crypto::provider().signature_verification_algorithms,
            ),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        crypto::provider().signature_verification_algorithms.supported_schemes()
    }
}

fn verify(
    roots: &Roots,
    end_entity: &CertificateDer<'_>,
    intermediates: &[CertificateDer<'_>],
    name: &ServerName<'_>,
    now: UnixTime,
) -> Result<(), rustls::Error> {
    let parsed = ParsedCertificate::try_from(end_entity)?;
    let is_pinned = roots.given.iter().any(|given| given == end_entity);
    let intermediates = if is_pinned { &[] } else { intermediates };
    let algorithms = crypto::provider().signature_verification_algorithms.all;
    match verify_server_cert_signed_by_trust_anchor(&parsed, &roots.store, intermediates, now, algorithms) {
        Err(rustls::Error::InvalidCertificate(error)) if is_pinned && is_harmless_if_pinned(&error) => {}
        verdict => verdict?,
    }
    verify_server_name(&parsed, name)
}

/// A pinned certificate needs no issuer and no valid signature, and it may be marked as a CA, which rustls reports as
/// `Other`. rustls checks the dates before any of these, so no expired certificate gets through here.
fn is_harmless_if_pinned(error: &CertificateError) -> bool {
    matches!(
        error,
        CertificateError::UnknownIssuer
            | CertificateError::BadSignature
            | CertificateError::UnsupportedSignatureAlgorithmContext { .. }
            | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. }
            | CertificateError::Other(_)
    )
}
