use std::{fs, time::Duration};

use kube_client::{Client, client::ConfigExt};
use kube_testkit::ControlPlane;
use serde_json::json;

use super::{
    Outcome, assert_mentions, authorization_from, base64, certificates, config, config_as, get, user_info,
    username,
};

fn key(name: &str) -> Outcome<String> {
    Ok(fs::read_to_string(format!("{}/tests/fixtures/keys/{name}.pem", env!("CARGO_MANIFEST_DIR")))?)
}

#[tokio::test(start_paused = true)]
async fn a_token_file_is_trimmed_and_reread() -> Outcome {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, "first\r\n")?;
    let config = config(json!({ "server": "https://127.0.0.1" }), json!({ "tokenFile": file.path() }))?;
    let layer = config.auth_layer()?.unwrap();
    for (content, seconds, sent) in
        [("second\n", 49, "first"), ("second\n", 2, "second"), ("", 51, "second"), ("third", 51, "third")]
    {
        fs::write(&file, content)?;
        tokio::time::advance(Duration::from_secs(seconds)).await;
        assert_eq!(authorization_from(&layer).await?, Some(format!("Bearer {sent}")));
    }
    Ok(())
}

#[tokio::test]
async fn a_rejected_token_file_is_reread_at_once() -> Outcome {
    let cluster = ControlPlane::shared().await?;
    let user = cluster.user([]).await?;
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, "expired\n")?;
    let client = Client::try_from(config_as(&cluster, json!({ "tokenFile": file.path() }))?)?;
    assert_eq!(get(&client, "/api").await?, 401);
    assert_eq!(client.stats().total(), 1, "the same token is not tried twice");

    fs::write(&file, format!("{}\n", user.token()))?;
    assert_eq!(username(&client).await?, user.name());
    Ok(())
}

#[tokio::test]
async fn client_certificates_work_with_every_key_encoding_and_as_x509_v1() -> Outcome {
    let cluster = ControlPlane::shared_local().await?;
    for name in ["rsa-pkcs1", "rsa-pkcs8", "p256-sec1", "p256-pkcs8", "p384-sec1", "ed25519-pkcs8"] {
        for version in [1, 3] {
            let key = key(name)?;
            let certificate = certificates::issue(&cluster.client_ca()?, version, name, &key)?;
            let user =
                json!({ "client-certificate-data": base64(&certificate), "client-key-data": base64(&key) });
            assert_eq!(username(&config_as(&cluster, user)?.try_into()?).await?, name, "v{version}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_key_is_read_by_its_content_whatever_its_label_and_the_blocks_before_it() -> Outcome {
    let cluster = ControlPlane::shared_local().await?;
    let cut_block = "-----BEGIN EC PRIVATE KEY-----\nMHcCAQEE\n";
    for name in ["rsa-pkcs1", "rsa-pkcs8", "p256-sec1", "p256-pkcs8", "ed25519-pkcs8"] {
        let key = key(name)?;
        let certificate = certificates::issue(&cluster.client_ca()?, 3, name, &key)?;
        let (_, after_label) = key.split_once("PRIVATE KEY-----\n").unwrap();
        let content: Vec<_> = after_label.lines().take_while(|line| !line.starts_with("-----")).collect();
        for label in ["PRIVATE KEY", "RSA PRIVATE KEY", "EC PRIVATE KEY", "ECDSA PRIVATE KEY"] {
            let key =
                format!("{cut_block}-----BEGIN {label}-----\n{}\n-----END {label}-----", content.join("\n"));
            let user =
                json!({ "client-certificate-data": base64(&certificate), "client-key-data": base64(&key) });
            assert_eq!(username(&config_as(&cluster, user)?.try_into()?).await?, name, "{label}");
        }
    }
    Ok(())
}

#[test]
fn an_encrypted_key_is_refused_as_such() -> Outcome {
    let certificate = rcgen::generate_simple_self_signed(["ada".into()])?.cert.pem();
    let headers = "KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n";
    for key in [
        key("rsa-pkcs8")?.replace("PRIVATE KEY", "ENCRYPTED PRIVATE KEY"),
        key("rsa-pkcs1")?.replacen("KEY-----\n", headers, 1),
    ] {
        let user =
            json!({ "client-certificate-data": base64(&certificate), "client-key-data": base64(&key) });
        let error = config(json!({ "server": "https://127.0.0.1" }), user).unwrap_err();
        assert_mentions(error, &["client-key-data", "no unencrypted PEM private key"]);
    }
    Ok(())
}

#[tokio::test]
async fn the_server_judges_a_certificate_and_a_rotated_one_gets_a_new_connection() -> Outcome {
    let cluster = ControlPlane::shared_local().await?;
    let (file, key) = (tempfile::NamedTempFile::new()?, key("p256-sec1")?);
    let write = |authority| {
        let both = certificates::issue(&authority, 1, "ada", &key)? + &key;
        Outcome::Ok(fs::write(&file, both.replace('\n', "\r\n"))?)
    };
    write(cluster.client_certificate("not-a-ca", None)?)?;
    let user = json!({ "client-certificate": file.path(), "client-key": file.path() });
    let client = Client::try_from(config_as(&cluster, user)?)?;
    assert_eq!(get(&client, "/api").await?, 401);

    write(cluster.client_ca()?)?;
    assert_eq!(username(&client).await?, "ada");
    Ok(())
}

#[tokio::test]
async fn a_key_of_another_certificate_is_refused() -> Outcome {
    let cluster = ControlPlane::shared_local().await?;
    let certificate = cluster.client_certificate("ada", None)?.certificate_pem;
    let user = json!({ "client-certificate-data": base64(&certificate), "client-key-data": base64(&key("p256-sec1")?) });
    assert_mentions(config_as(&cluster, user).unwrap_err(), &["ada", "is not the key of"]);
    Ok(())
}

#[tokio::test]
async fn impersonation_carries_the_user_uid_groups_and_extras() -> Outcome {
    let cluster = ControlPlane::shared().await?;
    let extra = json!({ "example.com/a b%": ["x", "y"] });
    let user = json!({
        "token": cluster.token().await?,
        "as": "zoë", "as-uid": "7", "as-groups": ["red", "blue"], "as-user-extra": extra,
    });
    assert_eq!(
        user_info(&config_as(&cluster, user)?.try_into()?).await?,
        json!({ "username": "zoë", "uid": "7", "groups": ["red", "blue", "system:authenticated"], "extra": extra })
    );
    Ok(())
}
