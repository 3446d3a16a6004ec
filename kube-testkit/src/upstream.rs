//! A bare connection to an API server. Unlike `kube_client::Client` it has no retries, deadlines or
//! credentials of its own, which would hide from a test what the server really did.

use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use kube_client::core::error_chain::ErrorChain;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};

use crate::{Error, Result, access::Endpoint, pki};

/// So large that streams which nobody reads cannot stall the others.
const CONNECTION_WINDOW: u32 = 1 << 30;

pub(crate) type Upstream<B> = Client<HttpsConnector<HttpConnector>, B>;

/// Trusts `ca_pem`, or the system's roots if it is empty.
pub(crate) fn tls(ca_pem: &str) -> Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(pki::crypto())
        .with_safe_default_protocol_versions()
        .map_err(Error::tls)?;
    if ca_pem.is_empty() {
        return Ok(builder.with_native_roots().map_err(Error::tls)?.with_no_client_auth());
    }
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(ca_pem.as_bytes()) {
        roots.add(certificate.map_err(Error::tls)?).map_err(Error::tls)?;
    }
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

pub(crate) fn connect<B: http_body::Body<Data: Send> + Send>(tls: ClientConfig) -> Upstream<B> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let https = HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http2();
    Client::builder(TokioExecutor::new())
        .http2_only(true)
        .http2_initial_connection_window_size(CONNECTION_WINDOW)
        .build(https.wrap_connector(tcp))
}

/// Why a [`probe`] failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ProbeError {
    #[error(transparent)]
    InvalidRequest(#[from] http::Error),
    // A wait keeps only the message of its last failure, and hyper's message alone names no cause.
    #[error("{}", ErrorChain(.0))]
    NoAnswer(hyper_util::client::legacy::Error),
    #[error("{path} answered {status}")]
    Status { path: String, status: http::StatusCode },
}

/// Succeeds if a GET of `path` is answered with 200.
pub(crate) async fn probe(
    upstream: &Upstream<String>,
    endpoint: &Endpoint,
    token: &str,
    path: &str,
) -> Result<(), ProbeError> {
    let request = http::Request::get(format!("{}{path}", endpoint.url))
        .header(http::header::AUTHORIZATION, format!("Bearer {token}"))
        .body(String::new())?;
    let status = upstream.request(request).await.map_err(ProbeError::NoAnswer)?.status();
    if status.is_success() { Ok(()) } else { Err(ProbeError::Status { path: path.into(), status }) }
}
