//! The pages under `/debug/objects`, which tell why an object was reconciled, or why it was not.

mod history;
mod observer;
mod pages;

use std::{fmt::Display, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::join_all;
use http::{HeaderMap, HeaderValue, Response, StatusCode, Uri, header};
use kube_runtime::{
    controller::Monitor,
    observe::{DebugQuery, QueueState, ReconcileObserver},
};
use percent_encoding::percent_decode_str;
use serde::Serialize;

use self::{
    history::History,
    pages::{LISTED_OBJECTS, ObjectPage, Overview, printable},
};
use crate::response::{text, typed};

pub(crate) const ROOT: &str = "/debug/objects";
/// In a path, this stands for the namespace of a cluster-scoped object.
const NO_NAMESPACE: &str = "-";
/// A controller whose task is blocked cannot answer, and its history is then of most use.
const ANSWER_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) fn is_its_path(path: &str) -> bool {
    path.strip_prefix(ROOT).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub(crate) struct Explainer {
    history: Arc<History>,
    controllers: Vec<(String, Monitor)>,
}

impl Explainer {
    /// Also gives the observer that keeps the controllers' history.
    pub(crate) fn new(controllers: Vec<(String, Monitor)>) -> (Self, Arc<dyn ReconcileObserver>) {
        let history = Arc::<History>::default();
        (Self { history: Arc::clone(&history), controllers }, history)
    }

    pub(crate) async fn answer(&self, uri: &Uri, headers: &HeaderMap) -> Response<Bytes> {
        let accepts_json = |accept: &HeaderValue| accept.as_bytes().starts_with(b"application/json");
        let wants_json = uri.query().unwrap_or_default().split('&').any(|pair| pair == "format=json")
            || headers.get(header::ACCEPT).is_some_and(accepts_json);
        let path = percent_decode_str(uri.path()).decode_utf8_lossy();
        let rest = path.strip_prefix(ROOT).unwrap_or_default().trim_matches('/');

        // From the right, because a controller that is named after its finalizer has a slash in its name.
        let mut response = match rest.rsplitn(3, '/').collect::<Vec<_>>()[..] {
            [""] => render(&self.overview().await, wants_json),
            [name, namespace, controller] => match self.object(controller, namespace, name).await {
                Ok(page) => render(&page, wants_json),
                Err(problem) => not_found(&problem, wants_json),
            },
            _ => {
                let usage = format!(
                    "use {ROOT}/CONTROLLER/NAMESPACE/NAME, with {NO_NAMESPACE} as the namespace of a cluster-scoped object"
                );
                not_found(&usage, wants_json)
            }
        };
        // The pages repeat names that others have chosen.
        response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response
    }

    async fn overview(&self) -> Overview {
        let longest_waiting = self.controllers.iter().map(|(name, monitor)| async move {
            (name.clone(), ask(monitor, DebugQuery::LongestWaiting(LISTED_OBJECTS)).await)
        });
        Overview::new(join_all(longest_waiting).await, self.history.summaries())
    }

    async fn object(&self, controller: &str, namespace: &str, name: &str) -> Result<ObjectPage, String> {
        let Some((_, monitor)) = self.controllers.iter().find(|(known, _)| known == controller) else {
            let known: Vec<_> = self.controllers.iter().map(|(name, _)| &**name).collect();
            return Err(format!(
                "no controller is named {controller:?}; the controllers are {}",
                known.join(", ")
            ));
        };
        let namespace = Some(namespace).filter(|namespace| *namespace != NO_NAMESPACE);
        let states = ask(monitor, DebugQuery::Object(namespace.map(str::to_owned), name.to_owned())).await;
        let mut records = self.history.records_of(controller, (namespace, name));
        if namespace.is_some() {
            // A trigger that lacks its namespace was probably meant for this object, whose page is where one looks.
            records.extend(self.history.records_of(controller, (None, name)));
        }
        ObjectPage::new(controller, (namespace, name), states, records).ok_or_else(|| {
            format!(
                "{controller} has no object {}/{name} in its cache or its history. Check that the object exists, \
                 that the controller's namespaces and selectors cover it, and that /readyz is ok. If the work is \
                 sharded by cluster, ask the other replicas too",
                namespace.unwrap_or(NO_NAMESPACE)
            )
        })
    }
}

/// `None` if the controller does not answer.
async fn ask(monitor: &Monitor, query: DebugQuery) -> Option<Vec<QueueState>> {
    tokio::time::timeout(ANSWER_PATIENCE, monitor.query(query)).await.ok().flatten()
}

fn render(page: &(impl Display + Serialize), as_json: bool) -> Response<Bytes> {
    if !as_json {
        return text(StatusCode::OK, page.to_string());
    }
    typed(StatusCode::OK, "application/json", format!("{:#}\n", serde_json::json!(page)).into())
}

fn not_found(problem: &str, as_json: bool) -> Response<Bytes> {
    if !as_json {
        return text(StatusCode::NOT_FOUND, format!("{}\n", printable(problem)));
    }
    typed(
        StatusCode::NOT_FOUND,
        "application/json",
        format!("{}\n", serde_json::json!({ "error": problem })).into(),
    )
}
