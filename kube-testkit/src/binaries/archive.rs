//! Programs from the Kubernetes project's envtest archives.

use std::{
    env::consts::{ARCH, OS},
    fs::{self, File},
    io::{self, Seek, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::Duration,
};

use http::{Response, Uri, header::LOCATION};
use http_body::Body;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{
    client::{
        legacy::{
            Client,
            connect::{Connect, HttpConnector, proxy::Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::TokioExecutor,
};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sha2::{Digest, Sha512};
use tokio::time::timeout;

use super::{announce, cache::Entry};
use crate::{error::BoxError, upstream};

const RELEASE: &str = "https://github.com/kubernetes-sigs/controller-tools/releases/download/envtest-v1.34.1";
const MAX_REDIRECTS: usize = 5;
const MAX_BYTES: u64 = 1 << 30;
/// How long the server may send nothing.
const SILENCE: Duration = Duration::from_secs(60);

pub(super) struct Archive {
    pub(super) url: String,
    pub(super) sha512: String,
}

impl Archive {
    /// The archive for this platform, as `envtest-releases.yaml` in kubernetes-sigs/controller-tools lists it.
    pub(super) fn official() -> Option<Self> {
        let (platform, sha512) = match (OS, ARCH) {
            ("macos", "x86_64") => (
                "darwin-amd64",
                "d9e0464dc1708c36ab41147b5e364c8b8e201eafc14c299dcbe58ebeaa82c651\
                 b8e834647167a951ded8c6d08c616aadbae1673a54743f9c8fa15a278c78c0c0",
            ),
            ("macos", "aarch64") => (
                "darwin-arm64",
                "43d7c10b74100d20044df7c73be03e26f8243a9cb7c1d3035e581ee7bb0c7ffc\
                 af759b9e182186b5bb2f47d1608835414ca443181a02d9ecb6c9cf04b43e3809",
            ),
            ("linux", "x86_64") => (
                "linux-amd64",
                "c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0\
                 f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd",
            ),
            ("linux", "aarch64") => (
                "linux-arm64",
                "bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63\
                 d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903",
            ),
            _ => return None,
        };
        Some(Self { url: format!("{RELEASE}/envtest-v1.34.1-{platform}.tar.gz"), sha512: sha512.into() })
    }

    /// Puts the entry's programs in place. Nothing is unpacked before the checksum has matched.
    pub(super) async fn unpack(&self, entry: &Entry) -> Result<(), String> {
        announce(&format!("downloading {} into {}", self.url, entry.root.display()));
        entry.clear()?;
        let (bin, programs) = (entry.bin(), entry.programs);
        let fetch = async {
            fs::create_dir_all(&bin)?;
            let file = self.download(tempfile::tempfile_in(&bin)?).await?;
            Ok::<_, BoxError>(tokio::task::spawn_blocking(move || extract(file, programs, &bin)).await??)
        };
        fetch.await.map_err(|error| format!("cannot fetch {}: {}", self.url, chain(&*error)))?;
        entry.check(&self.url)
    }

    async fn download(&self, mut file: File) -> Result<File, BoxError> {
        let mut body = follow(self.url.parse()?).await?;
        let style = ProgressStyle::with_template("{bar:40} {bytes}/{total_bytes} {eta}")?;
        let bar = body.size_hint().exact().map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        let mut digest = Sha512::new();
        while let Some(frame) = timeout(SILENCE, body.frame()).await? {
            let Ok(bytes) = frame?.into_data() else { continue };
            bar.inc(bytes.len() as u64);
            if bar.position() > MAX_BYTES {
                return Err(format!("it is larger than {MAX_BYTES} bytes").into());
            }
            digest.update(&bytes);
            file.write_all(&bytes)?;
        }
        let actual = format!("{:x}", digest.finalize());
        if actual != self.sha512 {
            return Err(format!("its SHA-512 is {actual}, not {}", self.sha512).into());
        }
        file.rewind()?;
        Ok(file)
    }
}

async fn follow(mut uri: Uri) -> Result<Incoming, BoxError> {
    for _ in 0..=MAX_REDIRECTS {
        let response = timeout(SILENCE, get(uri.clone())).await??;
        let status = response.status();
        match response.headers().get(LOCATION) {
            Some(location) if status.is_redirection() => {
                let mut next = location.to_str()?.parse::<Uri>()?.into_parts();
                next.scheme = next.scheme.or_else(|| uri.scheme().cloned());
                next.authority = next.authority.or_else(|| uri.authority().cloned());
                uri = Uri::from_parts(next)?;
            }
            _ if status.is_success() => return Ok(response.into_body()),
            _ => return Err(format!("the server answered {status}").into()),
        }
    }
    Err("too many redirects".into())
}

/// One request, through `HTTPS_PROXY` where that applies.
async fn get(uri: Uri) -> Result<Response<Incoming>, BoxError> {
    async fn send(
        connector: impl Connect + Clone + Send + Sync + 'static,
        uri: Uri,
    ) -> Result<Response<Incoming>, BoxError> {
        Ok(Client::builder(TokioExecutor::new()).build::<_, String>(connector).get(uri).await?)
    }

    let mut tcp = HttpConnector::new();
    if uri.scheme_str() != Some("https") {
        return send(tcp, uri).await;
    }
    tcp.enforce_http(false);
    let https = HttpsConnectorBuilder::new().with_tls_config(upstream::tls("")?).https_only().enable_http1();
    let Some(proxy) = Matcher::from_env().intercept(&uri) else {
        return send(https.wrap_connector(tcp), uri).await;
    };
    let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    send(https.wrap_connector(tunnel), uri).await
}

/// Copies files by their last name alone, so that no path in the archive decides where anything goes.
fn extract(archive: File, programs: &[&str], bin: &Path) -> io::Result<()> {
    for member in tar::Archive::new(flate2::read::GzDecoder::new(archive)).entries()? {
        let mut member = member?;
        let path = member.path()?;
        let wanted = programs.iter().find(|program| path.ends_with(program));
        if let Some(program) = wanted.filter(|_| member.header().entry_type().is_file()) {
            let mut file =
                File::options().write(true).create_new(true).mode(0o755).open(bin.join(program))?;
            io::copy(&mut member, &mut file)?;
        }
    }
    Ok(())
}

fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
