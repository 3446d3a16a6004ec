//! Writes Events to the API server.
//!
//! The correlator's lock is never held across an `await`. A series' own lock is held for the whole of a write, so the
//! count on the server never goes down.

use std::{fmt, sync::Arc};

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1 as api},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube_client::{
    Api, Client, Error,
    api::{Patch, PatchParams, PostParams},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::{Event, Reporter, correlator::Correlator, wire};

/// Publishes Events. Clones share what they remember, so keep one for the life of the controller.
///
/// An Event that equals one published in the last six minutes raises that one's count. A different note
/// makes a new Event. Each object, type and reason gets a burst of 25 writes and then one every 30 s.
#[derive(Clone)]
pub struct Recorder {
    client: Client,
    state: Arc<RecorderState>,
}

struct RecorderState {
    reporter: Reporter,
    correlator: Mutex<Correlator<Arc<Series>>>,
}

struct Series {
    name: String,
    started: Timestamp,
    /// The count that the server has.
    written: tokio::sync::Mutex<i32>,
}

impl Recorder {
    /// A recorder for the cluster of `client`, which needs `create` and `patch` on `events.k8s.io` Events.
    pub fn new(client: Client, mut reporter: Reporter) -> Self {
        let instances = [reporter.instance.take(), std::env::var("HOSTNAME").ok()];
        reporter.instance = instances.into_iter().flatten().find(|instance| !instance.trim().is_empty());
        reporter.controller = wire::qualified_name(&reporter.controller);
        Self {
            client,
            state: Arc::new(RecorderState { reporter, correlator: Mutex::new(Correlator::new()) }),
        }
    }

    /// A recorder for another cluster that shares this one's memory of series and bursts.
    ///
    /// It is cheap enough to make for one Event. Objects of different clusters are told apart by their UIDs.
    #[must_use]
    pub fn with_client(&self, client: Client) -> Self {
        Self { client, state: self.state.clone() }
    }

    /// The source that the Events name, with its instance filled in and its controller's name made valid.
    pub fn reporter(&self) -> &Reporter {
        &self.state.reporter
    }

    /// Ends the series about an object, so that the next repeat is a new Event. Burst limits still apply.
    pub fn forget(&self, reference: &ObjectReference) {
        self.state.correlator.lock().forget(reference);
    }

    /// Publishes an Event about the object `reference`, in its namespace or else in `default`.
    ///
    /// An Event over the burst limit is not sent, and that is no error.
    ///
    /// # Errors
    ///
    /// If the write fails. It is not tried again, but a later repeat includes it in its count.
    pub async fn publish(&self, event: &Event, reference: &ObjectReference) -> Result<(), Error> {
        let now = Timestamp::now();
        let start_series = || {
            let name = wire::name(reference.name.as_deref().unwrap_or_default(), now, fastrand::u16(..));
            Arc::new(Series { name, started: now, written: 0.into() })
        };
        let admitted =
            self.state.correlator.lock().handle_event(event, reference, Instant::now(), start_series);
        let Some((series, count)) = admitted else {
            tracing::debug!(reason = event.reason, object = reference.name, "Event is over the burst limit");
            return Ok(());
        };
        let mut written = series.written.lock().await;
        // A later repeat got the lock first, and its count includes this one.
        if *written >= count {
            return Ok(());
        }

        let events = Api::<api::Event>::namespaced(self.client.clone(), wire::namespace(reference))
            .without_managed_fields();
        let repeats = (count > 1).then_some(api::EventSeries { count, last_observed_time: MicroTime(now) });
        let patch = Patch::Merge(json!({ "series": repeats }));
        let updated = match repeats {
            None => false,
            Some(_) => match events.patch(&series.name, &PatchParams::default(), &patch).await {
                Ok(_) => true,
                // The Event has expired, or its creation failed.
                Err(Error::Api(status)) if status.code == 404 => false,
                Err(error) => return Err(error),
            },
        };
        if !updated {
            let mut object = wire::encode(event, reference, &self.state.reporter, series.started);
            object.metadata.name = Some(series.name.clone());
            object.series = repeats;
            events.create(&PostParams::default(), &object).await?;
        }
        *written = count;
        Ok(())
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").field("reporter", &self.state.reporter).finish_non_exhaustive()
    }
}
