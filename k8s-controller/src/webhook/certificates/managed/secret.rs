//! What the Secret holds. Its label and keys are a stored format.

use std::sync::Arc;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube_client::{
    ResourceExt,
    core::ObjectMeta,
    pem::{Pem, PemError},
};
use rustls::sign::CertifiedKey;

use crate::webhook::certificates::inspect;

/// Marks the Secret as one that the server may overwrite.
const LABEL: &str = "kube-runtime/webhook-certificates";
const SERVING: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];
const NEXT: [&str; 3] = ["next-ca.crt", "next-tls.crt", "next-tls.key"];
const FORMER_CA: &str = "former-ca.crt";

/// A CA, and the one certificate that it has signed. The CA's key was thrown away after that.
#[derive(Clone)]
pub(super) struct Generation {
    /// The CA, the certificate and its key, in PEM.
    texts: [Vec<u8>; 3],
    pub(super) key: Arc<CertifiedKey>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Damage {
    #[error(transparent)]
    Pem(#[from] PemError),
    #[error("the certificate is not signed by the CA beside it")]
    WrongCa,
}

impl Generation {
    pub(super) fn new(texts: [Vec<u8>; 3]) -> Result<Self, Damage> {
        let [ca, certificate, key] = [(0, "the CA"), (1, "the certificate"), (2, "the key")]
            .map(|(index, name)| Pem::from_bytes(name, &texts[index]));
        let key = certificate.with_key(&key)?;
        if !inspect::is_signed_by(&key, &ca.certificates()?) {
            return Err(Damage::WrongCa);
        }
        Ok(Self { texts, key })
    }

    fn read(secret: &Secret, keys: [&str; 3]) -> Option<Self> {
        let texts = keys.map(|key| value(secret, key).unwrap_or_default().to_vec());
        if texts.iter().all(Vec::is_empty) {
            return None;
        }
        Self::new(texts)
            .inspect_err(|error| tracing::warn!(%error, "ignoring {keys:?} in the webhooks' Secret"))
            .ok()
    }

    fn ca(&self) -> &[u8] {
        &self.texts[0]
    }
}

#[derive(Clone)]
pub(super) struct Contents {
    pub(super) serving: Generation,
    pub(super) next: Option<Generation>,
    pub(super) former_ca: Option<Vec<u8>>,
}

impl Contents {
    pub(super) fn first(serving: Generation) -> Self {
        Self { serving, next: None, former_ca: None }
    }

    /// `None` if the Secret holds nothing to serve.
    pub(super) fn read(secret: &Secret) -> Option<Self> {
        let former_ca =
            value(secret, FORMER_CA).filter(|pem| Pem::from_bytes(FORMER_CA, pem).certificates().is_ok());
        Some(Self {
            serving: Generation::read(secret, SERVING)?,
            next: Generation::read(secret, NEXT),
            former_ca: former_ca.map(<[u8]>::to_vec),
        })
    }

    /// The CAs that the API server must trust, oldest first. A promotion then leaves the text as it is.
    pub(super) fn bundle(&self) -> Vec<u8> {
        let all =
            [self.former_ca.as_deref(), Some(self.serving.ca()), self.next.as_ref().map(Generation::ca)];
        all.into_iter().flatten().flat_map(|pem| [pem.trim_ascii(), b"\n"]).flatten().copied().collect()
    }

    pub(super) fn staging(&self, next: Generation) -> Self {
        Self { next: Some(next), ..self.clone() }
    }

    pub(super) fn promoted(&self) -> Self {
        let serving = self.next.as_ref().unwrap_or(&self.serving).clone();
        Self { serving, next: None, former_ca: Some(self.serving.ca().to_vec()) }
    }

    pub(super) fn retired(&self) -> Self {
        Self { former_ca: None, ..self.clone() }
    }

    /// Keys that a later version may have added stay.
    pub(super) fn written_into(&self, mut secret: Secret) -> Secret {
        let data = secret.data.get_or_insert_default();
        data.retain(|key, _| key != FORMER_CA && !NEXT.contains(&key.as_str()));
        let serving = SERVING.into_iter().zip(&self.serving.texts);
        let next = self.next.iter().flat_map(|next| NEXT.into_iter().zip(&next.texts));
        let former = self.former_ca.iter().map(|ca| (FORMER_CA, ca));
        data.extend(
            serving.chain(next).chain(former).map(|(key, text)| (key.to_owned(), ByteString(text.clone()))),
        );
        secret
    }
}

pub(super) fn empty(name: &str) -> Secret {
    let labels = Some([(LABEL.to_owned(), "true".to_owned())].into());
    Secret {
        metadata: ObjectMeta { name: Some(name.to_owned()), labels, ..ObjectMeta::default() },
        ..Secret::default()
    }
}

pub(super) fn is_ours(secret: &Secret) -> bool {
    secret.labels().contains_key(LABEL)
}

fn value<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    Some(&secret.data.as_ref()?.get(key)?.0)
}
