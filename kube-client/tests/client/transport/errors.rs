//! How errors are copied and printed.

use std::{collections::HashMap, mem::discriminant, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::{
    Api, Client, Config, Error,
    api::{Patch, PatchParams},
    config::{Environment, Kubeconfig},
    discovery::DiscoveryError,
    error::ResponseError,
};
use serde_json::json;

use super::{Outcome, cluster_entry, config, connections::proxied, get};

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
        Error::Timeout(Duration::from_secs(1)),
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
