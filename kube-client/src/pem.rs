//! Certificates and keys, inline or in files. Errors name the field and never quote the content.
//!
//! The public items are shared with the webhook server of `k8s-controller`, and are no part of the API.

use std::{
    fmt, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    pki_types::{
        CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer,
        pem::{self, PemObject},
    },
    sign::{CertifiedKey, SigningKey},
};
use secrecy::{ExposeSecret, SecretString};

use crate::{crypto, text};

/// The DER of 1.3.132.0.35, which names the one curve that Go signs with and *ring* does not.
const P521_OID: &[u8] = &[0x06, 0x05, 0x2b, 0x81, 0x04, 0x00, 0x23];

/// How a block begins. It counts only at the start of a line.
const BEGIN: &str = "-----BEGIN ";
const SUPPORTED_KEYS: &str = "use an RSA (2048 to 4096 bits), P-256, P-384 or Ed25519 key";

/// Why a certificate or a key is unusable. Each text in it is the name of a field or a file.
#[derive(Debug, thiserror::Error)]
pub enum PemError {
    #[error("{0} and {0}-data are both set; keep one")]
    FileAndData(&'static str),
    #[error("{0} is not valid base64")]
    InvalidBase64(String),
    #[error("cannot read PEM text from {0}: {1}")]
    Unreadable(String, io::Error),
    #[error("{0} holds no PEM certificate")]
    NoCertificate(String),
    #[error("{0} holds damaged PEM")]
    Damaged(String),
    #[error("{0} holds no unencrypted PEM private key")]
    NoKey(String),
    #[error(
        "{0} is on the curve P-521, which is not supported without the feature aws-lc-rs; {SUPPORTED_KEYS}"
    )]
    KeyOnP521(String),
    #[error(
        "{0} is damaged or of an unsupported kind; {SUPPORTED_KEYS}. An EC key must include its public key"
    )]
    UnusableKey(String),
    #[error("{key} is not the key of {certificate}")]
    KeyMismatch { key: String, certificate: String },
}

