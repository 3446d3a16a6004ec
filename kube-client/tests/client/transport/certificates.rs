//! Client certificates for given keys, written out in DER by hand because no library makes X.509 v1 any more.

use base64::{Engine, prelude::BASE64_STANDARD};
use kube_testkit::CertifiedKey;
use rustls::{
    RootCertStore, SignatureScheme,
    crypto::ring::sign::any_supported_type,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::Outcome;

const ECDSA_WITH_SHA384: &[u8] = &[0x30, 0x0a, 0x06, 0x08, 0x2a, 0x86, 0x48, 0xce, 0x3d, 0x04, 0x03, 0x03];
const COMMON_NAME: &[u8] = &[0x06, 0x03, 0x55, 0x04, 0x03];

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let length = match content.len().to_be_bytes() {
        [.., 0, low] if low < 0x80 => vec![low],
        [.., 0, low] => vec![0x81, low],
        [.., high, low] => vec![0x82, high, low],
    };
    [vec![tag], length, content].concat()
}

/// A PEM certificate of `version` 1 or 3 for the holder of `key_pem`, valid from 2020 to 2049.
pub(super) fn issue(authority: &CertifiedKey, version: u8, user: &str, key_pem: &str) -> Outcome<String> {
    let load = |pem: &str| Outcome::Ok(any_supported_type(&PrivateKeyDer::from_pem_slice(pem.as_bytes())?)?);
    let mut issuer = RootCertStore::empty();
    issuer.add(CertificateDer::from_pem_slice(authority.certificate_pem.as_bytes())?)?;

    let version = if version == 1 { Vec::new() } else { der(0xa0, &[&[0x02, 0x01, version - 1]]) };
    let serial = [0x02, 0x01, 0x01];
    let validity = der(0x30, &[&der(0x17, &[b"200101000000Z"]), &der(0x17, &[b"491231000000Z"])]);
    let subject = der(0x30, &[&der(0x31, &[&der(0x30, &[COMMON_NAME, &der(0x0c, &[user.as_bytes()])])])]);
    let public_key = load(key_pem)?.public_key().ok_or("no public key")?.to_vec();
    let issuer = der(0x30, &[&issuer.roots[0].subject]);
    let signed =
        der(0x30, &[&version, &serial, ECDSA_WITH_SHA384, &issuer, &validity, &subject, &public_key]);

    let signer = load(&authority.key_pem)?.choose_scheme(&[SignatureScheme::ECDSA_NISTP384_SHA384]);
    let signature = signer.ok_or("the CA has no P-384 key")?.sign(&signed)?;
    let certificate = der(0x30, &[&signed, ECDSA_WITH_SHA384, &der(0x03, &[&[0], &signature])]);
    let lines: Vec<_> = certificate.chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk)).collect();
    Ok(format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n")))
}
