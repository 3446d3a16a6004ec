use std::{fs, path::Path};

use kube_client::{
    Client, Config,
    config::{Environment, KubeConfigOptions, Kubeconfig},
};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{Outcome, assert_mentions, authorization, base64, config, kubeconfig_text};

const PLAIN: &str = "\
current-context: main
clusters:
- name: lab
  cluster:
    server: https://127.0.0.1:6443
users:
- name: ada
  user:
    token: s3cret
contexts:
- name: main
  context:
    cluster: lab
    user: ada
    namespace: team
";

fn server() -> Value {
    json!({ "server": "https://127.0.0.1:6443" })
}

async fn summary(config: &Config) -> Outcome<Value> {
    let header = if config.auth_info.exec.is_some() { None } else { authorization(config).await? };
    Ok(json!({
        "server": config.cluster_url.to_string().trim_end_matches('/'),
        "namespace": config.default_namespace,
        "token": header.as_ref().and_then(|header| header.strip_prefix("Bearer ")),
    }))
}

#[tokio::test]
async fn the_fixtures_resolve_as_in_kubectl() -> Outcome {
    let mut cases = 0;
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/kubeconfigs"))? {
        let folder = entry?.path();
        if !folder.is_dir() {
            continue;
        }
        cases += 1;
        let expected: Value = serde_json::from_slice(&fs::read(folder.join("expected.json"))?)?;
        let names = expected["kubeconfig"].as_array().unwrap().iter().map(|name| name.as_str().unwrap());
        let list = std::env::join_paths(
            names.map(|name| if name.is_empty() { "".into() } else { folder.join(name) }),
        )?;
        let config = Environment::empty().with_var("KUBECONFIG", list).infer();

        if folder.ends_with("unquoted-number-name") {
            assert_eq!(config?.default_namespace, "team-a");
        } else if folder.ends_with("unquoted-yes-no-name") {
            assert_eq!(config?.default_namespace, "no");
        } else if let Some(text) = expected["error_mentions"].as_str() {
            let message = config.unwrap_err().to_string();
            assert_mentions(&message, &[folder.to_str().unwrap()]);
            assert_mentions(message.replace(folder.to_str().unwrap(), ""), &[text]);
        } else {
            let server = expected["server"].as_str().unwrap().trim_end_matches('/');
            let expected =
                json!({ "server": server, "namespace": expected["namespace"], "token": expected["token"] });
            assert_eq!(summary(&config?).await?, expected, "{folder:?}");
        }
    }
    assert_eq!(cases, 20);
    Ok(())
}

#[tokio::test]
async fn a_file_means_the_same_however_it_is_saved() -> Outcome {
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}# é\r\n{}", PLAIN.replace('\n', "\r\n"))
            .encode_utf16()
            .flat_map(unit)
            .collect::<Vec<_>>()
    };
    let token = |form: &str| PLAIN.replace("token: s3cret", form);
    let texts = [
        PLAIN.replace('\n', "\r"),
        PLAIN.replace('\n', " \t\n"),
        format!("%YAML 1.1\n---\n{PLAIN}...\n"),
        format!("{PLAIN}---\nnot: [yaml"),
        format!("current-context: other\nusers: [{{name: ada, user: {{username: x}}}}]\n{PLAIN}"),
        format!("x: &t s3cret\n{}", token("token: *t")),
        format!("x: &t {{token: s3cret}}\n{}", token("<<: [*t, {token: other}]")),
        format!("x: &t {{token: other}}\n{}", token("<<: *t\n    token: s3cret")),
        format!("x: &t {{token: s3cret}}\n{}", token("token: other\n    <<: *t")),
        token("token: |\n      s3cret"),
        token("token: !!str s3cret # mine"),
        token(&format!("token:\n{}      s3cret", "# an old token\n".repeat(2000))),
        token(&format!("token: !!binary {}", base64("s3cret"))),
        token("token: s3cret\n    tokenFile: ''\n    client-key-data: \"\"\n    as: ''\n    Token: other"),
        token("token: s3cret\n    tokenFile: no-such-file"),
        PLAIN.replace("6443", "6443/?a=b#c\n    insecure-skip-tls-verify: yes"),
        PLAIN.replace("https", "HTTPS"),
        // Only the chosen context is validated.
        PLAIN.replace(
            "clusters:",
            "clusters:\n-\n- name: bare\n- name: bad\n  cluster: {certificate-authority-data: '?'}",
        ),
        PLAIN.replace(
            "users:",
            "users:\n- user: null\n- {name: half, user: {exec: {interactiveMode: x, args: [~]}}}",
        ),
        PLAIN.replace(
            "contexts:",
            "contexts:\n- {name: empty, context: {}}\n- {name: lost, context: {cluster: x}}",
        ),
    ];
    for bytes in
        texts.map(String::into_bytes).into_iter().chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)])
    {
        let shown = String::from_utf8_lossy(&bytes);
        let config = Kubeconfig::from_bytes(&bytes).and_then(Config::try_from).expect(&shown);
        let expected = json!({ "server": "https://127.0.0.1:6443", "namespace": "team", "token": "s3cret" });
        assert_eq!(summary(&config).await?, expected, "{shown}");
    }
    Ok(())
}

