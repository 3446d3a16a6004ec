//! From the body of an `AdmissionReview` to that of its answer.

use http::StatusCode;
use k8s_openapi::api::authentication::v1::UserInfo;
use kube_client::{
    Client,
    core::{
        GroupVersionKind, Status, TypeMeta,
        admission::{AdmissionResponse, Operation},
        error_chain::ErrorChain,
        redact,
    },
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::OnceCell;

use super::{
    Admission, Hook, Phase,
    handlers::{Objects, Undecided},
    scale::Scaled,
};
use crate::webhook::{
    BoxError,
    service::{Answer, Outcome, Refusal, abridged},
};

/// Unlike `AdmissionReview`, it leaves the objects undecoded: one that does not fit its type must still get an answer.
#[derive(Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
    uid: String,
    kind: GroupVersionKind,
    sub_resource: Option<String>,
    #[serde(default)]
    name: String,
    namespace: Option<String>,
    operation: Operation,
    user_info: UserInfo,
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
    dry_run: Option<bool>,
}

pub(in crate::webhook) async fn answer(
    hook: &Hook,
    body: &[u8],
    client: &OnceCell<Client>,
) -> Result<Answer, Refusal> {
    let Review { mut request } = redact::from_slice(body)
        .map_err(|mismatch| Refusal::malformed(format!("the body is no AdmissionReview: {mismatch}")))?;
    let mut response = AdmissionResponse::allowing(TypeMeta::default(), request.uid.clone());
    let scaled;
    let objects = if request.sub_resource.as_deref() == Some("scale") {
        // It is boxed, since its future is large, and every call's would be as large on the stack of its thread.
        scaled = Box::pin(scaled_parent(hook, &request, client))
            .await
            .map_err(|error| Refusal::failure(ErrorChain(&*error)))?;
        request.kind = GroupVersionKind::gvk(&hook.kind.group, &hook.kind.version, &hook.kind.kind);
        scaled.as_ref().map(|Scaled { old, new }| Objects { subject: new, old: Some(old) })
    } else {
        objects_for(hook, &request)?
    };
    let Some(objects) = objects else { return Answer::new(Outcome::Allowed, &response.into_review()) };
    for cache in &hook.caches {
        cache.synced().await;
    }
    let mut admission = Admission {
        operation: request.operation,
        kind: request.kind,
        name: request.name,
        namespace: request.namespace.filter(|namespace| !namespace.is_empty()),
        user: request.user_info,
        is_dry_run: request.dry_run.unwrap_or(false),
        is_finalizing: objects.is_finalizing(),
        denials: Vec::new(),
        warnings: Vec::new(),
    };

    let handled = hook.handler.handle(objects, &mut admission).await;
    let (denial, patch) = match (admission.denial(), handled) {
        // A denial stands even if the handler failed afterwards, since failures may be ignored.
        (Some(denial), handled) => {
            if let Err(Undecided::Failed(error)) = handled {
                tracing::warn!(
                    error = abridged(&ErrorChain(&*error).to_string()),
                    "a handler failed after a denial"
                );
            }
            (Some(denial), Vec::new())
        }
        (None, Ok(patch)) => (None, patch),
        (None, Err(Undecided::Failed(error))) => return Err(Refusal::failure(ErrorChain(&*error))),
        (None, Err(Undecided::Mismatch(mismatch))) => {
            let message = format!("the {} does not decode: {mismatch}", hook.kind.kind);
            if hook.ignores_failures {
                return Err(Refusal::failure(message));
            }
            // As a failure, the user's typing error would be reported as an internal error of the server.
            (Some(Status::failure(&message, "BadRequest").with_code(400)), Vec::new())
        }
    };

    response.warnings = (!admission.warnings.is_empty()).then_some(admission.warnings);
    let outcome = if let Some(denial) = denial {
        tracing::debug!(namespace = admission.namespace, name = admission.name, "denied a request");
        (response.allowed, response.result) = (false, denial);
        Outcome::Denied
    } else if patch.is_empty() {
        Outcome::Allowed
    } else {
        response = response.with_patch(json_patch::Patch(patch)).map_err(Refusal::failure)?;
        Outcome::Patched
    };
    Answer::new(outcome, &response.into_review())
}

async fn scaled_parent(
    hook: &Hook,
    request: &Request<'_>,
    client: &OnceCell<Client>,
) -> Result<Option<Scaled>, BoxError> {
    let Some(scale) = request.object.filter(|_| hook.phase == Phase::Validating && hook.covers_updates())
    else {
        return Ok(None);
    };
    let scale = redact::from_slice(scale.get().as_bytes())
        .map_err(|mismatch| format!("it is no Scale: {mismatch}"))?;
    hook.scaled_parent(&scale, client.get_or_try_init(Client::try_default).await?).await
}

/// `None` for an operation that the hook has no opinion on, which a configuration written by hand may send.
fn objects_for<'a>(hook: &Hook, request: &Request<'a>) -> Result<Option<Objects<'a>>, Refusal> {
    let (wanted, sent) = (&hook.kind, &request.kind);
    if (&wanted.api_version, &wanted.kind) != (&sent.api_version(), &sent.kind) {
        let message = format!(
            "this webhook takes {} of {}, and was sent {:?} of {:?}",
            wanted.kind,
            wanted.api_version,
            abridged(&sent.kind),
            abridged(&sent.api_version()),
        );
        return Err(Refusal::new(StatusCode::BAD_REQUEST, message));
    }
    if !hook.operations.contains(&request.operation) {
        return Ok(None);
    }
    let required = |object: Option<&'a RawValue>, field| {
        object.ok_or_else(|| Refusal::malformed(format!("the AdmissionReview lacks request.{field}")))
    };
    let (new, old) = (required(request.object, "object"), required(request.old_object, "oldObject"));
    Ok(Some(match request.operation {
        Operation::Delete => Objects { subject: old?, old: None },
        Operation::Update => Objects { subject: new?, old: Some(old?) },
        Operation::Create | Operation::Connect => Objects { subject: new?, old: None },
    }))
}
