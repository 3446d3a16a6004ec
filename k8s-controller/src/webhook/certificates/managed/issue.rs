//! Makes a CA and its one certificate, both on ECDSA P-256.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    IsCa, KeyPair, KeyUsagePurpose,
};
use time::OffsetDateTime;

use super::secret::{Damage, Generation};

/// The API server's clock may be behind.
const BACKDATING: Duration = Duration::from_secs(60 * 60);

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Generate(#[from] rcgen::Error),
    #[error(transparent)]
    Unusable(#[from] Damage),
}

pub(super) fn generation(hosts: &[String], lifetime: Duration) -> Result<Generation, Error> {
    let now = OffsetDateTime::now_utc();
    let params = |hosts: &[String], name: String| {
        let mut params = CertificateParams::new(hosts)?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, name);
        (params.not_before, params.not_after) = (now - BACKDATING, now + lifetime);
        Ok::<_, rcgen::Error>(params)
    };

    // CAs that stand in one bundle get different names, by which a verifier finds the right one.
    let mut ca = params(&[], format!("webhook CA {:016x}", fastrand::u64(..)))?;
    ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;

    let mut leaf = params(hosts, "webhook server".to_owned())?;
    leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    leaf.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let leaf = leaf.signed_by(&key, &ca)?;
    Ok(Generation::new([ca.pem(), leaf.pem(), key.serialize_pem()].map(String::into_bytes))?)
}
