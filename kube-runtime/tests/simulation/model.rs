//! A model of an API server that holds ConfigMaps and Secrets, and fails on demand.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use kube_client::{Client, client::Body};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

pub(crate) const CONFIG_MAPS: &str = "configmaps";
pub(crate) const SECRETS: &str = "secrets";
pub(crate) const NAMESPACE: &str = "default";

type Chunks = BoxStream<'static, io::Result<Bytes>>;
type Query = HashMap<String, String>;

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
    Hang,
    Status(u16),
    /// An answer that ends before its first byte.
    CloseAtOnce,
}

#[derive(Default)]
pub(crate) struct State {
    version: u64,
    /// Versions before this one are forgotten.
    compacted: u64,
    objects: BTreeMap<(&'static str, String), Value>,
    history: Vec<(u64, &'static str, Bytes)>,
    /// The version and objects of each paged list.
    snapshots: Vec<(u64, Vec<Value>)>,
    watches: Vec<(&'static str, mpsc::UnboundedSender<io::Result<Bytes>>)>,
    /// Watches that hear nothing more and do not end.
    silenced: Vec<mpsc::UnboundedSender<io::Result<Bytes>>>,
    pub(crate) streaming: Streaming,
    /// The trouble, and how many requests in a hundred meet it.
    pub(crate) trouble: Option<(Trouble, u8)>,
    /// Every watch finds its version expired, as when lists take longer than the server keeps history.
    pub(crate) forgetful: bool,
    pub(crate) latency: Duration,
    pub(crate) requests: Vec<(Instant, String)>,
}

fn line(kind: &str, object: &Value) -> Bytes {
    format!("{}\n", json!({ "type": kind, "object": object })).into()
}

fn status(code: u16) -> Value {
    json!({ "kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": format!("status {code}") })
}

impl State {
    pub(crate) fn objects(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |((of, _), _)| *of == kind).map(|(_, object)| object)
    }

    /// Creates or replaces an object. `fields` is all of it but its name and versions.
    pub(crate) fn put(&mut self, kind: &'static str, name: &str, mut fields: Value) {
        self.version += 1;
        let key = (kind, name.to_owned());
        let former = self.objects.get(&key).map(|old| old["metadata"]["uid"].clone());
        let event = if former.is_some() { "MODIFIED" } else { "ADDED" };
        let meta = &mut fields["metadata"];
        meta["uid"] = former.unwrap_or_else(|| format!("uid-{}", self.version).into());
        (meta["name"], meta["namespace"]) = (name.into(), NAMESPACE.into());
        meta["resourceVersion"] = self.version.to_string().into();
        self.publish(kind, line(event, &fields));
        self.objects.insert(key, fields);
    }

    pub(crate) fn delete(&mut self, kind: &'static str, name: &str) {
        if let Some(mut object) = self.objects.remove(&(kind, name.to_owned())) {
            self.version += 1;
            object["metadata"]["resourceVersion"] = self.version.to_string().into();
            self.publish(kind, line("DELETED", &object));
        }
    }

    fn publish(&mut self, kind: &'static str, line: Bytes) {
        self.watches.retain(|(of, watch)| *of != kind || watch.send(Ok(line.clone())).is_ok());
        self.history.push((self.version, kind, line));
    }

    pub(crate) fn compact(&mut self) {
        self.compacted = self.version;
        self.history.clear();
    }

    /// Forgets everything, as a server does that is restored from an empty backup.
    pub(crate) fn restore(&mut self) {
        *self = Self { trouble: self.trouble, ..Self::default() };
    }

    pub(crate) fn open_watches(&self) -> usize {
        self.watches.iter().filter(|(_, watch)| !watch.is_closed()).count()
    }

    pub(crate) fn end_watches(&mut self) {
        self.watches.clear();
    }

    pub(crate) fn break_watches(&mut self) {
        for (_, watch) in self.watches.drain(..) {
            let _ = watch.send(Err(io::ErrorKind::ConnectionReset.into()));
        }
    }

    pub(crate) fn silence_watches(&mut self) {
        self.silenced.extend(self.watches.drain(..).map(|(_, watch)| watch));
    }

    pub(crate) fn send_bookmarks(&mut self) {
        let bookmark = self.bookmark(json!({}));
        self.watches.retain(|(_, watch)| watch.send(Ok(bookmark.clone())).is_ok());
    }

    fn bookmark(&self, annotations: Value) -> Bytes {
        let metadata = json!({ "resourceVersion": self.version.to_string(), "annotations": annotations });
        line("BOOKMARK", &json!({ "kind": "Any", "apiVersion": "v1", "metadata": metadata }))
    }

    fn list(&mut self, kind: &'static str, query: &Query) -> (u16, Value) {
        if query.get("resourceVersion").is_some_and(|wanted| wanted.parse::<u64>().unwrap() > self.version) {
            let mut status = status(504);
            status["details"] = json!({ "causes": [{ "reason": "ResourceVersionTooLarge" }] });
            return (504, status);
        }
        let (snapshot, start) = match query.get("continue").and_then(|token| token.split_once('-')) {
            Some((snapshot, start)) => (snapshot.parse().unwrap(), start.parse().unwrap()),
            None => {
                self.snapshots.push((self.version, self.objects(kind).cloned().collect()));
                (self.snapshots.len() - 1, 0)
            }
        };
        let Some((version, objects)) = self.snapshots.get(snapshot).filter(|(at, _)| *at >= self.compacted)
        else {
            return (410, status(410));
        };
        let end = query.get("limit").map_or(usize::MAX, |limit| start + limit.parse::<usize>().unwrap());
        let token = (end < objects.len()).then(|| format!("{snapshot}-{end}"));
        let metadata = json!({ "resourceVersion": version.to_string(), "continue": token });
        (200, json!({ "metadata": metadata, "items": objects[start..end.min(objects.len())] }))
    }

    fn watch(&mut self, kind: &'static str, query: &Query) -> (u16, Chunks) {
        let wants_list = query.contains_key("sendInitialEvents");
        if wants_list && self.streaming == Streaming::Refused {
            return whole(422, &status(422));
        }
        if self.forgetful {
            return (200, stream::iter([Ok(line("ERROR", &status(410)))]).boxed());
        }
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let send = |line| sender.send(Ok(line)).unwrap();
        match query.get("resourceVersion").filter(|_| !wants_list).map(|from| from.parse::<u64>().unwrap()) {
            Some(from) if from < self.compacted && fastrand::bool() => return whole(410, &status(410)),
            Some(from) if from < self.compacted => {
                return (200, stream::iter([Ok(line("ERROR", &status(410)))]).boxed());
            }
            // A real server accepts a version from its future, and stays silent.
            Some(from) if from > self.version => self.silenced.push(sender.clone()),
            Some(from) => {
                let missed = self.history.iter().filter(|(at, of, _)| *at > from && *of == kind);
                missed.for_each(|(_, _, line)| send(line.clone()));
                self.watches.push((kind, sender.clone()));
            }
            None => {
                self.objects(kind).for_each(|object| send(line("ADDED", object)));
                if wants_list && self.streaming == Streaming::Served {
                    send(self.bookmark(json!({ "k8s.io/initial-events-end": "true" })));
                }
                self.watches.push((kind, sender.clone()));
            }
        }
        let timeout = sleep(Duration::from_secs(query["timeoutSeconds"].parse().unwrap()));
        (200, stream::poll_fn(move |cx| receiver.poll_recv(cx)).take_until(timeout).boxed())
    }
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

    /// A new connection.
    pub(crate) fn client(&self) -> Client {
        let server = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let server = server.clone();
            async move {
                let (code, chunks) = server.answer(request.uri().clone()).await?;
                let body = StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data)));
                let response = Response::builder().status(code).header("content-type", "application/json");
                Ok::<_, io::Error>(response.body(body).unwrap())
            }
        });
        Client::new(service, NAMESPACE)
    }

    async fn answer(&self, uri: http::Uri) -> io::Result<(u16, Chunks)> {
        let (latency, trouble) = {
            let mut state = self.state();
            state.requests.push((Instant::now(), uri.to_string()));
            (
                state.latency.mul_f64(fastrand::f64()),
                state.trouble.filter(|(_, share)| fastrand::u8(..100) < *share),
            )
        };
        sleep(latency).await;
        match trouble.map(|(trouble, _)| trouble) {
            Some(Trouble::Refuse) => return Err(io::ErrorKind::ConnectionRefused.into()),
            Some(Trouble::Hang) => return std::future::pending().await,
            Some(Trouble::Status(code)) => return Ok(whole(code, &status(code))),
            Some(Trouble::CloseAtOnce) => return Ok((200, stream::empty().boxed())),
            None => {}
        }
        let query: Query =
            form_urlencoded::parse(uri.query().unwrap_or("").as_bytes()).into_owned().collect();
        let Some(kind) = [CONFIG_MAPS, SECRETS].into_iter().find(|kind| uri.path().ends_with(kind)) else {
            return Ok(whole(200, &json!({})));
        };
        if query.contains_key("watch") {
            return Ok(self.state().watch(kind, &query));
        }
        let (code, list) = self.state().list(kind, &query);
        Ok(whole(code, &list))
    }
}
