//! Finds the programs that tests run, and fetches those that are missing.
//!
//! Fetched programs are kept in `KUBE_TEST_CACHE`, or else in `kube-testkit` under `XDG_CACHE_HOME` or
//! `~/.cache`. Any number of processes may ask at once: one fetches, and the others wait for it.

mod archive;
mod cache;
mod error;
mod installer;
#[cfg(test)]
mod tests;

use std::{
    env,
    ffi::OsString,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use archive::Archive;
use cache::Entry;
use error::FetchError;
use kube_client::core::error_chain::ErrorChain;

use crate::{Error, Result};

const PROGRAMS: [&str; 3] = ["etcd", "kube-apiserver", "kubectl"];
const CONTROL_PLANE: &str = "etcd, kube-apiserver and kubectl";
/// That of the envtest archive too.
const DEFAULT_VERSION: &str = "1.34";
const CONTROL_PLANE_ADVICE: &str = "Set KUBEBUILDER_ASSETS to a folder that holds all three (`setup-envtest use -p path` \
    prints one), or unset it and put micromamba, mamba or conda on PATH.";
pub(crate) const CONTROLLER_MANAGER: &str = "kube-controller-manager";
pub(crate) const SCHEDULER: &str = "kube-scheduler";
const CONTROLLERS_ADVICE: &str = "Put kube-controller-manager and kube-scheduler in the folder of kube-apiserver, or put \
    micromamba, mamba or conda on PATH.";
const PROMTOOL_ADVICE: &str = "Put promtool on PATH. It comes with Prometheus: `apt-get install prometheus`, \
    `dnf install /usr/bin/promtool`, `brew install prometheus`, or an archive from prometheus.io/download.";

/// The programs of a control plane.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Binaries {
    /// The path of etcd.
    pub etcd: PathBuf,
    /// The path of kube-apiserver.
    pub kube_apiserver: PathBuf,
    /// The path of kubectl.
    pub kubectl: PathBuf,
}

impl Binaries {
    /// Takes the programs from the first of these sources:
    ///
    /// 1. the folder `KUBEBUILDER_ASSETS`, which must hold them all if it is set;
    /// 2. the cache;
    /// 3. conda-forge, if micromamba, mamba or conda is on `PATH`;
    /// 4. the Kubernetes project's envtest archive, checked against its SHA-512.
    ///
    /// `KUBE_TEST_ETCD` names an etcd binary to use instead of that source's.
    ///
    /// `KUBE_TEST_VERSION` chooses a Kubernetes version such as `1.29`, which comes from the cache or conda-forge alone.
    ///
    /// The download goes through the first of `ALL_PROXY`, `HTTPS_PROXY` and `HTTP_PROXY` that is set, unless
    /// `NO_PROXY` exempts the host.
    pub async fn find() -> Result<Self> {
        Self::of_version(None).await
    }

    /// Without a version, it is that of the environment.
    pub(crate) async fn of_version(version: Option<&str>) -> Result<Self> {
        Locator::of_version(version)?.control_plane().await
    }
}

/// The path of Prometheus's `promtool`: from `PATH`, from the cache, or on Debian and its derivatives
/// unpacked into the cache from the system's package mirror, which needs no root.
pub async fn promtool() -> Result<PathBuf> {
    Locator::from_env().promtool().await
}

/// [`CONTROLLER_MANAGER`] or [`SCHEDULER`]: from beside kube-apiserver, or else from conda-forge, as envtest's archives lack them.
pub(crate) async fn controller(program: &'static str, version: Option<&str>) -> Result<PathBuf> {
    Locator::of_version(version)?.controller(program).await
}

/// Any kubectl, so that tests on an existing cluster fetch nothing where one is installed.
pub(crate) async fn kubectl() -> Result<PathBuf> {
    let locator = Locator::of_version(None)?;
    match locator.which("kubectl") {
        Some(installed) => Ok(installed),
        None => Ok(locator.control_plane().await?.kubectl),
    }
}

/// The version to run in place of the environment's, if that is older than `oldest`.
pub(crate) fn instead_of_older(oldest: &str) -> Result<Option<String>> {
    let oldest = minor_of(oldest)?;
    let chosen = minor_of(version_from_env().as_deref().unwrap_or(DEFAULT_VERSION))?;
    let newer = oldest.max(minor_of(DEFAULT_VERSION)?);
    Ok((chosen < oldest).then(|| format!("1.{newer}")))
}

/// The 34 of `1.34`.
pub(crate) fn minor_of(version: &str) -> Result<u8> {
    let minor = version.strip_prefix("1.").and_then(|minor| minor.parse().ok());
    minor.ok_or(Error::Unsupported("a Kubernetes version has the form 1.34"))
}

fn version_from_env() -> Option<String> {
    env::var("KUBE_TEST_VERSION").ok().filter(|version| !version.is_empty())
}

/// An empty variable counts as unset. The path is absolute, since servers run in a folder of their own.
pub(crate) fn path_from_env(name: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(name)?).ok()
}

/// Finds or fetches programs. It holds all that it takes from the environment, so that tests can set that.
struct Locator {
    assets: Option<PathBuf>,
    etcd: Option<PathBuf>,
    cache: PathBuf,
    path: OsString,
    archive: Option<Archive>,
    /// Of Kubernetes, such as `1.34`.
    version: String,
}

