//! Keeps runs that go side by side from seeing each other's objects.

use futures::{AsyncBufReadExt, TryStreamExt};
use http::{HeaderValue, Request, Response, header};
use http_body::Frame;
use http_body_util::{BodyDataStream, StreamBody};
use kube_client::{Client, client::Body};
use serde_json::Value;

use super::{
    objects::text,
    request::Call,
    sandbox::{Sandbox, is_of_another_run},
};
use crate::{admin::Admin, error::BoxError};

/// Sends a request. A list or watch of a whole cluster is narrowed to the run's namespace where that is enough, since all
/// runs would otherwise receive each other's objects. Else its answer is cleared of those.
pub(super) async fn send(
    sandbox: &Sandbox,
    upstream: &Client,
    call: &Call,
    mut request: Request<Body>,
) -> Result<Response<Body>, BoxError> {
    let spans_the_cluster =
        call.method.is_safe() && call.target.namespace.is_none() && call.target.name.is_none();
    let is_namespaced = if spans_the_cluster { is_namespaced(sandbox, upstream, call).await } else { None };
    let namespace = sandbox.namespace.clone();
    let spans_namespaces = sandbox.servers[call.resource.cluster].spans_namespaces.is_cancelled();
    match is_namespaced {
        None => Ok(upstream.send(request).await?),
        Some(true) if !spans_namespaces => {
            let (plural, query) = (&call.target.plural, request.uri().query().unwrap_or_default());
            *request.uri_mut() =
                format!("{}/namespaces/{namespace}/{plural}?{query}", call.version_path()).parse()?;
            Ok(upstream.send(request).await?)
        }
        Some(_) => {
            ask_for_plain_json(&mut request)?;
            let mut response = upstream.send(request).await?;
            response.headers_mut().remove(header::CONTENT_LENGTH);
            Ok(response.map(|body| without_other_runs(body, namespace)))
        }
    }
}

/// `None` for a resource that the server does not know, so that the operator gets the server's own refusal.
async fn is_namespaced(sandbox: &Sandbox, upstream: &Client, call: &Call) -> Option<bool> {
    let scopes = &sandbox.servers[call.resource.cluster].scopes;
    if let Some(is_namespaced) = scopes.lock().get(&call.resource) {
        return Some(*is_namespaced);
    }
    let served = Admin(upstream.clone()).get(&call.version_path()).await.ok()?;
    let resource = served["resources"].as_array()?.iter().find(|it| it["name"] == call.target.plural)?;
    Some(*scopes.lock().entry(call.resource.clone()).or_insert(resource["namespaced"] == true))
}

fn ask_for_plain_json(request: &mut Request<Body>) -> Result<(), BoxError> {
    // The server indents its answers to curl. Of two values, the first counts.
    let (path, query) = (request.uri().path(), request.uri().query().unwrap_or_default());
    *request.uri_mut() = format!("{path}?pretty=false&{query}").parse()?;
    let headers = request.headers_mut();
    headers.remove(header::ACCEPT_ENCODING);
    if let Some(accept) = headers.get_mut(header::ACCEPT) {
        *accept = HeaderValue::from_str(&accept.to_str()?.replace("vnd.kubernetes.protobuf", "json"))?;
    }
    Ok(())
}

/// The server writes a list on one line, and each event of a watch too.
fn without_other_runs(body: Body, namespace: String) -> Body {
    let lines = BodyDataStream::new(body).map_err(std::io::Error::other).into_async_read().lines();
    let kept = lines.try_filter_map(move |line| {
        let is_foreign = |object: &Value| match object["metadata"]["namespace"].as_str() {
            Some(place) => !place.contains(&namespace),
            None => is_of_another_run(text(&object["metadata"]["name"]), &namespace),
        };
        let kept = match serde_json::from_str::<Value>(&line) {
            Ok(event) if is_foreign(&event["object"]) => None,
            Ok(mut list) if list["items"].is_array() => {
                list["items"]
                    .as_array_mut()
                    .into_iter()
                    .for_each(|items| items.retain(|item| !is_foreign(item)));
                Some(list.to_string())
            }
            _ => Some(line),
        };
        std::future::ready(Ok(kept.map(|line| Frame::data(bytes::Bytes::from(line + "\n")))))
    });
    Body::wrap(StreamBody::new(kept))
}