#[test]
fn null_is_empty_text_and_an_unquoted_number_keeps_its_spelling() -> Outcome {
    let text = "users: [~, {user: {exec: {args: [~, 1.10, 1e3, 007, no], provideClusterInfo: null}}}]";
    let user = Kubeconfig::from_yaml(text)?.auth_infos.remove(1).auth_info;
    let exec = user.and_then(|user| user.exec).unwrap();
    assert_eq!(exec.args.unwrap(), ["", "1.10", "1e3", "007", "no"]);
    assert!(!exec.provide_cluster_info);
    Ok(())
}

#[tokio::test]
async fn credentials_are_not_sent_in_the_clear() -> Outcome {
    for server in ["127.0.0.1:8001", "http://127.0.0.1:8001"] {
        let config = config(json!({ "server": server }), json!({ "token": "s3cret", "as": "bob" }))?;
        assert_eq!(config.cluster_url, "http://127.0.0.1:8001/");
        assert_eq!(authorization(&config).await?, None);
        assert_eq!(config.auth_info.impersonate.as_deref(), Some("bob"));
    }
    Ok(())
}

#[tokio::test]
async fn a_password_comes_from_the_user_or_the_url() -> Outcome {
    let expected = Some(format!("Basic {}", base64("ada:p@ss")));
    assert_eq!(
        authorization(&config(server(), json!({ "username": "ada", "password": "p@ss" }))?).await?,
        expected
    );
    assert_eq!(
        authorization(&config(json!({ "server": "https://ada:p%40ss@127.0.0.1" }), json!({}))?).await?,
        expected
    );
    Ok(())
}

#[tokio::test]
async fn the_first_file_supplies_a_whole_entry_and_options_override_the_context() -> Outcome {
    let first = Kubeconfig::from_yaml(
        "current-context: ''\nusers: [{name: ada, user: {as: bob}}, {name: eve, user: {token: e}}]",
    )?;
    let merged = first.merge(Kubeconfig::from_yaml(PLAIN)?)?;
    let choose = |options| {
        let merged = merged.clone();
        async move { Config::from_custom_kubeconfig(merged, &options).await }
    };
    assert_eq!(summary(&choose(Default::default()).await?).await?["token"], Value::Null);
    let as_eve = KubeConfigOptions { user: Some("eve".into()), ..Default::default() };
    assert_eq!(summary(&choose(as_eve).await?).await?["token"], "e");

    let absent = || Some("absent".into());
    for (options, kind) in [
        (KubeConfigOptions { context: absent(), ..Default::default() }, "no context"),
        (KubeConfigOptions { cluster: absent(), ..Default::default() }, "no cluster"),
        (KubeConfigOptions { user: absent(), ..Default::default() }, "no user"),
    ] {
        assert_mentions(choose(options).await.unwrap_err(), &[kind, "absent"]);
    }
    Ok(())
}

#[test]
fn relative_paths_start_at_the_file_but_a_bare_command_stays() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("config");
    let users = "- {name: a, user: {client-key: sub/../k, exec: {command: ./bin/x}}}\n- {name: b, user: {exec: {command: x}}}";
    fs::write(&path, format!("users:\n{users}"))?;
    let users: Vec<_> =
        Kubeconfig::read_from(path)?.auth_infos.into_iter().filter_map(|entry| entry.auth_info).collect();
    let command = |index: usize| users[index].exec.as_ref().and_then(|exec| exec.command.as_deref());
    assert_eq!(users[0].client_key.as_deref(), folder.path().join("k").to_str());
    assert_eq!((command(0), command(1)), (folder.path().join("bin/x").to_str(), Some("x")));
    Ok(())
}

