//! Keeps a process that makes a plan from changing a cluster.
//!
//! Every request of every [`Client`] passes [`check`]. Once writes are forbidden, it lets through only reads, and what
//! [`Client::dry_run`] has made harmless. The ban never ends, since a task that a reconciler has spawned can outlive the plan.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering},
};

use futures::future::BoxFuture;
use http::{
    HeaderValue, Method, Request,
    header::{ACCEPT, CONTENT_TYPE, UPGRADE},
};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::{Target, Write};
use crate::{Client, Error, Result, decode::Codec};

/// Subresources that reach a pod, a node or a Service. A dry run means nothing there, and even a GET may act.
const CONNECTING: [&str; 4] = ["attach", "exec", "portforward", "proxy"];
const MAX_REFUSALS: usize = 100;
const JSON: HeaderValue = HeaderValue::from_static("application/json");

static IS_FORBIDDEN: AtomicBool = AtomicBool::new(false);
static REFUSALS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Answers the requests of a reconcile that is being planned.
pub trait Rehearsal: Send + Sync {
    /// The JSON of the answer, or `None` to send the request as it is. `write` is `None` unless it would store something.
    fn answer<'a>(
        &'a self,
        client: &'a Client,
        request: &'a Request<Vec<u8>>,
        write: Option<Write>,
    ) -> BoxFuture<'a, Result<Option<Value>>>;
}

#[derive(Debug, thiserror::Error)]
#[error("{0} was not sent, since this process makes a plan")]
struct Forbidden(String);

/// A request extension that only this module can make.
#[derive(Clone)]
struct IsDryRun;

/// From now until the process ends, no `Client` in it sends a write, an exec, an attach, a port-forward or a proxy request.
pub fn forbid_writes() {
    IS_FORBIDDEN.store(true, Ordering::SeqCst);
}

/// The method and path of the requests that were not sent, up to 100. Events are left out.
pub fn refused_writes() -> Vec<String> {
    REFUSALS.lock().iter().cloned().collect()
}

pub(in crate::client) fn check<B>(request: &Request<B>) -> Result<()> {
    if !IS_FORBIDDEN.load(Ordering::SeqCst) {
        return Ok(());
    }
    let target = Target::of_path(request.uri().path());
    let subresource = target.as_ref().and_then(|target| target.subresource.as_deref());
    let connects =
        request.headers().contains_key(UPGRADE) || subresource.is_some_and(|name| CONNECTING.contains(&name));
    // A path that is not a resource's knows no dry runs.
    let is_dry_run = target.is_some() && request.extensions().get::<IsDryRun>().is_some();
    if !connects && (request.method().is_safe() || is_dry_run) {
        return Ok(());
    }
    // Without the query, which holds the arguments of an exec.
    let line = format!("{} {}", request.method(), request.uri().path());
    let mut refusals = REFUSALS.lock();
    if refusals.len() < MAX_REFUSALS && !target.is_some_and(|target| target.is_of_events()) {
        refusals.insert(line.clone());
    }
    Err(Error::Service(Box::new(Forbidden(line))))
}

impl Client {
    /// Sends a read as it is, and anything else as a dry run. Returns the whole answer, whatever the request accepts.
    #[doc(hidden)]
    pub async fn dry_run(&self, mut request: Request<Vec<u8>>) -> Result<Value> {
        request.headers_mut().insert(ACCEPT, JSON);
        if !request.method().is_safe() {
            let uri =
                format!("{}?{}&dryRun=All", request.uri().path(), request.uri().query().unwrap_or_default());
            *request.uri_mut() = uri.parse().map_err(|error| Error::HttpError(http::Error::from(error)))?;
            request.extensions_mut().insert(IsDryRun);
        }
        // If a delete has a body, the server takes its options from there alone.
        if request.method() == Method::DELETE && !request.body().is_empty() {
            let mut options: Map<_, _> = serde_json::from_slice(request.body()).map_err(Error::SerdeError)?;
            options.insert("dryRun".into(), json!(["All"]));
            *request.body_mut() = Value::Object(options).to_string().into();
            request.headers_mut().insert(CONTENT_TYPE, JSON);
        }
        self.reply_without_offering_gzip(request).await?.object(Codec::default()).await
    }
}
