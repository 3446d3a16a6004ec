//! Throwaway certificate authorities, keys and tokens.

use std::{fmt, sync::Arc};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::{Error, Result};

/// A certificate and its ECDSA P-256 private key.
#[derive(Clone)]
#[non_exhaustive]
pub struct CertifiedKey {
    /// The certificate, in PEM.
    pub certificate_pem: String,
    /// The key, in PKCS#8 PEM.
    pub key_pem: String,
}

impl fmt::Debug for CertifiedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CertifiedKey").field("certificate_pem", &self.certificate_pem).finish_non_exhaustive()
    }
}

pub(crate) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub(crate) fn new(name: &str) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name = subject(name, None);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        CertifiedIssuer::self_signed(params, new_key()?).map(Self).map_err(Error::tls)
    }

    pub(crate) fn certified_key(&self) -> CertifiedKey {
        CertifiedKey { certificate_pem: self.0.pem(), key_pem: self.0.key().serialize_pem() }
    }

    pub(crate) fn issue_api_server(&self) -> Result<CertifiedKey> {
        self.issue_server("kube-apiserver", ["kubernetes", "kubernetes.default.svc"].map(String::from))
    }

    /// The settings of a server on loopback that offers these protocols.
    pub(crate) fn server_tls(&self, protocols: &[&str]) -> Result<ServerConfig> {
        let identity = self.issue_api_server()?;
        let certificate =
            CertificateDer::from_pem_slice(identity.certificate_pem.as_bytes()).map_err(Error::tls)?;
        let key = PrivateKeyDer::from_pem_slice(identity.key_pem.as_bytes()).map_err(Error::tls)?;
        let versions = ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
        let config =
            versions.and_then(|config| config.with_no_client_auth().with_single_cert(vec![certificate], key));
        let mut config = config.map_err(Error::tls)?;
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
        Ok(config)
    }

    /// The certificate holds for loopback, and for `hosts`.
    pub(crate) fn issue_server(
        &self,
        name: &str,
        hosts: impl IntoIterator<Item = String>,
    ) -> Result<CertifiedKey> {
        let hosts: Vec<_> = ["127.0.0.1", "localhost"].map(String::from).into_iter().chain(hosts).collect();
        let mut params = CertificateParams::new(hosts).map_err(Error::tls)?;
        params.distinguished_name = subject(name, None);
        self.issue(params, ExtendedKeyUsagePurpose::ServerAuth)
    }

    pub(crate) fn issue_client(&self, user: &str, group: Option<&str>) -> Result<CertifiedKey> {
        let mut params = CertificateParams::default();
        params.distinguished_name = subject(user, group);
        self.issue(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn issue(&self, mut params: CertificateParams, purpose: ExtendedKeyUsagePurpose) -> Result<CertifiedKey> {
        params.extended_key_usages = vec![purpose];
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.0).map_err(Error::tls)?;
        Ok(CertifiedKey { certificate_pem: certificate.pem(), key_pem: key.serialize_pem() })
    }
}

fn subject(name: &str, organization: Option<&str>) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::CommonName, name);
    if let Some(organization) = organization {
        subject.push(DnType::OrganizationName, organization);
    }
    subject
}

// ring is deprecated for lacking post-quantum key exchange, but it builds without CMake.
#[allow(deprecated)]
pub(crate) fn crypto() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(crate) fn new_key() -> Result<KeyPair> {
    KeyPair::generate().map_err(Error::tls)
}

/// A bearer token that other users of the machine cannot guess.
pub(crate) fn new_token() -> Result<String> {
    let mut bytes = [0; 24];
    let random = crypto().secure_random;
    random.fill(&mut bytes).map_err(|failed| Error::tls(rustls::Error::from(failed)))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}