#[test]
fn an_error_names_the_file_the_entry_and_the_cause_but_no_credential() -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("broken.yaml");
    let cluster = |field: &str, value: &str, cause| {
        let mut cluster =
            json!({ "server": "https://127.0.0.1", "insecure-skip-tls-verify": field.ends_with("data") });
        cluster[field] = value.into();
        (kubeconfig_text(cluster, json!({})), "cluster \"lab\"", cause)
    };
    let user = |user, cause| (kubeconfig_text(server(), user), "user \"ada\"", cause);
    let v1 = "client.authentication.k8s.io/v1";
    let syntax = |form, place, cause| (PLAIN.replace("user:\n    token: s3cret", form), place, cause);
    for (text, entry, cause) in [
        cluster("server", "", "no server"),
        cluster("server", "ftp://u:s3cret@h", "schemes"),
        cluster("server", "https://u:s3cret@h:99999", "port"),
        cluster("proxy-url", "socks4://u:s3cret@h", "proxy-url"),
        cluster("certificate-authority", "absent.crt", "absent.crt"),
        cluster("certificate-authority", "broken.yaml", "no PEM certificate"),
        cluster("certificate-authority-data", "YQ==", "insecure-skip-tls-verify"),
        user(json!({ "token": "s3cret", "username": "a" }), "both set"),
        user(json!({ "token": "s3cret\nx: y" }), "line break"),
        user(json!({ "tokenFile": "absent" }), "absent"),
        user(json!({ "tokenFile": "eyJhbGci.s3cret" }), "where a path belongs"),
        user(json!({ "client-certificate": "a", "client-certificate-data": "YQ==" }), "both set"),
        user(json!({ "client-certificate-data": "YQ==" }), "needs client-key"),
        user(
            json!({ "client-certificate-data": "YQ==", "client-key-data": "s3cret!" }),
            "client-key-data is not valid base64",
        ),
        user(json!({ "as-groups": ["g"] }), "need a user"),
        user(json!({ "as": "a\r\nAuthorization: s3cret" }), "header"),
        user(
            json!({ "auth-provider": { "name": "gcp", "config": { "access-token": "s3cret" } } }),
            "not supported",
        ),
        user(json!({ "exec": { "apiVersion": v1 } }), "no command"),
        user(json!({ "exec": { "apiVersion": v1, "command": "x" } }), "interactiveMode"),
        user(json!({ "exec": { "command": "x", "args": ["s3cret"] } }), "apiVersion"),
        syntax("user: s3cret", "users[0].user", "expected a map"),
        syntax("user: {as-groups: s3cret}", "as-groups", "found text"),
        syntax("user: {token: [s3cret]}", "token", "found a list"),
        syntax("user: {token: *s3cret}", "line 8", "anchor"),
        syntax("user: {token: \"s3cret}", "line", "column"),
        (format!("kind: Secret\n{PLAIN}"), "kind", "must be Config"),
    ] {
        fs::write(&path, &text)?;
        let error = Kubeconfig::read_from(&path).and_then(Config::try_from).expect_err(&text);
        assert_mentions(&error, &["broken.yaml", entry, cause]);
        assert!(!format!("{error} {error:?}").contains("s3cret"), "{error}");
    }
    Ok(())
}

#[test]
fn a_file_that_cannot_be_parsed_is_refused_with_the_line() {
    let json = kubeconfig_text(server(), json!({}));
    let replaced = |old, new| PLAIN.replace(old, new).into_bytes();
    let cut_utf16 = "\u{feff}a: b\nc".encode_utf16().flat_map(u16::to_le_bytes).chain([0]).collect();
    for (bytes, place) in [
        (format!("// note\n{PLAIN}").into_bytes(), "line 1: expected a map, found text"),
        (format!("// note\n{json}").into_bytes(), "line 1: expected a map, found text"),
        (format!("# fine\n\n; note\n{PLAIN}").into_bytes(), "line 3: expected a map, found text"),
        (b"\n- a\n- b".to_vec(), "line 2: expected a map, found a list"),
        (replaced("users:", "// note\nusers:"), "line 6"),
        (replaced("token: s3cret", "token: [s3cret]"), "line 9: users[0].user.token"),
        (replaced("token: s3cret", "s3cret"), "line 9: users[0].user: expected a map"),
        (replaced("6443", "6443\n    insecure-skip-tls-verify: maybe"), "line 6: clusters[0]"),
        (replaced("token: s3cret", "<<: s3cret"), "line 9: `<<` needs a map"),
        (replaced("token: s3cret", "[a]: s3cret"), "line 9: a key is not text"),
        (format!("{PLAIN}kind: Secret").into_bytes(), "line 16: kind must be Config"),
        ([PLAIN.as_bytes(), b"# caf\xe9"].concat(), "line 16 is not UTF-8"),
        (cut_utf16, "line 2 is not UTF-16LE"),
        (PLAIN.encode_utf16().flat_map(u16::to_be_bytes).collect(), "line 1"),
    ] {
        let message = Kubeconfig::from_bytes(&bytes).unwrap_err().to_string();
        assert_mentions(&message, &[place]);
        assert!(!message.contains("s3cret"), "{message}");
    }
}

