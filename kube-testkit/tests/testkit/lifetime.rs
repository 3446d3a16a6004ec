//! What shows only from outside the process that uses the kit. Each test runs itself again as that process.

use std::{env, path::Path, process::Stdio};

use kube_testkit::{ControlPlane, eventually};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::{
    control_plane::{first_streamed, write_certificate_kubeconfig},
    requests::{TestResult, get},
};

const IN_CHILD: &str = "KUBE_TESTKIT_CHILD";
const REPORT: &str = "child reports ";

fn rerun(test: &str, temp: &Path) -> TestResult<Command> {
    let mut command = Command::new(env::current_exe()?);
    command
        .args(["--exact", &format!("lifetime::{test}"), "--nocapture"])
        .env(IN_CHILD, "1")
        .env("TMPDIR", temp);
    command.stdout(Stdio::piped()).kill_on_drop(true);
    Ok(command)
}

async fn report(child: &mut Child) -> TestResult<String> {
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    while let Some(line) = lines.next_line().await? {
        if let Some((_, report)) = line.split_once(REPORT) {
            return Ok(report.into());
        }
    }
    Err("the child reported nothing".into())
}

/// The command lines that mention any of `words`.
async fn processes_mentioning(words: &[String]) -> TestResult<Vec<String>> {
    let all = Command::new("ps").args(["-A", "-ww", "-o", "args"]).output().await?.stdout;
    let all = String::from_utf8_lossy(&all);
    Ok(all.lines().filter(|line| words.iter().any(|word| line.contains(word))).map(String::from).collect())
}

/// Words that the command line of each process of the control plane in `folder` has one of.
async fn fingerprint(folder: &Path) -> TestResult<Vec<String>> {
    let folder = folder.to_str().unwrap().to_owned();
    let supervisors = processes_mentioning(std::slice::from_ref(&folder)).await?.join(" ");
    let etcd = supervisors.split(' ').find_map(|word| word.strip_prefix("--etcd-servers=")).unwrap();
    let words = vec![folder, etcd.into()];
    let running = processes_mentioning(&words).await?;
    assert_eq!(running.iter().filter(|line| !line.starts_with("/bin/sh")).count(), 2, "{running:#?}");
    Ok(words)
}

#[tokio::test]
async fn nothing_is_left_after_sigkill() -> TestResult {
    if env::var_os(IN_CHILD).is_some() {
        println!("{REPORT}{}", ControlPlane::shared_local().await?.folder().unwrap().display());
        // This ends the child if the parent dies first.
        std::io::stdin().read_line(&mut String::new())?;
        return Ok(());
    }
    let temp = tempfile::tempdir()?;
    let mut child = rerun("nothing_is_left_after_sigkill", temp.path())?.stdin(Stdio::piped()).spawn()?;
    let words = fingerprint(Path::new(&report(&mut child).await?)).await?;
    assert_eq!(temp.path().read_dir()?.count(), 1);

    child.kill().await?;
    eventually("the processes to end", || async { processes_mentioning(&words).await.unwrap().is_empty() })
        .await;
    assert_eq!(temp.path().read_dir()?.count(), 0);
    Ok(())
}

#[tokio::test]
async fn a_server_takes_its_flags_and_leaves_nothing_after_a_drop() -> TestResult {
    let cluster = ControlPlane::builder().apiserver_arg("--feature-gates=WatchList=false").start().await?;
    let refusal = first_streamed(&cluster.client().await?, "/api/v1/configmaps").await.unwrap_err();
    assert!(refusal.to_string().starts_with("422"), "{refusal}");

    let folder = cluster.folder().unwrap().to_owned();
    let words = fingerprint(&folder).await?;
    drop(cluster);
    assert!(!folder.exists());
    assert_eq!(processes_mentioning(&words).await?, Vec::<String>::new());
    Ok(())
}

#[tokio::test]
async fn kube_test_kubeconfig_points_tests_at_an_existing_cluster() -> TestResult {
    if env::var_os(IN_CHILD).is_some() {
        let cluster = ControlPlane::shared().await?;
        assert_eq!(env::temp_dir().read_dir()?.count(), 0, "a control plane was started");
        println!("{REPORT}{}", cluster.namespace().await?);
        return Ok(());
    }
    let cluster = ControlPlane::shared_local().await?;
    let (temp, folder) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let mut child = rerun("kube_test_kubeconfig_points_tests_at_an_existing_cluster", temp.path())?
        .env("KUBE_TEST_KUBECONFIG", write_certificate_kubeconfig(&cluster, folder.path())?)
        .spawn()?;
    let namespace = report(&mut child).await?;
    assert!(child.wait().await?.success());
    assert!(get(&cluster.client().await?, &format!("/api/v1/namespaces/{namespace}")).await?.0.is_success());
    Ok(())
}
