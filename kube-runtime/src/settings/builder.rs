//! Loads the first value of [`Settings`], and then keeps it current.

use std::{fmt, sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::Resource;
use tokio::{sync::watch, task::JoinSet, time::timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::{
    Invalid, Settings, Update, Values,
    handle::Published,
    tracker::{Parsed, Tracker},
};
use crate::{
    clusters::Cause,
    events::{Event, EventType, Recorder},
};

const EVENT_TIMEOUT: Duration = Duration::from_secs(10);

type Parser<T> = Arc<dyn Fn(&Values) -> Result<T, Invalid> + Send + Sync>;

/// [`Settings`] that have yet to be loaded, from [`Settings::watch`].
#[must_use = "settings are loaded by `start`"]
pub struct Builder<T> {
    config_map: String,
    updates: BoxStream<'static, Update>,
    parse: Parser<T>,
    default: Option<T>,
    timeout: Duration,
    recorder: Option<Recorder>,
}

/// Why [`Builder::start`] has no first value.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The ConfigMap does not exist, and there is no default.
    #[error("ConfigMap {config_map} does not exist, and its settings have no default")]
    Missing {
        /// The ConfigMap.
        config_map: String,
    },
    /// The ConfigMap's data is invalid. A default does not stand in for it.
    #[error("ConfigMap {config_map} is invalid: {cause}")]
    Invalid {
        /// The ConfigMap.
        config_map: String,
        /// The key, and what is wrong with it.
        cause: Invalid,
    },
    /// It could not be learnt in time whether the ConfigMap exists. A default does not stand in for it.
    #[error("ConfigMap {config_map} could not be read within {timeout:?}: {cause}")]
    Unreadable {
        /// The ConfigMap.
        config_map: String,
        /// The deadline.
        timeout: Duration,
        /// The last failure.
        cause: Cause,
    },
}

impl<T: PartialEq + Send + Sync + 'static> Builder<T> {
    pub(super) fn new(config_map: String, updates: BoxStream<'static, Update>, parse: Parser<T>) -> Self {
        Self { config_map, updates, parse, default: None, timeout: Duration::from_secs(30), recorder: None }
    }

    /// The value in force while the ConfigMap does not exist.
    pub fn or(mut self, default: T) -> Self {
        self.default = Some(default);
        self
    }

    /// Makes `T::default()` the value in force while the ConfigMap does not exist.
    pub fn or_default(self) -> Self
    where
        T: Default,
    {
        self.or(T::default())
    }

    /// How long [`start`](Self::start) waits for the source: 30 s by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Publishes each rejection as a Warning Event, `InvalidSettings`, on the ConfigMap.
    pub fn publish_rejections(mut self, recorder: Recorder) -> Self {
        self.recorder = Some(recorder);
        self
    }

    /// Waits until the ConfigMap has been read or is known to be missing, then follows it in the background.
    ///
    /// # Errors
    ///
    /// If it is invalid, cannot be read in time, or is missing with no default.
    pub async fn start(self) -> Result<Settings<T>, StartError> {
        let Self { config_map, mut updates, parse, default, timeout: time_limit, recorder } = self;
        let mut cause = Cause::new("there was no answer");
        let first = timeout(time_limit, async {
            loop {
                match updates.next().await? {
                    Update::Failing(failure) => cause = failure,
                    known => return Some(known),
                }
            }
        });
        let Ok(Some(first)) = first.await else {
            return Err(StartError::Unreadable { config_map, timeout: time_limit, cause });
        };

        let tracker = Tracker::new(config_map.clone(), default);
        let mut driver = Driver { tracker, parse, recorder, reports: JoinSet::new() };
        let Some(value) = driver.apply(first).await else {
            // The program is about to exit, so this is the Event's only chance.
            driver.reports.join_all().await;
            return Err(match driver.tracker.status.last_rejection {
                Some(cause) => StartError::Invalid { config_map, cause },
                None => StartError::Missing { config_map },
            });
        };
        let status = driver.tracker.status.clone().into();
        let published = Arc::new(Published { value: value.into(), status, changed: watch::Sender::new(()) });
        let task = tokio::spawn(driver.follow(updates, published.clone()));
        Ok(Settings { published, task: Arc::new(AbortOnDropHandle::new(task)) })
    }
}

