//! How a Job that runs once stands, also after it has gone.

use k8s_openapi::api::batch::v1::Job;
use kube_client::{
    api::{ListParams, VersionMatch},
    core::{ApiResource, DynamicObject},
};
use serde_json::json;

use super::{once::Fulfilled, record::KeyState, target::Target};
use crate::{
    reconcile::pass::{Error, location::Location, watch::PATIENCE},
    watch::watcher,
};

/// How a Job of [`run_job`](super::Children::run_job) stands.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct JobRun {
    /// Whether it has ended, and how.
    pub state: JobState,
    /// The Job, for as long as it exists.
    pub job: Option<Job>,
}

/// Whether a Job has ended, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobState {
    /// It has not ended. It may not have started yet.
    Running,
    /// It got the condition `Complete`.
    Succeeded,
    /// It got the condition `Failed`.
    Failed,
    /// It has gone, and was never seen to end: it was deleted early, or expired while the controller was stopped.
    Unseen,
}

impl Fulfilled {
    pub(super) fn into_job_run(self) -> Result<JobRun, Error> {
        let state = match self.state {
            KeyState::Made => JobState::Running,
            KeyState::Succeeded => JobState::Succeeded,
            KeyState::Failed => JobState::Failed,
            KeyState::Unseen => JobState::Unseen,
        };
        let job = if self.has_gone { None } else { Some(self.location.parse(self.object)?) };
        Ok(JobRun { state, job })
    }

    /// The child, or for a Job that has gone a stand-in whose status says how it ended.
    pub(super) fn into_object(mut self) -> Result<(Location, DynamicObject), Error> {
        if self.has_gone {
            let (count, condition) = match self.state {
                KeyState::Succeeded => ("succeeded", "Complete"),
                KeyState::Failed => ("failed", "Failed"),
                KeyState::Made | KeyState::Unseen => {
                    return Err(Error::JobUnseen { child: self.location.to_ref() });
                }
            };
            self.object.data["status"] =
                json!({ count: 1, "conditions": [{ "type": condition, "status": "True" }] });
        }
        Ok((self.location, self.object))
    }
}

pub(super) fn is_job(kind: &ApiResource) -> bool {
    kind.group == "batch" && kind.plural == "jobs"
}

pub(super) fn state_of(job: &DynamicObject) -> KeyState {
    let conditions = job.data["status"]["conditions"].as_array().map(Vec::as_slice).unwrap_or_default();
    let holds = |kind: &str| conditions.iter().any(|it| it["type"] == kind && it["status"] == "True");
    if holds("Complete") {
        KeyState::Succeeded
    } else if holds("Failed") {
        KeyState::Failed
    } else {
        KeyState::Made
    }
}

impl Target<'_> {
    /// A Job with a short `ttlSecondsAfterFinished` has gone before a pass can read its end. The server keeps former
    /// states for some minutes, and the cache has seen the version of the last.
    pub(super) async fn end_of_departed_job(&self) -> Result<KeyState, Error> {
        // The cache may be behind the server's 404.
        self.await_departure().await;
        let Some(last) = self.state.departed_with_key(&self.watch, &self.marks.mark) else {
            return Ok(KeyState::Unseen);
        };
        let params = ListParams {
            field_selector: watcher::Config::default()
                .named(last.name.as_deref().unwrap_or_default())
                .field_selector,
            resource_version: last.resource_version.clone(),
            version_match: Some(VersionMatch::Exact),
            ..ListParams::default()
        };
        let jobs = match self.location.api().list(&params).await {
            Ok(jobs) => jobs.items,
            Err(kube_client::Error::Api(status)) if status.code == 410 => Vec::new(),
            Err(error) => return Err(self.location.cannot("list the last state of")(error)),
        };
        Ok(match jobs.iter().find(|job| job.metadata.uid == last.uid).map(state_of) {
            None | Some(KeyState::Made) => KeyState::Unseen,
            Some(ended) => ended,
        })
    }

    async fn await_departure(&self) {
        let (cache, key) = (&self.watch.cache, self.location.key());
        let follower = cache.follow(key);
        let departure = async {
            loop {
                let change = follower.next_change();
                if cache.metadata(key).is_none() {
                    break;
                }
                change.await;
            }
        };
        // After that long, its end counts as unseen.
        let _ = tokio::time::timeout(PATIENCE, departure).await;
    }
}
