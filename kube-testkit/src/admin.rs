//! The requests with which the kit sets tests up.

use std::hash::{BuildHasher, RandomState};

use http::{Method, header::CONTENT_TYPE};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_client::{
    Api, Client,
    client::Body,
    core::{DynamicObject, GroupVersionKind},
    discovery::{self, Scope},
};
use serde_json::{Value, json};

use crate::{Error, Result, error::BoxError, wait};

const TOKEN_SECONDS: u32 = 6 * 60 * 60;

pub(crate) struct Admin(pub(crate) Client);

impl Admin {
    pub(crate) async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, "application/json", Vec::new()).await
    }

    pub(crate) async fn create(&self, path: &str, object: &Value) -> Result<Value> {
        self.call(Method::POST, path, "application/json", object.to_string().into()).await
    }

    pub(crate) async fn apply(&self, path: &str, object: &Value) -> Result<Value> {
        let path = format!("{path}?fieldManager=kube-testkit&force=true");
        self.call(Method::PATCH, &path, "application/apply-patch+yaml", object.to_string().into()).await
    }

    pub(crate) async fn merge(&self, path: &str, patch: &Value) -> Result<Value> {
        self.call(Method::PATCH, path, "application/merge-patch+json", patch.to_string().into()).await
    }

    pub(crate) async fn delete(&self, path: &str) -> Result<()> {
        self.call(Method::DELETE, path, "application/json", Vec::new()).await.map(drop)
    }

    /// Applies an object of any kind. A namespaced one that names no namespace goes to `default`.
    pub(crate) async fn apply_object(&self, object: &Value) -> Result<()> {
        let (kind, name) = (&object["kind"], &object["metadata"]["name"]);
        let failed = || Error::request::<BoxError>(format!("apply the {kind} {name}"));
        if kind == "CustomResourceDefinition" {
            let crd = serde_json::from_value(object.clone()).map_err(|error| failed()(error.into()))?;
            return self.install_crd(&crd).await;
        }
        let apply = async {
            let object: DynamicObject = serde_json::from_value(object.clone())?;
            let kind =
                GroupVersionKind::try_from(object.types.as_ref().ok_or("it lacks apiVersion or kind")?)?;
            let (resource, capabilities) = discovery::pinned_kind(&self.0, &kind).await?;
            let namespace = object.metadata.namespace.as_deref().unwrap_or("default");
            let namespace = (capabilities.scope == Scope::Namespaced).then_some(namespace);
            Api::in_scope(self.0.clone(), namespace, &resource).apply("kube-testkit", &object).await?;
            Ok(())
        };
        apply.await.map_err(failed())
    }

    pub(crate) async fn issue_token(&self, namespace: &str, account: &str) -> Result<String> {
        let path =
            format!("/api/v1/namespaces/{}/serviceaccounts/{}/token", segment(namespace)?, segment(account)?);
        let issued = self.create(&path, &json!({ "spec": { "expirationSeconds": TOKEN_SECONDS } })).await?;
        let token = issued["status"]["token"].as_str().ok_or("the answer holds none");
        Ok(token.map_err(Error::request("request a token"))?.into())
    }

    async fn call(&self, method: Method, path: &str, content_type: &str, body: Vec<u8>) -> Result<Value> {
        let request = http::Request::builder().method(&method).uri(path).header(CONTENT_TYPE, content_type);
        let exchange = async {
            let response = self.0.send(request.body(Body::from(body))?).await?;
            let status = response.status();
            let bytes = response.into_body().collect_bytes().await?;
            let answer = serde_json::from_slice::<Value>(&bytes);
            if status.is_success() {
                return Ok::<_, BoxError>(answer?);
            }
            let answer = answer.unwrap_or_default();
            let message = answer["message"].as_str().unwrap_or_default();
            Err(format!("{status}: {message}").into())
        };
        exchange.await.map_err(Error::request(format!("{method} {path}")))
    }

    pub(crate) async fn create_namespace(&self) -> Result<String> {
        let name = unique_name("test");
        self.apply_namespace(&name).await?;
        Ok(name)
    }

    pub(crate) async fn apply_namespace(&self, name: &str) -> Result<()> {
        let metadata = json!({ "name": name, "labels": { "app.kubernetes.io/managed-by": "kube-testkit" } });
        let namespace = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata });
        self.apply(&format!("/api/v1/namespaces/{}", segment(name)?), &namespace).await?;
        // A full cluster admits no pod until the namespace has this account.
        self.apply_service_account(name, "default").await
    }

    pub(crate) async fn apply_service_account(&self, namespace: &str, name: &str) -> Result<()> {
        let account = json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": { "name": name } });
        self.apply(&format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}"), &account)
            .await
            .map(drop)
    }

    /// Creates an object whose owner does not exist, and waits until it is gone.
    pub(crate) async fn await_garbage_collection(&self) -> Result<()> {
        let (path, name) = ("/api/v1/namespaces/kube-system/configmaps", unique_name("garbage"));
        let owner = json!({ "apiVersion": "v1", "kind": "ConfigMap", "name": "absent", "uid": name });
        self.create(path, &json!({ "metadata": { "name": name, "ownerReferences": [owner] } })).await?;
        wait::until("an orphan to be deleted", || async {
            let found = self.get(&format!("{path}?fieldSelector=metadata.name%3D{name}")).await;
            found.is_ok_and(|list| list["items"][0].is_null())
        })
        .await
    }

    pub(crate) async fn install_crd(&self, crd: &CustomResourceDefinition) -> Result<()> {
        let (group, plural) = (&crd.spec.group, &crd.spec.names.plural);
        let name = format!("{plural}.{group}");
        let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}", segment(&name)?);
        self.apply(&path, &json!(crd)).await?;

        // A list would need the webhook, whose server may be started only afterwards.
        let can_list = crd.spec.conversion.as_ref().is_none_or(|conversion| conversion.webhook.is_none());
        for version in crd.spec.versions.iter().filter(|version| version.served) {
            let root = format!("/apis/{group}/{}", version.name);
            wait::until(&format!("{root}/{plural} to be served"), || async {
                if can_list {
                    self.get(&format!("{root}/{plural}?limit=1")).await?;
                }
                // Discovery lists a kind a little later than the server begins to serve it.
                let versions = self.get("/apis").await?;
                let resources = self.get(&root).await?;
                let listed = find(&versions["groups"], "name", group)
                    .and_then(|group| find(&group["versions"], "version", &version.name))
                    .and(find(&resources["resources"], "name", plural));
                listed.map(drop).ok_or(BoxError::from("discovery does not list it"))
            })
            .await?;
        }
        Ok(())
    }
}

/// Refuses a name that would change the meaning of a path.
pub(crate) fn segment(name: &str) -> Result<&str> {
    let plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
    if !plain {
        return Err(Error::Request {
            action: format!("use the name {name:?}"),
            source: "it is no DNS name".into(),
        });
    }
    Ok(name)
}

fn find<'a>(list: &'a Value, key: &str, value: &str) -> Option<&'a Value> {
    list.as_array()?.iter().find(|item| item[key] == value)
}

pub(crate) fn unique_name(prefix: &str) -> String {
    // Two tests may seed fastrand alike, and would then get the same name. `RandomState` takes no seed.
    format!("{prefix}-{:012x}", RandomState::new().hash_one(()) >> 16)
}
