//! No error about a Secret holds its data.

use k8s_openapi::api::{
    admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding},
    core::v1::Secret,
};
use kube_client::{
    Api, Error,
    api::{Patch, PatchParams, PostParams, ValidationDirective},
};
use kube_testkit::eventually;
use serde_json::{Value, json};

use super::{Outcome, from_json, sandbox};

/// As text, as base64, and as Go prints bytes.
const PASSWORD: [&str; 3] = ["hunter22", "aHVudGVyMjI", "104 117 110"];

fn assert_tells_only(error: &Error, diagnosis: &str) {
    let all = format!("{error} {error:?}");
    assert!(!PASSWORD.iter().any(|form| all.contains(form)), "{all}");
    assert!(error.to_string().contains(diagnosis), "{error}");
}

async fn secret() -> Outcome<Api<Secret>> {
    let (client, namespace) = sandbox().await?;
    secret_in(client, &namespace).await
}

async fn secret_in(client: kube_client::Client, namespace: &str) -> Outcome<Api<Secret>> {
    let secrets = Api::namespaced(client, namespace);
    let secret =
        json!({ "metadata": { "name": "a" }, "stringData": { "password": PASSWORD[0] }, "immutable": true });
    secrets.create(&PostParams::default(), &from_json(secret)).await?;
    Ok(secrets)
}

#[tokio::test]
async fn a_refusal_names_its_cause_and_quotes_no_data() -> Outcome {
    let secrets = secret().await?.with_field_validation(ValidationDirective::Strict);
    let whole = |field: &str, value: Value| json!({ "apiVersion": "v1", "kind": "Secret", field: value });
    for (patch, diagnosis) in [
        (Patch::Merge(json!({ "data": { "user": "not base64!" } })), "illegal base64 data"),
        (Patch::Strategic(json!({ "data": { "user": "not base64!" } })), "illegal base64 data"),
        (Patch::Merge(json!({ "data": 1 })), "cannot unmarshal"),
        (Patch::Merge(json!({ "date": {} })), "unknown field"),
        (Patch::Merge(json!({ "stringData": { "user": "ann" } })), "data: field is immutable"),
        (Patch::Merge(json!({ "metadata": { "labels": { "no spaces": "" } } })), "\"no spaces\""),
        (Patch::Apply(whole("stringData", json!({ "password": [PASSWORD[0]] }))), "withheld"),
    ] {
        let error = secrets.patch("a", &PatchParams::apply("test"), &patch).await.unwrap_err();
        assert_tells_only(&error, diagnosis);
    }
    assert_tells_only(&secrets.get("b").await.unwrap_err(), "secrets \"b\" not found");
    Ok(())
}

#[tokio::test]
async fn a_policy_that_quotes_the_data_is_only_named() -> Outcome {
    let cluster = kube_testkit::ControlPlane::builder().kubernetes_at_least("1.30").start().await?;
    let secrets = secret_in(cluster.client().await?, "default").await?;
    let (name, client) = (secrets.namespace().unwrap(), secrets.client());
    let rule = json!({ "apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["UPDATE"] });
    let constraints = json!({
        "resourceRules": [rule],
        "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": name } },
    });
    let check = json!({ "expression": "false", "messageExpression": "'weak: ' + object.data.password", "reason": "Forbidden" });
    let policy = json!({ "metadata": { "name": name }, "spec": { "matchConstraints": constraints, "validations": [check] } });
    Api::<ValidatingAdmissionPolicy>::all(client.clone())
        .create(&PostParams::default(), &from_json(policy))
        .await?;
    let binding = json!({ "metadata": { "name": name }, "spec": { "policyName": name, "validationActions": ["Deny"] } });
    Api::<ValidatingAdmissionPolicyBinding>::all(client.clone())
        .create(&PostParams::default(), &from_json(binding))
        .await?;

    let patch = Patch::Merge(json!({ "metadata": { "labels": { "a": "b" } } }));
    let error = eventually("the policy", || async {
        secrets.patch("a", &PatchParams::default(), &patch).await.err()
    })
    .await;
    assert_tells_only(&error, &format!("ValidatingAdmissionPolicy '{name}'"));
    Ok(())
}
