//! How the API server reaches the webhooks, and the names that follow from it.

use http::{Uri, uri::Authority};
use rustls::pki_types::ServerName;
use serde_json::{Value, json};

use crate::{manifests::is_dns_label, webhook::Error};

#[derive(Debug)]
pub(in crate::webhook) struct Address {
    pub(in crate::webhook) namespace: String,
    pub(in crate::webhook) name: String,
    /// If set, it takes the place of the Service.
    pub(super) url: Option<Authority>,
}

impl Address {
    pub(super) fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.to_owned(), name: name.to_owned(), url: None }
    }

    pub(super) fn set_url(&mut self, url: &str) -> Result<(), Error> {
        let is_origin =
            |uri: &Uri| uri.scheme_str() == Some("https") && uri.path() == "/" && uri.query().is_none();
        let is_host_and_port = |authority: &Authority| {
            let port = authority.port_u16().map(|port| format!(":{port}")).unwrap_or_default();
            authority.as_str() == format!("{}{port}", authority.host())
                && ServerName::try_from(host(authority)).is_ok()
        };
        let authority = url.parse().ok().filter(is_origin).and_then(|uri| uri.authority().cloned());
        // What stands before an `@` may be a password.
        let shown = url
            .rsplit('@')
            .next()
            .filter(|rest| *rest != url)
            .map_or(url.to_owned(), |rest| format!("…@{rest}"));
        let invalid = || Error::invalid("the webhooks' URL", shown, "https://HOST or https://HOST:PORT");
        self.url = Some(authority.filter(is_host_and_port).ok_or_else(invalid)?);
        Ok(())
    }

    pub(super) fn validate(&self) -> Result<(), Error> {
        if !is_dns_label(&self.namespace) {
            let expected = "up to 63 lower-case letters, digits and inner hyphens";
            return Err(Error::invalid("the webhook server's namespace", &self.namespace, expected));
        }
        if !is_dns_label(&self.name) || self.name.starts_with(|first: char| first.is_ascii_digit()) {
            let expected = "up to 63 lower-case letters, digits and inner hyphens, starting with a letter";
            return Err(Error::invalid("the webhook server's name", &self.name, expected));
        }
        Ok(())
    }

    pub(in crate::webhook) fn secret_name(&self) -> String {
        format!("{}-webhook", self.name)
    }

    /// The names that the certificate must be valid for.
    ///
    /// That of the Service is always among them, so replicas with and without a URL can agree on one certificate.
    pub(in crate::webhook) fn hosts(&self) -> Vec<String> {
        let of_url = self.url.as_ref().map(|authority| host(authority).to_owned());
        [format!("{}.{}.svc", self.name, self.namespace)].into_iter().chain(of_url).collect()
    }

    /// The `clientConfig` for the webhook of this name, without a CA.
    pub(super) fn client_config(&self, webhook: &str) -> Value {
        match &self.url {
            Some(authority) => json!({ "url": format!("https://{authority}/{webhook}") }),
            None => {
                json!({ "service": { "namespace": self.namespace, "name": self.name, "path": format!("/{webhook}") } })
            }
        }
    }

    /// Whether a `clientConfig` leads to one of the [`hosts`](Self::hosts).
    pub(in crate::webhook) fn is_called_by(&self, client_config: &Value) -> bool {
        let service = &client_config["service"];
        let url = client_config["url"].as_str().and_then(|url| url.parse::<Uri>().ok());
        match url.as_ref().and_then(Uri::authority) {
            Some(authority) => self.hosts().iter().any(|own| own.eq_ignore_ascii_case(host(authority))),
            None => service["namespace"] == self.namespace && service["name"] == self.name,
        }
    }
}

/// An IPv6 address has brackets in a URL, and none in a certificate.
fn host(authority: &Authority) -> &str {
    authority.host().trim_matches(['[', ']'])
}
