//! The requests on one object that reconciles, finalizers and elections make.

use http::Method;
use serde_json::{Value, json};

use super::{State, status};

impl State {
    /// A patch may change nothing but the finalizers.
    pub(super) fn serve_object(
        &mut self,
        method: &Method,
        kind: &'static str,
        name: Option<&str>,
        body: Value,
    ) -> (u16, Value) {
        let name = name.or(body["metadata"]["name"].as_str()).unwrap().to_owned();
        let Some(mut object) = self.get(kind, &name).cloned() else {
            return match *method {
                Method::POST => (201, self.store(kind, &name, body)),
                _ => (404, status(404)),
            };
        };
        let is_current = body["metadata"]["resourceVersion"] == object["metadata"]["resourceVersion"];
        let precondition = &body["preconditions"]["resourceVersion"];
        match *method {
            Method::GET => (200, object),
            Method::PUT if is_current => (200, self.store(kind, &name, body)),
            Method::PATCH if is_current => {
                let meta = &mut object["metadata"];
                self.patched.insert(meta["uid"].as_str().unwrap().to_owned(), self.version + 1);
                meta["finalizers"] = body["metadata"]["finalizers"].clone();
                if meta["deletionTimestamp"].is_null() || !meta["finalizers"][0].is_null() {
                    return (200, self.store(kind, &name, object));
                }
                self.finalized.push(meta["uid"].as_str().unwrap().to_owned());
                self.remove(kind, &name);
                (200, object)
            }
            Method::DELETE
                if precondition.is_null() || *precondition == object["metadata"]["resourceVersion"] =>
            {
                self.remove(kind, &name);
                let details = json!({ "name": name, "uid": object["metadata"]["uid"] });
                (
                    200,
                    json!({ "kind": "Status", "apiVersion": "v1", "status": "Success", "details": details }),
                )
            }
            _ => (409, status(409)),
        }
    }
}
