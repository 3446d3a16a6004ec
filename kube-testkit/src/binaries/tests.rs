//! Every route, with a stand-in for the installer and a loopback server for the archive.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use sha2::{Digest, Sha512};
use tempfile::TempDir;

use super::*;

/// Makes the programs under `--prefix`, and notes its arguments beside itself.
const INSTALLER: &str = r#"
PATH=/usr/bin:/bin
echo "$*" >>"$0.calls"
while [ "$1" != --prefix ]; do shift; done
mkdir -p "$2/bin" && cd "$2/bin" || exit 1
touch etcd kube-apiserver kubectl && chmod +x *
"#;

/// A machine with nothing on it.
struct Machine {
    root: TempDir,
    locator: Locator,
}

impl Machine {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("bin")).unwrap();
        let (cache, path) = (root.path().join("cache"), root.path().join("bin").into());
        Self {
            root,
            locator: Locator {
                assets: None,
                etcd: None,
                cache,
                path,
                archive: None,
                version: DEFAULT_VERSION.into(),
            },
        }
    }

    fn put_on_path(&self, name: &str, script: &str) -> PathBuf {
        // A file that this process wrote could still be open in another test's fork, and so not run.
        let path = self.root.path().join("bin").join(name);
        let write = r#"printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod +x "$0""#;
        assert!(
            std::process::Command::new("sh")
                .args(["-c", write])
                .arg(&path)
                .arg(script)
                .status()
                .unwrap()
                .success()
        );
        path
    }

    fn calls(&self, installer: &str) -> Vec<String> {
        let calls = fs::read_to_string(self.root.path().join(format!("bin/{installer}.calls")));
        calls.unwrap_or_default().lines().map(String::from).collect()
    }

    /// Offers an archive of these programs behind a redirect, and counts its downloads.
    async fn serve(&mut self, programs: &[&str]) -> Arc<AtomicUsize> {
        let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
        for program in programs {
            let mut header = tar::Header::new_gnu();
            header.set_size(program.len() as u64);
            archive
                .append_data(&mut header, format!("controller-tools/envtest/{program}"), program.as_bytes())
                .unwrap();
        }
        let archive = Bytes::from(archive.into_inner().unwrap().finish().unwrap());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/release", listener.local_addr().unwrap());
        self.locator.archive =
            Some(Archive { url, sha512: format!("{:x}", Sha512::digest(&archive)), proxy: None });

        let downloads = Arc::new(AtomicUsize::new(0));
        let counter = downloads.clone();
        let answer = service_fn(move |request: http::Request<_>| {
            let response = http::Response::builder();
            std::future::ready(match request.uri().path() {
                "/release" => response.status(302).header("location", "/storage").body(Full::default()),
                "/storage" => {
                    response.body(Full::new(archive.clone())).inspect(|_| _ = counter.fetch_add(1, SeqCst))
                }
                _ => response.status(404).body(Full::default()),
            })
        });
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), answer.clone()));
            }
        });
        downloads
    }

    async fn failure(&self) -> String {
        self.locator.control_plane().await.unwrap_err().to_string()
    }
}

#[tokio::test]
async fn kubebuilder_assets_come_first_and_must_be_complete() {
    let mut machine = Machine::new();
    machine.put_on_path("micromamba", INSTALLER);
    machine.locator.assets = Some(machine.root.path().join("bin"));
    let [etcd, kubectl] = ["etcd", "kubectl"].map(|name| machine.put_on_path(name, ""));
    assert!(machine.failure().await.contains("bin/kube-apiserver is no executable file"));

    let kube_apiserver = machine.put_on_path("kube-apiserver", "");
    assert_eq!(machine.locator.control_plane().await.unwrap(), Binaries { etcd, kube_apiserver, kubectl });
    assert!(machine.calls("micromamba").is_empty());

    let newer = machine.put_on_path("newer-etcd", "");
    machine.locator.etcd = Some(newer.clone());
    assert_eq!(machine.locator.control_plane().await.unwrap().etcd, newer);
    fs::remove_file(newer).unwrap();
    assert!(machine.failure().await.contains("KUBE_TEST_ETCD"));
}

