//! A model of an API server that holds ConfigMaps, Secrets and Leases, and fails on demand.

mod link;
mod reads;
mod state;
mod writes;

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use http::{Method, Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use kube_client::{
    Client,
    client::{Body, retry::RetryPolicy},
};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tower::{BoxError, Service, retry::Retry};

pub(crate) use self::{
    link::Link,
    state::{Backup, State},
};

pub(crate) const CONFIG_MAPS: &str = "configmaps";
pub(crate) const SECRETS: &str = "secrets";
pub(crate) const LEASES: &str = "leases";
pub(crate) const NAMESPACE: &str = "default";

type Chunks = BoxStream<'static, io::Result<Bytes>>;
type Query = HashMap<String, String>;
type ResponseBody = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Streaming {
    #[default]
    Served,
    Refused,
    /// The parameter is not known, so the answer is an ordinary watch.
    Ignored,
}

/// What meets a new request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Trouble {
    Refuse,
    /// The connection is lost before the response, after which the client's retry layer repeats a GET.
    Reset,
    Hang,
    Status(u16),
    /// An answer that ends before its first byte.
    CloseAtOnce,
    /// Like `Reset`, after the server has acted on the request.
    LoseResponse,
}

fn status(code: u16) -> Value {
    let reason = match code {
        404 => "NotFound",
        409 => "Conflict",
        _ => "",
    };
    json!({
        "kind": "Status", "apiVersion": "v1", "status": "Failure",
        "code": code, "reason": reason, "message": format!("status {code}"),
    })
}

fn whole(code: u16, body: &Value) -> (u16, Chunks) {
    (code, stream::iter([Ok(Bytes::from(body.to_string()))]).boxed())
}

#[derive(Clone, Default)]
pub(crate) struct Server(Arc<Mutex<State>>);

impl Server {
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    /// A new connection, which sends each request once.
    pub(crate) fn client(&self) -> Client {
        Client::new(self.service(), NAMESPACE)
    }

    /// A new connection with the retries of a client that is built from a `Config`.
    pub(crate) fn retrying_client(&self) -> Client {
        Client::new(Retry::new(RetryPolicy::default(), self.service()), NAMESPACE)
    }

    fn service(
        &self,
    ) -> impl Service<Request<Body>, Response = Response<ResponseBody>, Error = BoxError, Future: Send>
    + Clone
    + use<> {
        let server = self.clone();
        tower::service_fn(move |request: Request<Body>| {
            let server = server.clone();
            async move {
                let (head, body) = request.into_parts();
                let (code, chunks) =
                    server.answer(head.method, head.uri, body.collect_bytes().await?).await?;
                let mut response =
                    Response::builder().status(code).header("content-type", "application/json");
                if matches!(code, 429 | 504) {
                    response = response.header("retry-after", "1");
                }
                Ok(response.body(StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data)).boxed()))?)
            }
        })
    }

    async fn answer(&self, method: Method, uri: http::Uri, body: Bytes) -> io::Result<(u16, Chunks)> {
        let query: Query =
            form_urlencoded::parse(uri.query().unwrap_or("").as_bytes()).into_owned().collect();
        let is_watch = query.contains_key("watch");
        let (latency, trouble) = {
            let mut state = self.state();
            state.requests.push((Instant::now(), uri.to_string()));
            let trouble =
                state.trouble.filter(|(_, share)| fastrand::u8(..100) < *share).map(|(trouble, _)| trouble);
            let trouble_of_verb = if is_watch { state.watch_trouble } else { state.list_trouble };
            let trouble_of_verb =
                trouble_of_verb.or(state.page_trouble.filter(|_| query.contains_key("continue")));
            let trouble_of_verb = trouble_of_verb.or(state.write_trouble.filter(|_| method != Method::GET));
            (state.latency.mul_f64(fastrand::f64()), trouble.or(trouble_of_verb))
        };
        sleep(latency).await;
        let downtime = self.state().down;
        let trouble = downtime.or(trouble);
        match trouble {
            Some(Trouble::Refuse) => return Err(io::ErrorKind::ConnectionRefused.into()),
            Some(Trouble::Reset) => return Err(io::ErrorKind::ConnectionReset.into()),
            Some(Trouble::Hang) => return std::future::pending().await,
            Some(Trouble::Status(code)) => return Ok(whole(code, &status(code))),
            Some(Trouble::CloseAtOnce) => return Ok((200, stream::empty().boxed())),
            Some(Trouble::LoseResponse) | None => {}
        }

        let mut segments = uri.path().split('/');
        let Some(kind) = segments
            .find_map(|segment| [CONFIG_MAPS, SECRETS, LEASES].into_iter().find(|kind| *kind == segment))
        else {
            return Ok(whole(200, &json!({})));
        };
        let (code, answer) = match (method, segments.next()) {
            (Method::GET, None) if is_watch => return Ok(self.state().watch(kind, &query)),
            (Method::GET, None) => self.state().list(kind, &query),
            (method, name) => {
                let body = serde_json::from_slice(&body).unwrap_or_default();
                self.state().serve_object(&method, kind, name, body)
            }
        };
        if trouble == Some(Trouble::LoseResponse) {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        if code == 504 {
            // A real server waits this long for a version from its future.
            sleep(Duration::from_secs(3)).await;
        }
        Ok(whole(code, &answer))
    }
}
