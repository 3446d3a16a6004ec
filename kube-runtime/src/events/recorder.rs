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

use super::{Event, Reporter, ledger::Ledger, wire};

/// Publishes Events. Clones share what they remember, so keep one for the life of the controller.
///
/// An Event that equals one published in the last six minutes raises that one's count. A different note
/// makes a new Event. Each object, type and reason gets a burst of 25 writes and then one every 30 s.
#[derive(Clone)]
pub struct Recorder {
    client: Client,
    shared: Arc<Shared>,
}

struct Shared {
    reporter: Reporter,
    ledger: Mutex<Ledger<Arc<Series>>>,
}

struct Series {
    name: String,
    started: Timestamp,
    /// The count that the server has. Locked during a write, so that writes arrive in order.
    written: tokio::sync::Mutex<i32>,
}

impl Recorder {
    /// A recorder for the cluster of `client`, which needs `create` and `patch` on `events.k8s.io` Events.
    pub fn new(client: Client, mut reporter: Reporter) -> Self {
        let instances = [reporter.instance.take(), std::env::var("HOSTNAME").ok()];
        reporter.instance = instances.into_iter().flatten().find(|instance| !instance.is_empty());
        Self { client, shared: Arc::new(Shared { reporter, ledger: Mutex::new(Ledger::new()) }) }
    }

    /// A recorder for another cluster that shares this one's memory of series and bursts.
    ///
    /// It is cheap enough to make for one Event. Objects of different clusters are told apart by their UIDs.
    #[must_use]
    pub fn with_client(&self, client: Client) -> Self {
        Self { client, shared: self.shared.clone() }
    }

    /// The source that the Events name, with its instance filled in.
    pub fn reporter(&self) -> &Reporter {
        &self.shared.reporter
    }

    /// Ends the series about an object, so that the next repeat is a new Event. Burst limits still apply.
    pub fn forget(&self, reference: &ObjectReference) {
        self.shared.ledger.lock().forget(reference);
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
        let admitted = self.shared.ledger.lock().handle_event(event, reference, Instant::now(), start_series);
        let Some((series, count)) = admitted else {
            tracing::debug!(reason = event.reason, object = reference.name, "Event is over the burst limit");
            return Ok(());
        };
        let mut written = series.written.lock().await;
        if *written >= count {
            return Ok(());
        }

        let events = Api::<api::Event>::namespaced(self.client.clone(), wire::namespace(reference));
        let repeats = (count > 1).then_some(api::EventSeries { count, last_observed_time: MicroTime(now) });
        let patch = Patch::Merge(json!({ "series": repeats }));
        let updated = match repeats {
            None => false,
            Some(_) => match events.patch(&series.name, &PatchParams::default(), &patch).await {
                // The Event has expired, or its creation failed.
                Err(Error::Api(status)) if status.code == 404 => false,
                result => result.map(|_| true)?,
            },
        };
        if !updated {
            let mut object = wire::encode(event, reference, &self.shared.reporter, series.started);
            (object.metadata.name, object.series) = (Some(series.name.clone()), repeats);
            events.create(&PostParams::default(), &object).await?;
        }
        *written = count;
        Ok(())
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").field("reporter", &self.shared.reporter).finish_non_exhaustive()
    }
}