impl Locator {
    fn from_env() -> Self {
        let user_cache = || {
            let home = || env::home_dir().unwrap_or_else(env::temp_dir).join(".cache");
            path_from_env("XDG_CACHE_HOME").unwrap_or_else(home).join("kube-testkit")
        };
        Self {
            assets: path_from_env("KUBEBUILDER_ASSETS"),
            etcd: path_from_env("KUBE_TEST_ETCD"),
            cache: path_from_env("KUBE_TEST_CACHE").unwrap_or_else(user_cache),
            path: env::var_os("PATH").unwrap_or_default(),
            archive: Archive::official(),
            version: DEFAULT_VERSION.into(),
        }
    }

    fn of_version(version: Option<&str>) -> Result<Self> {
        let Some(version) = version.map(str::to_owned).or_else(version_from_env) else {
            return Ok(Self::from_env());
        };
        // It becomes the name of a folder, and an argument of conda.
        minor_of(&version)?;
        // Nothing tells which version the assets are.
        let archive = Archive::official().filter(|_| version == DEFAULT_VERSION);
        Ok(Self { assets: None, archive, version, ..Self::from_env() })
    }

    async fn control_plane(&self) -> Result<Binaries> {
        let missing =
            |cause| Error::MissingBinary { wanted: CONTROL_PLANE, cause, advice: CONTROL_PLANE_ADVICE };
        let folder = match &self.assets {
            Some(assets) => assets.clone(),
            None => {
                self.fetch_control_plane().await.map_err(|error| missing(ErrorChain(&error).to_string()))?
            }
        };
        let [etcd, kube_apiserver, kubectl] = PROGRAMS.map(|program| folder.join(program));
        if let Some(chosen) = self.etcd.as_ref().filter(|chosen| !is_executable(chosen)) {
            return Err(Error::MissingBinary {
                wanted: "etcd",
                cause: format!("{} is no executable file", chosen.display()),
                advice: "Set KUBE_TEST_ETCD to the path of an etcd binary, or unset it.",
            });
        }
        let etcd = self.etcd.clone().unwrap_or(etcd);
        if let Some(absent) = [&etcd, &kube_apiserver, &kubectl].into_iter().find(|path| !is_executable(path))
        {
            return Err(missing(format!("{} is no executable file", absent.display())));
        }
        Ok(Binaries { etcd, kube_apiserver, kubectl })
    }

    async fn fetch_control_plane(&self) -> Result<PathBuf, FetchError> {
        let entry = Entry::new(&self.cache, &format!("kubernetes-{}", self.version), &PROGRAMS);
        entry
            .get_or_fill(|| async {
                let Err(from_conda) = self.install_with_conda(&entry).await else {
                    return Ok(());
                };
                let from_archive = match &self.archive {
                    Some(archive) => archive.unpack(&entry).await,
                    None => Err(FetchError::NoArchive),
                };
                from_archive.map_err(|from_archive| FetchError::BothRoutesFailed {
                    conda: from_conda.into(),
                    archive: from_archive.into(),
                })
            })
            .await
    }

    async fn controller(&self, program: &'static str) -> Result<PathBuf> {
        let beside = self.control_plane().await?.kube_apiserver.with_file_name(program);
        if is_executable(&beside) {
            return Ok(beside);
        }
        let entry = Entry::new(
            &self.cache,
            &format!("controllers-{}", self.version),
            &[CONTROLLER_MANAGER, SCHEDULER],
        );
        let folder = entry.get_or_fill(|| self.install_with_conda(&entry)).await;
        let folder = folder.map_err(|error| Error::MissingBinary {
            wanted: program,
            cause: ErrorChain(&error).to_string(),
            advice: CONTROLLERS_ADVICE,
        })?;
        Ok(folder.join(program))
    }

    async fn promtool(&self) -> Result<PathBuf> {
        if let Some(installed) = self.which("promtool") {
            return Ok(installed);
        }
        let entry = Entry::new(&self.cache, "prometheus", &["promtool"]);
        // conda-forge's prometheus package holds the server alone.
        let unpack = || async {
            let apt_get = self.which("apt-get").ok_or(FetchError::NoApt)?;
            installer::apt(&apt_get, &["promtool", "prometheus"], &entry).await
        };
        let folder = entry.get_or_fill(unpack).await.map_err(|error| Error::MissingBinary {
            wanted: "promtool",
            cause: ErrorChain(&error).to_string(),
            advice: PROMTOOL_ADVICE,
        })?;
        Ok(folder.join("promtool"))
    }

    async fn install_with_conda(&self, entry: &Entry) -> Result<(), FetchError> {
        let conda = ["micromamba", "mamba", "conda"].into_iter().find_map(|name| self.which(name));
        let conda = conda.ok_or(FetchError::NoConda)?;
        let [server, client] = ["server", "client"].map(|part| format!("kubernetes-{part}={}", self.version));
        installer::conda(&conda, &[&server, &client, "etcd"], entry).await
    }

    fn which(&self, program: &str) -> Option<PathBuf> {
        env::split_paths(&self.path).map(|folder| folder.join(program)).find(|path| is_executable(path))
    }
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Writes past the test harness's capture, so that a long first run does not look like a hang.
fn announce(message: &str) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "kube-testkit: {message}");
}
