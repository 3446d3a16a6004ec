//! The provider that reads kubeconfig files.

use std::{fs, time::Duration};

use anyhow::Result;
use kube_client::config::Kubeconfig;
use kube_runtime::clusters::{Clusters, KubeconfigFiles, LookupError};
use kube_testkit::{ControlPlane, eventually};
use serde_json::json;

use super::{ends, holds, names, quick_probes, refused_rotation};

fn follow(files: KubeconfigFiles) -> Clusters {
    Clusters::with_probing("f", files.poll_interval(Duration::from_millis(20)), quick_probes())
}

/// A kubeconfig in kubectl's order, with a context and a user for each name and token.
fn kubeconfig(cluster: &ControlPlane, users: &[(&str, &str)]) -> String {
    let server = json!(Kubeconfig::from_yaml(&cluster.kubeconfig()).unwrap().clusters[0].cluster);
    let context =
        |(name, _): &(&str, &str)| format!("- {{name: {name}, context: {{cluster: c, user: {name}}}}}\n");
    let user = |(name, token): &(&str, &str)| format!("- name: {name}\n  user:\n    token: {token}\n");
    let (contexts, users): (String, String) = users.iter().map(|it| (context(it), user(it))).unzip();
    format!("clusters:\n- {{name: c, cluster: {server}}}\ncontexts:\n{contexts}users:\n{users}")
}

async fn fails_with(set: &Clusters, text: &str) {
    let failure = || set.status().providers.remove(0).failure.map(|cause| cause.to_string());
    eventually(text, || async { failure().is_some_and(|failure| failure.contains(text)) }).await;
}

#[tokio::test]
async fn an_edit_touches_only_the_contexts_that_it_changes() -> Result<()> {
    let (cluster, folder) = (ControlPlane::shared().await?, tempfile::tempdir()?);
    let (path, token) = (folder.path().join("config"), &*cluster.token().await?);
    let set = follow(KubeconfigFiles::new([&path]));
    fails_with(&set, "config").await;
    assert!(matches!(set.get("f/kept"), Err(LookupError::NotSynced(_))));

    fs::write(&path, kubeconfig(&cluster, &[("kept", token), ("rotated", token), ("dropped", token)]))?;
    holds(&set, &["f/dropped", "f/kept", "f/rotated"]).await;
    let (kept, rotated) = (set.get("f/kept")?, set.get("f/rotated")?);

    let other = cluster.user([]).await?;
    fs::write(&path, kubeconfig(&cluster, &[("added", token), ("kept", token), ("rotated", other.token())]))?;
    ends(&rotated).await;
    holds(&set, &["f/added", "f/kept", "f/rotated"]).await;
    kept.client().apiserver_version().await?;

    fs::remove_file(&path)?;
    holds(&set, &[]).await;
    Ok(())
}

#[tokio::test]
async fn a_half_written_file_drops_no_cluster() -> Result<()> {
    let (cluster, folder) = (ControlPlane::shared().await?, tempfile::tempdir()?);
    let (path, token) = (folder.path().join("config"), &*cluster.token().await?);
    let whole = kubeconfig(&cluster, &[("one", token), ("two", token)]);
    fs::write(&path, &whole)?;
    let set = follow(KubeconfigFiles::new([&path]));
    holds(&set, &["f/one", "f/two"]).await;
    let engagements: Vec<_> = set.iter().collect();

    for (cut, why) in [(0, "no contexts"), (whole.find("- {name: two").unwrap(), "no users"), (30, "line")] {
        fs::write(&path, &whole[..cut])?;
        fails_with(&set, why).await;
        assert_eq!(names(&set), ["f/one", "f/two"]);
    }
    fs::write(&path, &whole[..whole.len() - 4])?;
    assert!(refused_rotation(&set, "f/two").await.contains("401"));
    assert!(engagements.iter().all(|cluster| cluster.is_engaged()));
    Ok(())
}

#[tokio::test]
async fn listed_files_merge_with_the_first_winning() -> Result<()> {
    let (cluster, folder) = (ControlPlane::shared().await?, tempfile::tempdir()?);
    let (first, second) = (folder.path().join("z"), folder.path().join("a"));
    fs::write(&first, "contexts:\n- {name: both, context: {cluster: c, user: both, namespace: first}}")?;
    let token = &*cluster.token().await?;
    fs::write(&second, kubeconfig(&cluster, &[("both", token), ("second", token)]))?;
    let set = follow(KubeconfigFiles::new([first, second]));
    holds(&set, &["f/both", "f/second"]).await;
    let client = set.get("f/both")?.client();
    client.apiserver_version().await?;
    assert_eq!(client.default_namespace(), "first");
    Ok(())
}

#[tokio::test]
async fn each_file_of_a_folder_stands_alone() -> Result<()> {
    let (cluster, folder) = (ControlPlane::shared().await?, tempfile::tempdir()?);
    let text = kubeconfig(&cluster, &[("admin", &cluster.token().await?)]);
    let file = |name: &str| folder.path().join(name);
    for name in ["east.yaml", "east.yaml~", ".hidden"] {
        fs::write(file(name), &text)?;
    }
    fs::write(file("dangling.yaml"), text.replace("cluster: c,", "cluster: nowhere,"))?;
    fs::write(file("notes.txt"), "these are our clusters")?;
    let set = follow(KubeconfigFiles::folder(folder.path()));
    holds(&set, &["f/dangling.yaml/admin", "f/east.yaml/admin", "f/notes.txt/"]).await;
    fails_with(&set, "notes.txt").await;
    let error = set.get("f/dangling.yaml/admin").unwrap_err().to_string();
    assert!(error.contains("unreachable") && error.contains("nowhere"), "{error}");

    std::os::unix::fs::symlink(file(".hidden"), file("west.yaml"))?;
    fs::remove_file(file("dangling.yaml"))?;
    fs::remove_file(file("notes.txt"))?;
    holds(&set, &["f/east.yaml/admin", "f/west.yaml/admin"]).await;
    eventually("the failure to end", || async { set.status().providers[0].failure.is_none() }).await;
    Ok(())
}

#[tokio::test]
async fn the_clusters_of_a_file_that_is_unreadable_at_start_up_are_not_gone() -> Result<()> {
    let (cluster, folder) = (ControlPlane::shared().await?, tempfile::tempdir()?);
    let whole = kubeconfig(&cluster, &[("admin", &cluster.token().await?)]);
    fs::write(folder.path().join("east.yaml"), &whole)?;
    fs::write(folder.path().join("west.yaml"), &whole[..30])?;
    let set = follow(KubeconfigFiles::folder(folder.path()));
    set.wait_until_synced().await;

    for view in [set.clone(), set.filter_names(["f/east.yaml/admin", "f/west.yaml/admin"])] {
        let error = view.get("f/west.yaml/admin").unwrap_err();
        assert!(matches!(error, LookupError::Unreachable { .. }), "{error}");
        assert!(matches!(view.get("f/east.yaml/other"), Err(LookupError::Gone { .. })));
        let results =
            view.fan_out(|cluster| async move { cluster.client().apiserver_version().await }).await?;
        assert!(results["f/east.yaml/admin"].is_ok() && results["f/west.yaml/"].is_err());
    }

    fs::write(folder.path().join("west.yaml"), &whole)?;
    holds(&set, &["f/east.yaml/admin", "f/west.yaml/admin"]).await;
    assert!(matches!(set.get("f/west.yaml/other"), Err(LookupError::Gone { .. })));
    Ok(())
}
