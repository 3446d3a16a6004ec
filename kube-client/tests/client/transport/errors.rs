//! How errors are copied and printed.

use std::{collections::HashMap, error::Error as _, io, mem::discriminant};

use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{
    Api, Client, Config, Error,
    api::{Patch, PatchParams},
    client::Body,
    config::{Environment, Kubeconfig},
    core::error_chain::ErrorChain,
    discovery::DiscoveryError,
    error::{ResponseError, Status},
};
use serde_json::json;

use super::{
    Outcome, assert_mentions, cluster_entry, config, connections::proxied, get, soon, stacks::hand_built,
    watch,
};

/// Errors of configuration, TLS, credentials and connecting, each with words of its root cause.
async fn failures_before_sending() -> Outcome<Vec<(Error, &'static str)>> {
    let folder = tempfile::tempdir()?;
    let absent = folder.path().join("absent");
    let (proxy, client, _) = proxied(|_| {}).await?;
    let usable = proxy.config().await?;
    let with = |change: &dyn Fn(&mut Config)| {
        let mut config = usable.clone();
        change(&mut config);
        Client::try_from(config).unwrap_err()
    };
    let infer = |environment: Environment| Error::InferConfig(environment.infer().unwrap_err());
    let pod = Environment::empty()
        .with_var("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .with_var("KUBERNETES_SERVICE_PORT", "1")
        .with_service_account_dir(&absent);
    let request = async |cluster, user| {
        Outcome::Ok(get(&config(cluster, user)?.try_into()?, "/api").await.unwrap_err())
    };
    let other_ca = rcgen::generate_simple_self_signed([])?.cert.pem();
    let plugin =
        json!({ "exec": { "apiVersion": "client.authentication.k8s.io/v1beta1", "command": absent } });

    let mut failures = vec![
        (infer(Environment::empty()), "neither KUBECONFIG"),
        (infer(Environment::empty().with_var("KUBECONFIG", folder.path())), "os error"),
        (infer(pod), "os error 2"),
        (Kubeconfig::read_from(&absent).unwrap_err().into(), "os error 2"),
        (Kubeconfig::from_yaml("users: 1").unwrap_err().into(), "found a number"),
        (with(&|config| config.proxy_url = "ftp://127.0.0.1".parse().ok()), "schemes"),
        (with(&|config| config.tls_server_name = Some("a b".into())), "not a valid TLS server name"),
        (with(&|config| config.root_cert = Some(vec![vec![0]])), "valid X.509"),
        (with(&|config| config.auth_info.token = Some("a\nb".into())), "line break"),
        (request(cluster_entry(proxy.url(), proxy.ca_pem()), plugin).await?, "os error 2"),
        (request(cluster_entry(proxy.url(), &other_ca), json!({})).await?, "UnknownIssuer"),
    ];
    proxy.refuse();
    failures.push((get(&client, "/api").await.unwrap_err(), "Connection refused"));
    Ok(failures)
}

#[tokio::test]
async fn an_error_is_duplicated_unless_it_holds_a_foreign_one() -> Outcome {
    let (_proxy, client, namespace) = proxied(|_| {}).await?;
    let maps = Api::<ConfigMap>::namespaced(client.clone(), &namespace);
    let not_json = Patch::Merge(HashMap::from([((1, 2), 3)]));
    let mut errors = vec![
        maps.get("absent").await.unwrap_err(),
        maps.get("..").await.unwrap_err(),
        maps.patch("a", &PatchParams::default(), &not_json).await.unwrap_err(),
        client.request::<u8>(http::Request::get("/api").body(Vec::new())?).await.unwrap_err(),
        ResponseError::Truncated.into(),
        DiscoveryError::MissingKind("Gadget".into()).into(),
        Error::Service(io::Error::from(io::ErrorKind::TimedOut).into()),
        Error::Revoked,
    ];
    errors.extend(failures_before_sending().await?.into_iter().map(|(error, _)| error));
    for error in errors {
        let copy = error.duplicate().ok_or_else(|| format!("no copy of {error:?}"))?;
        assert_eq!((discriminant(&copy), copy.to_string()), (discriminant(&error), error.to_string()));
    }
    assert!(Error::Service("mine".into()).duplicate().is_none());
    Ok(())
}

/// What anyhow's `{:#}` prints, after checking that no source's message is in it twice.
#[track_caller]
fn printed_with_sources(error: Error) -> String {
    let error = anyhow::Error::new(error);
    let printed = format!("{error:#}");
    for source in error.chain().skip(1) {
        assert_eq!(printed.matches(&source.to_string()).count(), 1, "{printed}");
    }
    printed
}

#[tokio::test]
async fn a_message_names_its_cause_once() -> Outcome {
    for (error, cause) in failures_before_sending().await? {
        let message = error.to_string();
        assert_eq!(message.matches(cause).count(), 1, "{cause} in: {message}");
        assert_eq!(ErrorChain(&error).to_string(), message);
    }
    Ok(())
}

#[tokio::test]
async fn a_failed_connection_is_described_once_and_keeps_its_sources() -> Outcome {
    for disable_http2 in [false, true] {
        let (proxy, client, namespace) = proxied(|config| config.disable_http2 = disable_http2).await?;
        let hand_built = hand_built(&proxy.config().await?)?;
        let body = watch(&client, &namespace).await?;
        proxy.refuse();
        proxy.cut();

        let lost = soon(body.collect_bytes()).await.unwrap_err();
        assert!(lost.source().is_some_and(|source| source.is::<hyper::Error>()), "{lost:?}");
        assert_mentions(&lost, &["the connection was lost"]);
        printed_with_sources(lost);

        let refused = get(&hand_built, "/api").await.unwrap_err();
        assert_mentions(&refused, &["refused the connection"]);
        assert_mentions(printed_with_sources(refused), &["os error"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_status_and_a_services_own_error_are_in_the_message_and_in_the_chain() -> Outcome {
    let (_proxy, client, namespace) = proxied(|_| {}).await?;
    let refused = Api::<ConfigMap>::namespaced(client, &namespace).get("absent").await.unwrap_err();
    assert_mentions(&refused, &["absent", "404"]);
    assert!(refused.source().is_some_and(|source| source.is::<Box<Status>>()));

    let failing =
        tower::service_fn(|_| async { Err::<http::Response<Body>, _>(io::Error::other("no luck")) });
    let failed = get(&Client::new(failing, "default"), "/").await.unwrap_err();
    assert_mentions(&failed, &["no luck"]);
    assert!(failed.source().is_some_and(|source| source.is::<io::Error>()));
    Ok(())
}