/// Where the PEM text of one field is.
pub(crate) enum PemSource {
    File { field: &'static str, path: PathBuf },
    Base64 { field: &'static str, data: SecretString },
}

impl PemSource {
    pub(crate) fn file(field: &'static str, path: impl AsRef<Path>) -> Self {
        Self::File { field, path: path.as_ref().into() }
    }

    /// Whichever is set: the path in `field`, or the content in `field-data`.
    pub(crate) fn choose(
        field: &'static str,
        path: Option<&str>,
        data: Option<&str>,
    ) -> Result<Option<Self>, PemError> {
        match (path, data) {
            (Some(_), Some(_)) => Err(PemError::FileAndData(field)),
            (Some(path), None) => Ok(Some(Self::file(field, path))),
            (None, data) => Ok(data.map(|data| Self::Base64 { field, data: data.into() })),
        }
    }

    pub(crate) fn is_file(&self) -> bool {
        matches!(self, Self::File { .. })
    }

    pub(crate) fn read(&self) -> Result<Pem, PemError> {
        let name = self.to_string();
        let bytes = match self {
            Self::File { path, .. } => {
                text::read_bytes(path).map_err(|error| PemError::Unreadable(name.clone(), error))?
            }
            Self::Base64 { data, .. } => text::decode_base64(data.expose_secret())
                .ok_or_else(|| PemError::InvalidBase64(name.clone()))?,
        };
        Ok(Pem::from_bytes(name, &bytes))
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
pub struct Pem {
    name: String,
    text: SecretString,
}

impl Pem {
    pub(crate) fn new(name: impl Into<String>, text: SecretString) -> Self {
        Self { name: name.into(), text }
    }

    pub fn from_bytes(name: impl Into<String>, bytes: &[u8]) -> Self {
        // The blocks are ASCII. Comments between them, such as a CA's name in Latin-1, may be anything.
        let (text, _encoding, _is_malformed) = encoding_rs::UTF_8.decode(bytes);
        Self::new(name, text.into_owned().into())
    }

    pub fn from_file(field: &'static str, path: &Path) -> Result<Self, PemError> {
        PemSource::file(field, path).read()
    }

    pub(crate) fn into_bytes(self) -> Vec<u8> {
        self.text.expose_secret().into()
    }

    /// The certificates, of which there must be one at least. As in kubectl, damaged blocks are skipped.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, PemError> {
        let mut certificates = Vec::new();
        let mut damaged_blocks = 0;
        for block in self.blocks() {
            match CertificateDer::from_pem_slice(block.as_bytes()) {
                Ok(certificate) => certificates.push(certificate),
                Err(pem::Error::NoItemsFound) => {}
                Err(_) => damaged_blocks += 1,
            }
        }
        if certificates.is_empty() {
            let name = self.name.clone();
            return Err(if damaged_blocks > 0 {
                PemError::Damaged(name)
            } else {
                PemError::NoCertificate(name)
            });
        }
        if damaged_blocks > 0 {
            tracing::warn!(damaged_blocks, "skipping damaged PEM in {}", self.name);
        }
        Ok(certificates)
    }

    /// Pairs this certificate chain with its key. The certificate is not parsed: that would refuse X.509 v1, and it
    /// is for the server to judge.
    pub fn with_key(&self, key: &Pem) -> Result<Arc<CertifiedKey>, PemError> {
        let chain = self.certificates()?;
        let signer = key.signing_key()?;
        // A certificate holds its public key verbatim, so a search for those bytes needs no parser.
        if let (Some(leaf), Some(public_key)) = (chain.first(), signer.public_key())
            && memchr::memmem::find(leaf, &public_key).is_none()
        {
            return Err(PemError::KeyMismatch { key: key.name.clone(), certificate: self.name.clone() });
        }
        Ok(Arc::new(CertifiedKey::new(chain, signer)))
    }

    /// The first private key. As in kubectl, its content decides among PKCS#1, PKCS#8 and SEC1, whatever its label.
    fn signing_key(&self) -> Result<Arc<dyn SigningKey>, PemError> {
        let der =
            self.blocks().find_map(private_key_der).ok_or_else(|| PemError::NoKey(self.name.clone()))?;
        let der = der.secret_pkcs8_der();
        let signer = PrivateKeyDer::try_from(der)
            .ok()
            .and_then(|key| crypto::provider().key_provider.load_private_key(key.clone_key()).ok());
        signer.ok_or_else(|| match memchr::memmem::find(der, P521_OID) {
            Some(_) => PemError::KeyOnP521(self.name.clone()),
            None => PemError::UnusableKey(self.name.clone()),
        })
    }

    /// The text from each `BEGIN` line up to the next. Parsed apart, a block without an end cannot spoil the next one.
    fn blocks(&self) -> impl Iterator<Item = &str> {
        let text = self.text.expose_secret();
        let starts_line = |&offset: &usize| offset == 0 || text[..offset].ends_with(['\n', '\r']);
        let mut starts = text.match_indices(BEGIN).map(|(offset, _)| offset).filter(starts_line).peekable();
        std::iter::from_fn(move || {
            let start = starts.next()?;
            let end = starts.peek().copied().unwrap_or(text.len());
            Some(&text[start..end])
        })
    }
}

/// The bytes of an unencrypted private key. They may be in any encoding, despite the type that holds them.
fn private_key_der(block: &str) -> Option<PrivatePkcs8KeyDer<'static>> {
    let (label, _) = block.strip_prefix(BEGIN)?.split_once("-----")?;
    if !label.ends_with("PRIVATE KEY") || label == "ENCRYPTED PRIVATE KEY" {
        return None;
    }
    // rustls knows three labels for keys, and kubectl takes any, such as `ECDSA PRIVATE KEY`.
    let relabelled = SecretString::from(block.replace(label, "PRIVATE KEY"));
    PrivatePkcs8KeyDer::from_pem_slice(relabelled.expose_secret().as_bytes()).ok()
}
