//! Lists and watches.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, StreamExt, stream};
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::sleep};

use super::{
    Chunks, Query, State, Streaming,
    state::{Watch, line},
    status, whole,
};

impl State {
    pub(super) fn list(&mut self, kind: &'static str, query: &Query) -> (u16, Value) {
        if query.get("resourceVersion").is_some_and(|wanted| wanted.parse::<u64>().unwrap() > self.version) {
            let mut status = status(504);
            status["details"] = json!({ "causes": [{ "reason": "ResourceVersionTooLarge" }] });
            return (504, status);
        }
        // The model keeps no past states.
        if query.get("resourceVersionMatch").is_some_and(|it| it == "Exact") {
            let wanted: u64 = query["resourceVersion"].parse().unwrap();
            if wanted < self.compacted || self.history.iter().any(|(at, of, _)| *at > wanted && *of == kind) {
                return (410, status(410));
            }
        }
        if self.versionless {
            return (200, json!({ "metadata": {}, "items": Vec::from_iter(self.objects(kind)) }));
        }
        let (snapshot, start) = match query.get("continue").and_then(|token| token.split_once('-')) {
            Some((snapshot, start)) => (snapshot.parse().unwrap(), start.parse().unwrap()),
            None => {
                let mut fields = query.get("fieldSelector").into_iter().flat_map(|fields| fields.split(','));
                let name = fields.find_map(|field| field.strip_prefix("metadata.name="));
                let selected =
                    self.objects(kind).filter(|it| name.is_none_or(|name| it["metadata"]["name"] == name));
                self.snapshots.push(Some((self.version, selected.cloned().collect())));
                (self.snapshots.len() - 1, 0)
            }
        };
        let Some((version, objects)) =
            self.snapshots[snapshot].as_ref().filter(|(at, _)| *at >= self.compacted)
        else {
            return (410, status(410));
        };
        let end = query.get("limit").map_or(usize::MAX, |limit| start + limit.parse::<usize>().unwrap());
        let token = (end < objects.len()).then(|| format!("{snapshot}-{end}"));
        let metadata = json!({ "resourceVersion": version.to_string(), "continue": token });
        (200, json!({ "metadata": metadata, "items": objects[start..end.min(objects.len())] }))
    }

    pub(super) fn watch(&mut self, kind: &'static str, query: &Query) -> (u16, Chunks) {
        let expired = || (200, stream::iter([Ok(line("ERROR", &status(410)))]).boxed());
        let wants_list = query.contains_key("sendInitialEvents");
        if wants_list && self.streaming == Streaming::Refused {
            return whole(422, &status(422));
        }
        if self.forgetful {
            return expired();
        }
        let (events, mut receiver) = mpsc::unbounded_channel();
        let send = |line| events.send(Ok(line)).unwrap();
        let from = query.get("resourceVersion").filter(|from| !wants_list && !from.is_empty());
        let from = match from.map(|from| from.parse::<u64>().unwrap()) {
            Some(from) if from < self.compacted && fastrand::bool() => return whole(410, &status(410)),
            Some(from) if from < self.compacted => return expired(),
            Some(from) => {
                let missed = self.history.iter().filter(|(at, of, _)| *at > from && *of == kind);
                missed.for_each(|(_, _, line)| send(line.clone()));
                from
            }
            None => {
                self.objects(kind).for_each(|object| send(line("ADDED", object)));
                if wants_list && self.streaming == Streaming::Served {
                    send(self.bookmark(json!({ "k8s.io/initial-events-end": "true" })));
                }
                self.version
            }
        };
        let is_silenced = Arc::<AtomicBool>::default();
        self.watches.push(Watch { kind, from, events, is_silenced: Arc::clone(&is_silenced) });
        let deadline = sleep(Duration::from_secs(query["timeoutSeconds"].parse().unwrap()));
        let timeout = async move {
            deadline.await;
            if is_silenced.load(Ordering::Relaxed) {
                std::future::pending::<()>().await;
            }
        };
        let events = stream::poll_fn(move |cx| receiver.poll_recv(cx));
        if self.lag.is_zero() {
            return (200, events.take_until(timeout).boxed());
        }
        let lag = self.lag;
        let late = events.ready_chunks(1024).then(move |events| sleep(lag).map(|()| stream::iter(events)));
        (200, late.flatten().take_until(timeout).boxed())
    }
}
