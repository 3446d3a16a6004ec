//! A TLS server for what kube-apiserver cannot be made to do.

use std::sync::Arc;

use kube_client::Config;
use rcgen::{CertificateParams, KeyPair};
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::{Outcome, cluster_entry, config};

pub(super) type Socket = TlsStream<TcpStream>;

pub(super) struct TlsServer {
    pub(super) url: String,
    /// The server's own, self-signed certificate.
    pub(super) certificate_pem: String,
    _task: JoinSet<()>,
}

impl TlsServer {
    /// Serves each connection, which it numbers from 0, with `serve`. It offers HTTP/2.
    pub(super) async fn start<F>(
        certificate: CertificateParams,
        serve: impl Fn(usize, Socket) -> F + Send + 'static,
    ) -> Outcome<Self>
    where
        F: Future<Output = Outcome> + Send + 'static,
    {
        let key = KeyPair::generate()?;
        let certificate = certificate.self_signed(&key)?;
        #[allow(deprecated, reason = "the client's own provider")]
        let mut tls = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![certificate.der().clone()],
                PrivateKeyDer::try_from(key.serialize_der())?,
            )?;
        tls.alpn_protocols = vec![b"h2".to_vec()];
        let acceptor = TlsAcceptor::from(Arc::new(tls));

        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("https://{}", listener.local_addr()?);
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                if let Ok(socket) = acceptor.accept(socket).await {
                    connections.spawn(serve(connections.len(), socket));
                }
            }
        });
        Ok(Self { url, certificate_pem: certificate.pem(), _task: task })
    }

    pub(super) fn config(&self) -> Outcome<Config> {
        config(cluster_entry(&self.url, &self.certificate_pem), json!({}))
    }
}

pub(super) fn for_loopback() -> CertificateParams {
    CertificateParams::new(["127.0.0.1".into()]).expect("a valid name")
}

/// Answers every request with 200.
pub(super) async fn answer_all(_: usize, socket: Socket) -> Outcome {
    let mut connection = h2::server::handshake(socket).await?;
    while let Some(request) = connection.accept().await {
        request?.1.send_response(http::Response::new(()), true)?;
    }
    Ok(())
}
