//! What a certificate is good for.

use std::time::Duration;

use kube_client::crypto;
use rustls::{
    pki_types::{CertificateDer, ServerName, TrustAnchor, UnixTime},
    sign::CertifiedKey,
};
use webpki::{EndEntityCert, KeyUsage};
use x509_cert::{Certificate, der::Decode};

fn leaf(key: &CertifiedKey) -> Option<EndEntityCert<'_>> {
    EndEntityCert::try_from(key.cert.first()?).ok()
}

fn verify(leaf: &EndEntityCert<'_>, anchors: &[TrustAnchor<'_>], seconds: u64) -> Result<(), webpki::Error> {
    let (algorithms, time) =
        (crypto::provider().signature_verification_algorithms.all, Duration::from_secs(seconds));
    let time = UnixTime::since_unix_epoch(time);
    leaf.verify_for_usage(algorithms, anchors, &[], time, KeyUsage::server_auth(), None, None).map(drop)
}

/// The last second of validity, since 1970.
pub(super) fn expiry(key: &CertifiedKey) -> Option<u64> {
    let leaf = Certificate::from_der(key.cert.first()?).ok()?;
    Some(leaf.tbs_certificate().validity().not_after.to_unix_duration().as_secs())
}

/// It is judged at the certificate's own last second, so the answer does not depend on a clock.
pub(super) fn is_signed_by(key: &CertifiedKey, authorities: &[CertificateDer<'_>]) -> bool {
    let anchors: Vec<_> = authorities.iter().flat_map(webpki::anchor_from_trusted_cert).collect();
    leaf(key).zip(expiry(key)).is_some_and(|(leaf, expiry)| verify(&leaf, &anchors, expiry).is_ok())
}

pub(super) fn is_valid_for(key: &CertifiedKey, hosts: &[String]) -> bool {
    let Some(leaf) = leaf(key) else { return false };
    let mut names = hosts.iter().map(|host| ServerName::try_from(host.as_str()));
    names.all(|name| name.is_ok_and(|name| leaf.verify_is_valid_for_subject_name(&name).is_ok()))
}