impl<T> fmt::Debug for Builder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("config_map", &self.config_map).finish_non_exhaustive()
    }
}

/// Parses each version, and reports what the [`Tracker`] makes of it.
struct Driver<T> {
    tracker: Tracker<T>,
    parse: Parser<T>,
    recorder: Option<Recorder>,
    /// Tasks that publish Events, so that a slow server does not delay the next value. The recorder's burst limit
    /// bounds their number.
    reports: JoinSet<()>,
}

impl<T: PartialEq + Send + Sync + 'static> Driver<T> {
    async fn follow(mut self, mut updates: BoxStream<'static, Update>, published: Arc<Published<T>>) {
        while let Some(update) = updates.next().await {
            let new_value = self.apply(update).await;
            let changed = new_value.is_some();
            if let Some(value) = new_value {
                published.value.store(value);
            }
            *published.status.lock() = self.tracker.status.clone();
            if changed {
                info!(config_map = self.tracker.status.config_map, "settings changed");
                published.changed.send_replace(());
            }
        }
    }

    /// Returns the value to store, if there is a new one.
    async fn apply(&mut self, update: Update) -> Option<Arc<T>> {
        let version = match update {
            Update::Present(version) => version,
            Update::Missing => return self.tracker.handle_missing(),
            Update::Failing(cause) => {
                self.tracker.status.watch_error = Some(cause);
                return None;
            }
        };
        if !self.tracker.handle_version(&version) {
            return None;
        }
        let parsed = parse_on_blocking_thread(self.parse.clone(), version.clone()).await;
        let config_map = &self.tracker.status.config_map;
        match parsed {
            Ok(parsed) => {
                if !parsed.unknown_keys.is_empty() {
                    warn!(config_map, keys = ?parsed.unknown_keys, "ignoring unknown settings");
                }
                self.tracker.handle_parsed(parsed)
            }
            Err(invalid) => {
                warn!(config_map, error = %invalid, "rejected invalid settings");
                self.report(&version, &invalid);
                self.tracker.handle_rejection(invalid);
                None
            }
        }
    }

    fn report(&mut self, version: &ConfigMap, invalid: &Invalid) {
        let Some(recorder) = self.recorder.clone() else { return };
        let regarding = version.object_ref(&());
        let config_map = self.tracker.status.config_map.clone();
        let event = Event {
            type_: EventType::Warning,
            reason: "InvalidSettings".into(),
            note: Some(format!("This version was not applied: {invalid}")),
            action: "LoadSettings".into(),
            secondary: None,
        };
        // Free the tasks that have finished.
        while self.reports.try_join_next().is_some() {}
        self.reports.spawn(async move {
            match timeout(EVENT_TIMEOUT, recorder.publish(&event, &regarding)).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => warn!(config_map, %error, "cannot publish the rejection as an Event"),
                Err(_) => warn!(config_map, "publishing the rejection as an Event timed out"),
            }
        });
    }
}

/// A panic in the parser rejects the version.
async fn parse_on_blocking_thread<T: Send + 'static>(
    parse: Parser<T>,
    version: Arc<ConfigMap>,
) -> Result<Parsed<T>, Invalid> {
    let task = tokio::task::spawn_blocking(move || {
        let values = Values::from(&*version);
        Ok(Parsed { value: parse(&values)?, unknown_keys: values.unknown_keys() })
    });
    task.await.unwrap_or_else(|error| Err(Invalid::because(format_args!("the parser failed: {error}"))))
}
