//! Programs from the Kubernetes project's envtest archives.
//!
//! Nothing is unpacked before the archive's checksum has matched.

use std::{
    env::consts::{ARCH, OS},
    fs::{self, File},
    io::{self, Seek},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sha2::{Digest, Sha512};
use tokio::task::spawn_blocking;
use ureq::{
    Agent, Proxy,
    tls::{Certificate, TlsConfig},
};

use super::{
    announce,
    cache::Entry,
    error::{ArchiveError, FetchError},
};
use crate::pki;

const RELEASE: &str = "https://github.com/kubernetes-sigs/controller-tools/releases/download/envtest-v1.34.1";
const MAX_BYTES: u64 = 1 << 30;
/// How long the server may send nothing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Archive {
    pub(super) url: String,
    pub(super) sha512: String,
    pub(super) proxy: Option<Proxy>,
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
        let url = format!("{RELEASE}/envtest-v1.34.1-{platform}.tar.gz");
        Some(Self { url, sha512: sha512.into(), proxy: Proxy::try_from_env() })
    }

    /// Puts the entry's programs in place.
    pub(super) async fn unpack(&self, entry: &Entry) -> Result<(), FetchError> {
        announce(&format!("downloading {} into {}", self.url, entry.root.display()));
        entry.clear()?;
        let fetched = self.fetch(entry).await;
        fetched.map_err(|source| FetchError::Archive { url: self.url.clone(), source })?;
        entry.check(&self.url)
    }

    async fn fetch(&self, entry: &Entry) -> Result<(), ArchiveError> {
        let (bin, programs) = (entry.bin(), entry.programs);
        fs::create_dir_all(&bin)?;
        let file = tempfile::tempfile_in(&bin)?;
        // Two tasks, so that a download whose caller has gone, and with it the cache's lock, unpacks nothing.
        let archive = self.clone();
        let file = spawn_blocking(move || archive.download(file)).await??;
        spawn_blocking(move || extract(file, programs, &bin)).await??;
        Ok(())
    }

    /// Fills `file` with the archive, checks it, and gives it back ready to be read. This blocks.
    fn download(&self, mut file: File) -> Result<File, ArchiveError> {
        let body = self.http_client().get(&self.url).call()?.into_body();
        let progress = progress_bar(body.content_length());
        let bytes = body.into_with_config().limit(MAX_BYTES).reader();
        io::copy(&mut progress.wrap_read(bytes), &mut file)?;

        file.rewind()?;
        let mut digest = Sha512::new();
        io::copy(&mut file, &mut digest)?;
        let actual = format!("{:x}", digest.finalize());
        if actual != self.sha512 {
            return Err(ArchiveError::Checksum { actual, expected: self.sha512.clone() });
        }
        file.rewind()?;
        Ok(file)
    }

    /// A client that trusts the system's roots, and follows redirects.
    fn http_client(&self) -> Agent {
        let system_roots = rustls_native_certs::load_native_certs().certs;
        let roots = system_roots.iter().map(|der| Certificate::from_der(der).to_owned());
        let tls =
            TlsConfig::builder().root_certs(roots.into()).unversioned_rustls_crypto_provider(pki::crypto());
        Agent::config_builder()
            .tls_config(tls.build())
            .proxy(self.proxy.clone())
            .timeout_connect(Some(IDLE_TIMEOUT))
            .timeout_per_read(Some(IDLE_TIMEOUT))
            .build()
            .into()
    }
}

fn progress_bar(total_bytes: Option<u64>) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:40} {bytes}/{total_bytes} {eta}");
    let bar = total_bytes.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(style.expect("the template is valid")).with_finish(ProgressFinish::AndClear)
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
