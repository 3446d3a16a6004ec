use http::StatusCode;
use kube_client::Client;
use kube_testkit::ControlPlane;

use crate::requests::{TestResult, Watch, config_maps, create_named, get};

async fn version_of(client: &Client, path: &str) -> TestResult<u64> {
    let (_, object) = get(client, path).await?;
    Ok(object["metadata"]["resourceVersion"].as_str().ok_or("no version")?.parse()?)
}

#[tokio::test]
async fn a_restore_takes_objects_and_versions_back() -> TestResult {
    let cluster = ControlPlane::start().await?;
    let client = cluster.client().await?;
    let path = config_maps(&cluster.namespace().await?);
    let mut watch = Watch::open(&client, &path, "resourceVersion=0").await?;
    create_named(&client, &path, "kept").await?;
    let backup = cluster.backup().await?;

    create_named(&client, &path, "lost").await?;
    for name in ["kept", "lost"] {
        assert_eq!(watch.next().await?["object"]["metadata"]["name"], name, "a backup ends no watch");
    }

    for stop_first in [false, true] {
        let client = cluster.client().await?;
        // More writes than a starting API server makes by itself.
        for number in 0..100 {
            assert_eq!(create_named(&client, &path, &format!("lost-{number}")).await?, StatusCode::CREATED);
        }
        let version_before = version_of(&client, &format!("{path}/lost-99")).await?;
        if stop_first {
            cluster.stop().await?;
        }
        cluster.restore(&backup).await?;

        let client = cluster.client().await?;
        assert_eq!(get(&client, &format!("{path}/kept")).await?.0, StatusCode::OK);
        assert_eq!(get(&client, &format!("{path}/lost")).await?.0, StatusCode::NOT_FOUND);
        assert_eq!(create_named(&client, &path, "new").await?, StatusCode::CREATED);
        assert!(version_of(&client, &format!("{path}/new")).await? < version_before);
    }
    Ok(())
}

#[tokio::test]
async fn only_a_private_server_restores_and_only_its_own_backup() -> TestResult {
    let (one, other) = tokio::try_join!(ControlPlane::start(), ControlPlane::start())?;
    let backup = one.backup().await?;
    let refusal = other.restore(&backup).await.unwrap_err();
    assert!(refusal.to_string().contains("another control plane"), "{refusal}");

    let shared = ControlPlane::shared().await?;
    for refusal in [shared.backup().await.unwrap_err(), shared.restore(&backup).await.unwrap_err()] {
        assert!(refusal.to_string().contains("ControlPlane::start"), "{refusal}");
    }
    Ok(())
}
