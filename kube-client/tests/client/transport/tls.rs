use kube_client::{Client, Error, client::ConnectError};
use kube_testkit::ControlPlane;
use rcgen::{BasicConstraints, CertificateParams, IsCa, date_time_ymd};
use serde_json::{Value, json};

use super::{
    Outcome, assert_mentions, cluster_entry, config, get,
    tls_server::{TlsServer, answer_all, for_loopback},
};

/// The error, if the handshake fails.
async fn refusal(cluster: Value) -> Outcome<Option<String>> {
    match get(&Client::try_from(config(cluster, json!({}))?)?, "/version").await {
        Err(Error::Service(error)) if error.is::<ConnectError>() => Ok(Some(error.to_string())),
        outcome => Ok(outcome.map(|_| None)?),
    }
}

#[tokio::test]
async fn an_unknown_authority_is_refused_unless_verification_is_off() -> Outcome {
    let cluster = ControlPlane::shared().await?;
    let other = rcgen::generate_simple_self_signed([])?.cert.pem();
    for entry in [json!({ "server": cluster.url() }), cluster_entry(cluster.url(), &other)] {
        assert_mentions(refusal(entry).await?.unwrap(), &[cluster.url(), "UnknownIssuer"]);
    }
    assert_eq!(refusal(cluster_entry(cluster.url(), &(other + cluster.ca_pem()))).await?, None);
    assert_eq!(refusal(json!({ "server": cluster.url(), "insecure-skip-tls-verify": true })).await?, None);
    Ok(())
}

#[tokio::test]
async fn damaged_blocks_of_a_ca_bundle_are_skipped() -> Outcome {
    let cluster = ControlPlane::shared().await?;
    let (ca, other) = (cluster.ca_pem(), rcgen::generate_simple_self_signed([])?.cert.pem());
    let file = tempfile::NamedTempFile::new()?;
    for damaged in [
        other.replacen("\nMI", "\n?!", 1),
        other.replacen("\nMI", "\nAA", 1),
        other.replacen("CERTIFICATE-----", "CERTIFICATE---", 1),
        other.replace("-----END CERTIFICATE-----", ""),
        format!("{}\n", &other[..100]),
    ] {
        for bundle in [format!("{damaged}{ca}"), format!("{ca}{damaged}")] {
            assert_eq!(refusal(cluster_entry(cluster.url(), &bundle)).await?, None, "{bundle}");

            std::fs::write(&file, &bundle)?;
            let mut config = cluster.config().await?;
            (config.root_cert, config.root_cert_file) = (None, Some(file.path().into()));
            assert_eq!(get(&config.try_into()?, "/version").await?, 200);
        }
        assert!(refusal(cluster_entry(cluster.url(), &damaged)).await.is_err(), "nothing is left to trust");
    }
    let commented_out = format!("{other}# {ca}");
    assert_mentions(
        refusal(cluster_entry(cluster.url(), &commented_out)).await?.unwrap(),
        &["UnknownIssuer"],
    );
    Ok(())
}

#[tokio::test]
async fn a_ca_bundle_may_have_comments_that_are_not_utf_8() -> Outcome {
    let cluster = ControlPlane::shared().await?;
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, [b"# Autorit\xe9 racine\n", cluster.ca_pem().as_bytes()].concat())?;
    let mut config = cluster.config().await?;
    (config.root_cert, config.root_cert_file) = (None, Some(file.path().into()));
    assert_eq!(get(&config.try_into()?, "/version").await?, 200);
    Ok(())
}

#[tokio::test]
async fn tls_server_name_replaces_the_host() -> Outcome {
    let cluster = ControlPlane::shared().await?;
    let mut entry = cluster_entry(cluster.url(), cluster.ca_pem());
    entry["tls-server-name"] = "kubernetes.default.svc".into();
    assert_eq!(refusal(entry.clone()).await?, None);
    entry["tls-server-name"] = "other.test".into();
    assert_mentions(refusal(entry).await?.unwrap(), &["not valid for name", "other.test"]);
    Ok(())
}

#[tokio::test]
async fn the_real_servers_own_certificate_is_trusted_as_the_ca() -> Outcome {
    let cluster = ControlPlane::shared_local().await?;
    let own = std::fs::read_to_string(cluster.folder().unwrap().join("server.crt"))?;
    let own = own.split_inclusive("-----END CERTIFICATE-----").next().unwrap();
    assert_eq!(refusal(cluster_entry(cluster.url(), own)).await?, None);
    Ok(())
}

