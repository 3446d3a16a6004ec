//! Certificates and keys, inline or in files. Errors name the field and never quote the content.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    crypto::ring::sign::any_supported_type,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use secrecy::{ExposeSecret, SecretString};

use crate::text;

/// The DER of 1.3.132.0.35, which names the one curve that Go signs with and *ring* does not.
const P521_OID: &[u8] = &[0x06, 0x05, 0x2b, 0x81, 0x04, 0x00, 0x23];

/// Where the PEM text of one field is.
pub(crate) enum PemSource {
    File { field: &'static str, path: PathBuf },
    Base64 { field: &'static str, data: SecretString },
}

impl PemSource {
    pub(crate) fn file(field: &'static str, path: impl AsRef<Path>) -> Self {
        Self::File { field, path: path.as_ref().into() }
    }

    /// Whichever is set of `field` and its `-data` twin.
    pub(crate) fn choose(
        field: &'static str,
        path: Option<&str>,
        data: Option<&str>,
    ) -> Result<Option<Self>, String> {
        match (path, data) {
            (Some(_), Some(_)) => Err(format!("{field} and {field}-data are both set; keep one")),
            (Some(path), None) => Ok(Some(Self::file(field, path))),
            (None, data) => Ok(data.map(|data| Self::Base64 { field, data: data.into() })),
        }
    }

    pub(crate) fn is_file(&self) -> bool {
        matches!(self, Self::File { .. })
    }

    pub(crate) fn read(&self) -> Result<Pem, String> {
        let text = match self {
            Self::File { path, .. } => text::read(path),
            Self::Base64 { data, .. } => text::decode(
                &text::decode_base64(data.expose_secret())
                    .ok_or_else(|| format!("{self} is not valid base64"))?,
            ),
        };
        let text = text.map_err(|error| format!("cannot read PEM text from {self}: {error}"))?;
        Ok(Pem::new(self.to_string(), text.into()))
    }
}

impl PartialEq for PemSource {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File { path: a, .. }, Self::File { path: b, .. }) => a == b,
            (Self::Base64 { data: a, .. }, Self::Base64 { data: b, .. }) => {
                a.expose_secret() == b.expose_secret()
            }
            _ => false,
        }
    }
}

impl fmt::Display for PemSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { field, path } => write!(f, "{field} {}", PathName(path)),
            Self::Base64 { field, .. } => write!(f, "{field}-data"),
        }
    }
}

/// Displays a path, unless it looks like a key or a token that was pasted into the field for its file.
pub(crate) struct PathName<'a>(pub(crate) &'a Path);

impl fmt::Display for PathName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.0.to_string_lossy();
        // How PEM, base64 of PEM and a JSON Web Token begin.
        if ["-----BEGIN", "LS0tLS1CRUdJT", "eyJhbGci"].iter().any(|start| path.contains(start)) {
            return f.write_str("(which holds data where a path belongs)");
        }
        f.write_str(&path)
    }
}

/// PEM text, and what to call it in errors.
pub(crate) struct Pem {
    name: String,
    text: SecretString,
}

impl Pem {
    pub(crate) fn new(name: impl Into<String>, text: SecretString) -> Self {
        Self { name: name.into(), text }
    }

    pub(crate) fn into_bytes(self) -> Vec<u8> {
        self.text.expose_secret().into()
    }

    /// The certificates, of which there must be one at least.
    pub(crate) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        match CertificateDer::pem_slice_iter(self.text.expose_secret().as_bytes())
            .collect::<Result<Vec<_>, _>>()
        {
            Ok(certificates) if certificates.is_empty() => {
                Err(format!("{} holds no PEM certificate", self.name))
            }
            Ok(certificates) => Ok(certificates),
            Err(_) => Err(format!("{} holds damaged PEM", self.name)),
        }
    }

    /// Pairs this certificate chain with its key. The certificate is not parsed: that would refuse X.509 v1, and it
    /// is for the server to judge.
    pub(crate) fn with_key(&self, key: &Pem) -> Result<Arc<CertifiedKey>, String> {
        let chain = self.certificates()?;
        let der = PrivateKeyDer::from_pem_slice(key.text.expose_secret().as_bytes())
            .map_err(|_| format!("{} holds no unencrypted PEM private key", key.name))?;
        let signer = any_supported_type(&der).map_err(|_| {
            let problem = match memchr::memmem::find(der.secret_der(), P521_OID) {
                Some(_) => "is on the curve P-521, which is not supported",
                None => "is damaged or of an unsupported kind",
            };
            format!("{} {problem}; use an RSA (2048 to 4096 bits), P-256, P-384 or Ed25519 key", key.name)
        })?;
        if let (Some(leaf), Some(public)) = (chain.first(), signer.public_key())
            && memchr::memmem::find(leaf, &public).is_none()
        {
            return Err(format!("{} is not the key of {}", key.name, self.name));
        }
        Ok(Arc::new(CertifiedKey::new(chain, signer)))
    }
}
