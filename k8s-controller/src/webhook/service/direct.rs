//! Calls the hooks as the API server would, with no server.

use http::Request;
use kube_client::{
    Resource, ResourceExt,
    client::Body,
    core::{ApiResource, Status},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::Webhooks;
use crate::webhook::{BoxError, Hook, admission::Phase};

/// What the hooks made of one request.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Verdict<K> {
    /// The object after the defaulters.
    pub object: K,
    /// Why the request is refused, as the first hook that denied it says. A hook that fails gives the code 500.
    pub denial: Option<Status>,
    /// What the user would be shown.
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Review {
    response: Response,
}

#[derive(Deserialize)]
struct Response {
    allowed: bool,
    #[serde(default)]
    status: Status,
    patch: Option<k8s_openapi::ByteString>,
    warnings: Option<Vec<String>>,
}

/// # Tests with no server
///
/// These call the defaulters of the object's kind in order, and then its validators. The request is of an anonymous user. A hook's
/// [selector of namespaces](Hook::namespaces) is not looked at, and the CRD's schema is not checked.
impl Webhooks {
    /// The verdict on creating `object`.
    pub async fn admit_create<K>(&self, object: &K) -> Verdict<K>
    where
        K: Resource<DynamicType = ()> + Clone + Serialize + DeserializeOwned,
    {
        self.admit("CREATE", None, Some(object), object).await
    }

    /// The verdict on changing `old` to `new`.
    pub async fn admit_update<K>(&self, old: &K, new: &K) -> Verdict<K>
    where
        K: Resource<DynamicType = ()> + Clone + Serialize + DeserializeOwned,
    {
        self.admit("UPDATE", Some(old), Some(new), new).await
    }

    /// The verdict on deleting `object`.
    pub async fn admit_delete<K>(&self, object: &K) -> Verdict<K>
    where
        K: Resource<DynamicType = ()> + Clone + Serialize + DeserializeOwned,
    {
        self.admit("DELETE", Some(object), None, object).await
    }

    async fn admit<K>(&self, operation: &str, old: Option<&K>, new: Option<&K>, subject: &K) -> Verdict<K>
    where
        K: Resource<DynamicType = ()> + Clone + Serialize + DeserializeOwned,
    {
        let kind = ApiResource::erase::<K>(&());
        let mut hooks: Vec<_> = self.hooks().filter(|hook| hook.kind == kind).collect();
        hooks.sort_by_key(|hook| hook.phase == Phase::Validating);

        let mut verdict = Verdict { object: subject.clone(), denial: None, warnings: Vec::new() };
        for hook in hooks {
            let new = new.map(|_| &verdict.object);
            if !old.into_iter().chain(new).any(|object| hook.objects.matches(object.labels())) {
                continue;
            }
            let request = json!({
                "uid": "test",
                "kind": { "group": kind.group, "version": kind.version, "kind": kind.kind },
                "name": subject.name_any(),
                "namespace": subject.namespace(),
                "operation": operation,
                "userInfo": {},
                "object": new,
                "oldObject": old,
            });
            match self.call_hook(hook, request, &mut verdict).await {
                Err(_) if hook.ignores_failures => {}
                Err(error) => {
                    verdict.denial = Some(Status::failure(&error.to_string(), "InternalError").with_code(500))
                }
                Ok(()) => {}
            }
            if verdict.denial.is_some() {
                break;
            }
        }
        verdict
    }

    async fn call_hook<K: DeserializeOwned>(
        &self,
        hook: &Hook,
        mut request: Value,
        verdict: &mut Verdict<K>,
    ) -> Result<(), BoxError> {
        let body = Body::from(json!({ "request": request }).to_string().into_bytes());
        let (head, body) =
            self.respond(Request::post(format!("/{}", hook.name)).body(body)?).await.into_parts();
        if !head.status.is_success() {
            return Err(format!("{} failed: {}", hook.name, String::from_utf8_lossy(&body).trim_end()).into());
        }
        let Review { response } = serde_json::from_slice(&body)?;
        verdict.warnings.extend(response.warnings.into_iter().flatten());
        verdict.denial = (!response.allowed).then_some(response.status);
        if let Some(patch) = response.patch {
            json_patch::patch(
                &mut request["object"],
                &serde_json::from_slice::<json_patch::Patch>(&patch.0)?,
            )?;
            verdict.object = serde_json::from_value(request["object"].take())?;
        }
        Ok(())
    }
}