#[test]
fn debug_output_holds_no_credential() -> Outcome {
    let cluster =
        json!({ "server": "https://u:s3cret@127.0.0.1", "proxy-url": "http://u:s3cret@127.0.0.1:1" });
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1beta1", "command": "x", "provideClusterInfo": true,
        "args": ["s3cret"], "env": [{ "name": "KEY", "value": "s3cret" }],
    });
    let user = json!({ "token": "s3cret", "Token": "s3cret", "client-key-data": "s3cret", "exec": exec });
    let kubeconfig = Kubeconfig::from_yaml(&kubeconfig_text(cluster, user))?;
    let mut config = Config::try_from(kubeconfig.clone())?;
    config.headers.push(("x-key".parse()?, "s3cret".parse()?));
    let layers = {
        use kube_client::client::ConfigExt;
        (
            config.auth_layer()?,
            config.extra_headers_layer()?,
            config.base_uri_layer(),
            config.rustls_client_config()?,
        )
    };
    let shown = format!("{kubeconfig:?} {config:?} {layers:?} {:?}", Client::try_from(config.clone())?);
    assert!(shown.contains("ada") && !shown.contains("s3cret"), "{shown}");
    Ok(())
}

#[test]
fn writing_a_kubeconfig_back_loses_nothing() -> Outcome {
    let cluster = json!({ "server": "https://h", "future": 1, "extensions": [{ "name": "t", "extension": [true, null] }] });
    let text = kubeconfig_text(cluster, json!({ "token": "s3cret", "as-user-extra": { "k": ["v"] } }));
    assert_eq!(serde_json::to_value(Kubeconfig::from_yaml(&text)?)?, text.parse::<Value>()?);
    Ok(())
}

#[test]
fn a_self_contained_kubeconfig_runs_nothing_and_reads_no_file() -> Outcome {
    let check = |cluster, user| {
        Outcome::Ok(Kubeconfig::from_yaml(&kubeconfig_text(cluster, user))?.require_self_contained())
    };
    check(server(), json!({ "token": "t", "tokenFile": "", "exec": null }))??;
    assert_mentions(
        check(json!({ "certificate-authority": "x" }), json!({}))?.unwrap_err(),
        &["lab", "certificate-authority"],
    );
    for (field, value) in [
        ("exec", json!({})),
        ("auth-provider", json!({})),
        ("tokenFile", json!("x")),
        ("client-certificate", json!("x")),
        ("client-key", json!("x")),
    ] {
        assert_mentions(check(server(), json!({ field: value }))?.unwrap_err(), &["ada", field]);
    }
    Ok(())
}

#[test]
fn aliases_nesting_and_size_have_limits() {
    let chain = |length, form: &str| {
        let link = |n: usize| format!("a{n}: &a{n} {}\n", form.replace('_', &format!("*a{}", n - 1)));
        format!("a0: &a0 {{k: v}}\n{}", (1..length).map(link).collect::<String>())
    };
    for (text, cause) in [
        (chain(30, "[_, _, _, _, _, _, _, _, _]"), "limit of 64 MiB"),
        (chain(60, "{<<: [_, _]}"), "limit of 64 MiB"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(1 << 17), "*a, ".repeat(1000)), "limit of 64 MiB"),
        (chain(1000, "[_]"), "limit of 64 levels"),
        (format!("a: {}", "[".repeat(100_000)), "limit"),
        (format!("a:\n{}x", "- ".repeat(100_000)), "limit of 64 levels"),
        ("a: &a [*a]".into(), "refers to itself"),
        (" ".repeat((16 << 20) + 1), "limit of 16 MiB"),
    ] {
        assert_mentions(Kubeconfig::from_yaml(&text).unwrap_err(), &[cause]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

    #[test]
    fn damage_causes_no_panic_and_shows_no_token(edits in prop::collection::vec((0..PLAIN.len(), "[\\[\\]{}&*!|>'\"%@:#?\t\n -]"), 1..4)) {
        let mut text = PLAIN.to_owned();
        for (at, character) in edits {
            text.replace_range(at..=at, &character);
        }
        if let Err(error) = Kubeconfig::from_yaml(&text).and_then(Config::try_from) {
            prop_assert!(!error.to_string().contains("s3cret"), "{error}");
        }
    }
}

#[test]
fn users_are_equal_only_if_their_secrets_are() -> Outcome {
    let user = |text: &str| Outcome::Ok(Kubeconfig::from_yaml(text)?.auth_infos.remove(0).auth_info);
    assert_eq!(user(PLAIN)?, user(PLAIN)?);
    assert_ne!(user(PLAIN)?, user(&PLAIN.replace("s3cret", "other"))?);
    Ok(())
}