#[tokio::test]
async fn an_exact_match_is_still_checked_for_name_and_dates() -> Outcome {
    type Change = fn(&mut CertificateParams);
    let cases: [(Change, _); 4] = [
        (|_| {}, None),
        (|params| params.subject_alt_names.clear(), Some("not valid for name")),
        (|params| params.not_after = date_time_ymd(2001, 1, 1), Some("expired")),
        (|params| params.not_before = date_time_ymd(3001, 1, 1), Some("not valid yet")),
    ];
    for is_ca in [IsCa::NoCa, IsCa::Ca(BasicConstraints::Unconstrained)] {
        for (change, complaint) in cases {
            let mut params = for_loopback();
            params.is_ca = is_ca;
            change(&mut params);
            let server = TlsServer::start(params, answer_all).await?;
            let refused = refusal(cluster_entry(&server.url, &server.certificate_pem)).await?;
            assert_eq!(refused.is_some(), complaint.is_some(), "{refused:?}");
            assert_mentions(refused.unwrap_or_default(), complaint.as_slice());
        }
        let mut params = for_loopback();
        params.is_ca = is_ca;
        let lookalike = TlsServer::start(params.clone(), answer_all).await?;
        let genuine = params.self_signed(&rcgen::KeyPair::generate()?)?.pem();
        assert!(refusal(cluster_entry(&lookalike.url, &genuine)).await?.is_some());
    }
    Ok(())
}

/// A provider is installed for a whole process, so this test runs itself again in one that has *ring*.
#[tokio::test]
async fn the_installed_provider_or_else_the_built_in_one_decides_what_is_supported() -> Outcome {
    const INSTALL_RING: &str = "KUBE_TEST_INSTALL_RING";
    if std::env::var_os(INSTALL_RING).is_some() {
        #[allow(deprecated)]
        rustls::crypto::ring::default_provider().install_default().unwrap();
        return check_algorithms(false).await;
    }
    let mut again = tokio::process::Command::new(std::env::current_exe()?);
    let again = again.arg("the_installed_provider_or_else").env(INSTALL_RING, "1").output().await?;
    assert_mentions(String::from_utf8_lossy(&again.stdout), &["ok. 1 passed"]);
    check_algorithms(cfg!(feature = "aws-lc-rs")).await
}

/// What rustls cannot verify gets a plain message, whose advice works.
async fn check_algorithms(is_aws_lc: bool) -> Outcome {
    const PIN: &str = "the server's own certificate as the certificate-authority";
    let fixture = |name: &str| format!("{}/tests/fixtures/{name}.pem", env!("CARGO_MANIFEST_DIR"));
    let cases: [(&str, &[&str]); 8] = [
        ("ordinary", &[]),
        ("rsa-sha512", &[]),
        ("marked-ca", &["marked as a CA (CA:TRUE)", "reissue it with CA:FALSE", PIN]),
        ("ecdsa-sha512", &["signed with ECDSA and SHA-512", "SHA-256", PIN]),
        ("rsa-sha1", &["signed with RSA and SHA-1", "SHA-256", PIN]),
        ("p521-issuer", &["P-521", "P-384", PIN]),
        ("p521-key", &["ended the TLS handshake", "P-384"]),
        ("self-signed-sha512", &["UnknownIssuer"]),
    ];
    let mut builder = ControlPlane::builder();
    for (name, _) in cases {
        let certificate = fixture(&format!("certificates/{name}"));
        let key = fixture(if name == "p521-key" { "keys/p521-pkcs8" } else { "keys/p256-pkcs8" });
        builder = builder.apiserver_arg(format!("--tls-sni-cert-key={certificate},{key}:{name}.test"));
    }
    let cluster = builder.start().await?;

    for (name, parts) in cases {
        let parts = if is_aws_lc && ["ecdsa-sha512", "p521-issuer", "p521-key"].contains(&name) {
            &[]
        } else {
            parts
        };
        let trusting = |authority: &str| {
            refusal(json!({
                "server": cluster.url(),
                "tls-server-name": format!("{name}.test"),
                "certificate-authority": fixture(&format!("certificates/{authority}")),
            }))
        };
        let message = trusting("authorities").await?.unwrap_or_default();
        assert_eq!(message.is_empty(), parts.is_empty(), "{name}: {message}");
        assert!(message.len() < 300 && !message.contains("other error"), "{message}");
        assert_mentions(message, parts);
        if name != "p521-key" {
            assert_eq!(trusting(name).await?, None, "{name}");
        }
    }

    let user = json!({ "client-certificate": fixture("certificates/p521-key"), "client-key": fixture("keys/p521-pkcs8") });
    match config(json!({ "server": cluster.url() }), user) {
        Ok(_) => assert!(is_aws_lc),
        Err(error) => {
            assert!(!is_aws_lc);
            assert_mentions(
                error,
                &["ada", "client-key", "P-521, which is not supported", "aws-lc-rs", "P-256"],
            );
        }
    }
    Ok(())
}
