//! Plain messages for servers that kubectl may accept and rustls cannot.
//!
//! For these, rustls prints the name of an enum variant or a list of algorithm IDs. Each message here names the cause and
//! the way out.

use std::{io, sync::Arc};

use rustls::{AlertDescription, CertificateError, OtherError};

/// How an algorithm identifier begins in DER, and the algorithm's name.
const UNSUPPORTED_ALGORITHMS: [(&[u8], &str); 4] = [
    (&[0x06, 0x08, 0x2a, 0x86, 0x48, 0xce, 0x3d, 0x04, 0x03, 0x04], "ECDSA and SHA-512"),
    (&[0x06, 0x07, 0x2a, 0x86, 0x48, 0xce, 0x3d, 0x04, 0x01], "ECDSA and SHA-1"),
    (&[0x06, 0x09, 0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 0x01, 0x01, 0x05], "RSA and SHA-1"),
    (&[0x06, 0x09, 0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 0x01, 0x01, 0x04], "RSA and MD5"),
];
const OR_PIN: &str = "or give the server's own certificate as the certificate-authority";
const SUPPORTED_KEYS: &str = "RSA (2048 bits or more), P-256, P-384 or Ed25519";

#[derive(Clone, Copy, Debug, thiserror::Error)]
enum Explanation {
    #[error(
        "the server's certificate is marked as a CA (CA:TRUE), which rustls does not accept from a server; \
         reissue it with CA:FALSE, {OR_PIN}"
    )]
    MarkedAsCa,
    #[error(
        "a certificate in the server's chain is signed with {0}, which is not supported; \
         reissue it with SHA-256 or SHA-384, {OR_PIN}"
    )]
    SignatureAlgorithm(&'static str),
    #[error(
        "a CA in the server's chain has a key of an unsupported kind, such as P-521 without the feature aws-lc-rs; \
         use a CA whose key is {SUPPORTED_KEYS}, {OR_PIN}"
    )]
    IssuerKey,
    #[error(
        "a certificate in the server's chain is not X.509 v3; reissue it as v3, the server's own with a subjectAltName"
    )]
    Version,
    #[error(
        "a certificate in the server's chain has a critical extension that is not supported; reissue it without that"
    )]
    CriticalExtension,
    #[error(
        "the server ended the TLS handshake (HandshakeFailure); it may require a client certificate, and it must offer \
         TLS 1.3, or TLS 1.2 with ECDHE and AES-GCM or ChaCha20, and a key that is {SUPPORTED_KEYS}"
    )]
    NothingInCommon,
}

/// Replaces an error of verifying a chain with a plain one, where there is one.
pub(super) fn explain_certificate_error(error: rustls::Error) -> rustls::Error {
    let rustls::Error::InvalidCertificate(cause) = &error else { return error };
    let explanation = match cause {
        CertificateError::UnsupportedSignatureAlgorithmContext { signature_algorithm_id, .. } => {
            Explanation::SignatureAlgorithm(algorithm_name(signature_algorithm_id))
        }
        CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => Explanation::IssuerKey,
        CertificateError::Other(OtherError(other)) => match other.downcast_ref() {
            Some(webpki::Error::CaUsedAsEndEntity) => Explanation::MarkedAsCa,
            Some(webpki::Error::UnsupportedCertVersion) => Explanation::Version,
            Some(webpki::Error::UnsupportedCriticalExtension) => Explanation::CriticalExtension,
            _ => return error,
        },
        _ => return error,
    };
    // This is the variant that rustls prints with `Display`. It prints `CertificateError::Other` with `Debug`.
    rustls::Error::Other(OtherError(Arc::new(explanation)))
}

/// Takes rustls's words "other error" off an explanation, and explains a server's refusal to shake hands.
pub(in crate::transport) fn explain_handshake_error(error: io::Error) -> io::Error {
    let explanation = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::Other(OtherError(other))) => other.downcast_ref().copied(),
        Some(rustls::Error::AlertReceived(AlertDescription::HandshakeFailure)) => {
            Some(Explanation::NothingInCommon)
        }
        _ => None,
    };
    match explanation {
        Some(explanation) => io::Error::new(error.kind(), explanation),
        None => error,
    }
}

fn algorithm_name(identifier: &[u8]) -> &'static str {
    let known = UNSUPPORTED_ALGORITHMS.iter().find(|(start, _)| identifier.starts_with(start));
    known.map_or("an unknown algorithm", |(_, name)| name)
}