#[tokio::test]
async fn any_conda_installs_once_for_callers_that_start_together() {
    for installer in ["micromamba", "mamba", "conda"] {
        let mut machine = Machine::new();
        let downloads = machine.serve(&PROGRAMS).await;
        let path = machine.put_on_path(installer, INSTALLER);
        let found =
            futures::future::try_join_all((0..4).map(|_| machine.locator.control_plane())).await.unwrap();
        let calls = machine.calls(installer);
        assert!(matches!(&calls[..], [call] if call.contains("--channel conda-forge")), "{calls:?}");
        assert_eq!(downloads.load(SeqCst), 0);

        fs::remove_file(path).unwrap();
        machine.locator.archive = None;
        assert_eq!(found, vec![machine.locator.control_plane().await.unwrap(); 4]);
    }
}

#[tokio::test]
async fn a_damaged_or_unfinished_cache_is_filled_again() {
    let machine = Machine::new();
    machine.put_on_path("conda", &format!("{INSTALLER}\necho 'disk full' >&2; exit 1"));
    assert!(machine.failure().await.contains("disk full"));
    machine.put_on_path("conda", INSTALLER);
    fs::remove_file(machine.locator.control_plane().await.unwrap().kubectl).unwrap();
    assert!(machine.locator.control_plane().await.unwrap().kubectl.exists());
    assert_eq!(machine.calls("conda").len(), 3);
}

#[tokio::test]
async fn the_archive_is_downloaded_once_where_conda_is_absent_or_fails() {
    for with_broken_conda in [false, true] {
        let mut machine = Machine::new();
        if with_broken_conda {
            machine.put_on_path("conda", "exit 1");
        }
        let downloads = machine.serve(&["README", "etcd", "kube-apiserver", "kubectl"]).await;
        let (found, again) = tokio::join!(machine.locator.control_plane(), machine.locator.control_plane());
        let found = found.unwrap();
        assert_eq!(found, again.unwrap());
        assert_eq!(fs::read_to_string(&found.kube_apiserver).unwrap(), "kube-apiserver");
        assert_eq!(found.etcd.parent().unwrap().read_dir().unwrap().count(), 3);
        assert_eq!(downloads.load(SeqCst), 1);
    }
}

#[tokio::test]
async fn a_refusal_by_the_proxy_is_reported_without_its_password() {
    let mut machine = Machine::new();
    machine.serve(&PROGRAMS).await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = ureq::Proxy::new(&format!("http://user:hunter2@{}", listener.local_addr().unwrap()));
    machine.locator.archive.as_mut().unwrap().proxy = Some(proxy.unwrap());
    let refuse = service_fn(|_| async { http::Response::builder().status(407).body(String::new()) });
    tokio::spawn(async move {
        let (socket, _) = listener.accept().await.unwrap();
        http1::Builder::new().serve_connection(TokioIo::new(socket), refuse).await
    });
    let failure = machine.failure().await;
    assert!(failure.contains("407") && !failure.contains("hunter2"), "{failure}");
}

#[tokio::test]
async fn an_archive_with_another_checksum_is_not_unpacked() {
    let mut machine = Machine::new();
    machine.serve(&PROGRAMS).await;
    machine.locator.archive.as_mut().unwrap().sha512 = Archive::official().unwrap().sha512;
    assert!(machine.failure().await.contains("its SHA-512 is"));
    assert_eq!(machine.locator.cache.join("kubernetes-1.34/bin").read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn a_failure_tells_what_was_tried_and_what_to_install() {
    let mut machine = Machine::new();
    machine.serve(&["etcd", "kubectl"]).await;
    assert!(machine.failure().await.contains("gave no kube-apiserver"));
    machine.locator.archive.as_mut().unwrap().url.push_str("/gone");
    let failure = machine.failure().await;
    for expected in ["none of micromamba, mamba and conda", "404", "Set KUBEBUILDER_ASSETS"] {
        assert!(failure.contains(expected), "{failure}");
    }
}

#[tokio::test]
async fn promtool_comes_from_path_or_a_failure_says_what_to_install() {
    let machine = Machine::new();
    assert!(machine.locator.promtool().await.unwrap_err().to_string().contains("apt-get install prometheus"));
    machine.put_on_path("apt-get", "echo 'no such package' >&2; exit 1");
    assert!(machine.locator.promtool().await.unwrap_err().to_string().contains("no such package"));
    let installed = machine.put_on_path("promtool", "");
    assert_eq!(machine.locator.promtool().await.unwrap(), installed);
}

#[tokio::test]
#[ignore = "needs promtool; `just promtool` runs it"]
async fn promtool_of_this_machine_runs() {
    let output = std::process::Command::new(promtool().await.unwrap()).arg("--version").output().unwrap();
    assert!([output.stdout, output.stderr].concat().starts_with(b"promtool, version"));
}
