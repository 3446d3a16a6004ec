//! Requests for the subresources of an object.

use http::Method;
pub use k8s_openapi::api::autoscaling::v1::{Scale, ScaleSpec, ScaleStatus};
use serde::Serialize;

pub use crate::attach::AttachParams;
use crate::{
    Request,
    params::{DeleteParams, Patch, PatchParams, PostParams, Query},
    request::{Built, Target, to_json},
};

/// Options for reading a pod's log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogParams {
    /// The container. A pod with only one needs no name.
    pub container: Option<String>,
    /// Whether to stay connected and receive new lines.
    pub follow: bool,
    /// The most bytes to return, which may cut a line short.
    pub limit_bytes: Option<i64>,
    /// Whether the server pretty-prints its own output.
    pub pretty: bool,
    /// Whether to read the container's previous run.
    pub previous: bool,
    /// Starts this many seconds ago. It takes precedence over `since_time`.
    pub since_seconds: Option<i64>,
    /// Starts at this time.
    pub since_time: Option<jiff::Timestamp>,
    /// Starts this many lines before the end.
    pub tail_lines: Option<i64>,
    /// Whether each line begins with its time.
    pub timestamps: bool,
}

/// Options for evicting a pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EvictParams {
    /// How the pod is deleted.
    pub delete_options: Option<DeleteParams>,
    /// How the eviction is created.
    pub post_options: PostParams,
}

impl Request {
    /// Reads a subresource of the object `name`. It may be a path, such as `proxy/stats/summary`.
    pub fn get_subresource(&self, subresource: &str, name: &str) -> Built {
        self.read(Target::Subresource { name, subresource }, None)
    }

    /// Posts the JSON in `data` to a subresource of the object `name`.
    pub fn create_subresource(
        &self,
        subresource: &str,
        name: &str,
        params: &PostParams,
        data: Vec<u8>,
    ) -> Built {
        self.write(Method::POST, Target::Subresource { name, subresource }, &params.query()?, data)
    }

    /// Replaces a subresource of the object `name` with the JSON in `data`.
    pub fn replace_subresource(
        &self,
        subresource: &str,
        name: &str,
        params: &PostParams,
        data: Vec<u8>,
    ) -> Built {
        self.write(Method::PUT, Target::Subresource { name, subresource }, &params.query()?, data)
    }

    /// Changes part of a subresource of the object `name`.
    pub fn patch_subresource<P: Serialize>(
        &self,
        subresource: &str,
        name: &str,
        params: &PatchParams,
        patch: &Patch<P>,
    ) -> Built {
        self.patch_target(Target::Subresource { name, subresource }, params, patch)
    }

    /// Reads a pod's log.
    pub fn logs(&self, name: &str, params: &LogParams) -> Built {
        let query = Query::default()
            .set("container", params.container.as_ref())
            .flag("follow", params.follow)
            .set("limitBytes", params.limit_bytes)
            .flag("pretty", params.pretty)
            .flag("previous", params.previous)
            .set("sinceSeconds", params.since_seconds)
            .set("sinceTime", params.since_time.filter(|_| params.since_seconds.is_none()))
            .set("tailLines", params.tail_lines)
            .flag("timestamps", params.timestamps);
        self.read(Target::Subresource { name, subresource: "log" }, Some(&query))
    }

    /// Deletes a pod if its disruption budgets allow.
    pub fn evict(&self, name: &str, params: &EvictParams) -> Built {
        let eviction = serde_json::json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": { "name": name },
            "deleteOptions": params.delete_options,
        });
        self.create_subresource("eviction", name, &params.post_options, to_json(&eviction)?)
    }
}
