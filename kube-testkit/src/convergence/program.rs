//! An operator that is a program of its own. It reaches the check's client through a server on loopback.

use std::{
    convert::Infallible,
    fs::File,
    io::{BufRead, BufReader},
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use http::{Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use kube_client::{Client, client::Body};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::interceptor::status_response;
use crate::{
    access::Endpoint,
    error::BoxError,
    pki::{self, Authority},
    process::{Folder, Process},
};

const OUTPUT: &str = "output.log";
const POLL: Duration = Duration::from_millis(50);

/// What the command line of a [program](super::Check::program) may need to know.
#[derive(Debug)]
pub struct Launch {
    kubeconfig: PathBuf,
    namespace: String,
}

impl Launch {
    /// The file that `KUBECONFIG` names too.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The run's namespace, which is the kubeconfig's default.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }
}

pub(super) type MakeCommand = Arc<dyn Fn(&Launch) -> Command + Send + Sync>;

/// One life of the program. It ends with an error when the program exits, and dropping it kills the program.
pub(super) async fn live(make_command: MakeCommand, client: Client) -> Result<(), BoxError> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let authority = Authority::new("test-check-ca")?;
    let endpoint = Endpoint {
        url: format!("https://{}", listener.local_addr()?),
        ca_pem: authority.certified_key().certificate_pem,
    };
    // The client is an administrator's, and other users of the machine can reach the port.
    let token = pki::new_token()?;

    let folder = Folder::create()?;
    let namespace = client.default_namespace().to_owned();
    let kubeconfig = folder.write("kubeconfig", &endpoint.kubeconfig_in(&token, &namespace))?;
    let launch = Launch { kubeconfig, namespace };
    let mut command = make_command(&launch);
    // Where the test itself runs in a pod, a program would otherwise prefer that pod's cluster.
    command.env("KUBECONFIG", &launch.kubeconfig).env_remove("KUBERNETES_SERVICE_HOST");
    let output = File::open(folder.write(OUTPUT, "")?)?;
    let process = folder.spawn_command(command, OUTPUT)?;

    let tls = TlsAcceptor::from(Arc::new(authority.server_tls(&["h2", "http/1.1"])?));
    let front = Arc::new(Front { tls, authorization: format!("Bearer {token}"), client });
    let Err(ended) = tokio::select! {
        ended = front.accept(listener) => ended,
        ended = follow(&process, output) => ended,
    };
    Err(ended)
}

/// Logs the program's output until it exits.
async fn follow(process: &Process, output: File) -> Result<Infallible, BoxError> {
    let mut output = BufReader::new(output);
    loop {
        tokio::time::sleep(POLL).await;
        let is_running = process.check_running();
        for line in (&mut output).split(b'\n') {
            tracing::info!("{}", String::from_utf8_lossy(&line?));
        }
        is_running?;
    }
}

/// The API server that the program sees.
struct Front {
    tls: TlsAcceptor,
    authorization: String,
    client: Client,
}

impl Front {
    /// The connections are tasks of the life's runtime, and end with it.
    async fn accept(self: Arc<Self>, listener: TcpListener) -> Result<Infallible, BoxError> {
        loop {
            let (socket, _) = listener.accept().await?;
            tokio::spawn(self.clone().serve(socket));
        }
    }

    async fn serve(self: Arc<Self>, socket: TcpStream) -> Result<(), BoxError> {
        socket.set_nodelay(true)?;
        let stream = TokioIo::new(self.tls.accept(socket).await?);
        let service = service_fn(|request| self.clone().forward(request));
        auto::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
    }

    /// On an error, hyper resets the stream or closes the connection.
    async fn forward(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, BoxError> {
        let (mut head, body) = request.into_parts();
        if head.headers.remove(header::AUTHORIZATION).is_none_or(|given| given != self.authorization) {
            return Ok(status_response(StatusCode::UNAUTHORIZED));
        }
        let version = std::mem::take(&mut head.version);
        head.uri = head.uri.path_and_query().map_or("/", |path| path.as_str()).parse()?;
        head.headers.remove(header::HOST);
        let body = Body::from(body.collect().await?.to_bytes());

        let mut response = self.client.send(Request::from_parts(head, body)).await?;
        *response.version_mut() = version;
        Ok(response)
    }
}
