//! Options for get, list and watch.

use super::{Query, require};
use crate::{Selector, labels::check_rendered, request_error::Error};

const DEFAULT_WATCH_SECONDS: u32 = 290;

/// Options for reading one object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GetParams {
    /// The oldest version that will do. `None` asks for the latest.
    pub resource_version: Option<String>,
}

impl GetParams {
    /// Accepts this version or any later one.
    pub fn at(resource_version: &str) -> Self {
        Self { resource_version: Some(resource_version.to_owned()) }
    }

    /// Accepts whatever the server has cached, which may be stale.
    pub fn any() -> Self {
        Self::at("0")
    }

    pub(crate) fn query(&self) -> Option<Query> {
        let version = self.resource_version.as_ref()?;
        Some(Query::default().set("resourceVersion", Some(version)))
    }
}

/// How a list's resource version is meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VersionMatch {
    /// That version or any later one.
    NotOlderThan,
    /// Just that version. The server answers 410 once it has been compacted.
    Exact,
}

/// Options for reading or deleting a collection.
///
/// ```
/// use kube_core::params::ListParams;
///
/// let running_carts = ListParams::default().labels("app=cart").fields("status.phase=Running");
/// let first_page = ListParams { limit: Some(100), ..running_carts };
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ListParams {
    /// Keeps only objects whose labels match.
    pub label_selector: Option<String>,
    /// Keeps only objects whose fields match.
    pub field_selector: Option<String>,
    /// The seconds that the server may take.
    pub timeout: Option<u32>,
    /// The most objects in one page.
    pub limit: Option<u32>,
    /// The previous page's `metadata.continue`. It fixes the version, so the next two fields are then left out.
    pub continue_token: Option<String>,
    /// How `resource_version` is meant.
    pub version_match: Option<VersionMatch>,
    /// The version to list at. `None` asks for the latest.
    pub resource_version: Option<String>,
}

/// The builder methods that lists and watches share.
macro_rules! selection_methods {
    () => {
        /// Keeps only objects whose labels match, as in `app=shop,tier!=edge`.
        #[must_use]
        pub fn labels(self, selector: &str) -> Self {
            Self { label_selector: Some(selector.to_owned()), ..self }
        }

        /// Keeps only objects whose labels match a typed selector.
        #[must_use]
        pub fn labels_from(self, selector: &Selector) -> Self {
            self.labels(&selector.to_string())
        }

        /// Keeps only objects whose fields match, as in `spec.nodeName=n1`.
        #[must_use]
        pub fn fields(self, selector: &str) -> Self {
            Self { field_selector: Some(selector.to_owned()), ..self }
        }

        /// Has the server end the request after this many seconds.
        #[must_use]
        pub fn timeout(self, seconds: u32) -> Self {
            Self { timeout: Some(seconds), ..self }
        }

        fn select(&self, query: Query) -> Result<Query, Error> {
            self.label_selector.as_deref().map_or(Ok(()), check_rendered)?;
            Ok(query
                .set("fieldSelector", self.field_selector.as_ref())
                .set("labelSelector", self.label_selector.as_ref()))
        }
    };
}

impl ListParams {
    selection_methods!();

    /// Sets the most objects in one page.
    #[must_use]
    pub fn limit(self, limit: u32) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Asks for the page after the one that gave this token.
    #[must_use]
    pub fn continue_token(self, token: &str) -> Self {
        Self { continue_token: Some(token.to_owned()), ..self }
    }

    /// Lists at a resource version.
    #[must_use]
    pub fn at(self, resource_version: &str) -> Self {
        Self { resource_version: Some(resource_version.to_owned()), ..self }
    }

    /// Says how the version given to [`at`](Self::at) is meant.
    #[must_use]
    pub fn matching(self, version_match: VersionMatch) -> Self {
        Self { version_match: Some(version_match), ..self }
    }

    /// Accepts whatever the server has cached, which may be stale.
    ///
    /// Servers ignore the limit of such a list, so one that has a limit asks for the latest version instead.
    #[must_use]
    pub fn match_any(self) -> Self {
        self.at("0").matching(VersionMatch::NotOlderThan)
    }

    pub(crate) fn query(&self) -> Result<Query, Error> {
        let version = self.resource_version.as_deref().filter(|version| !version.is_empty());
        require(
            self.version_match.is_none() || version.is_some(),
            "a version match needs a resource version",
        )?;
        let any = version == Some("0");
        let exact = self.version_match == Some(VersionMatch::Exact);
        require(!(exact && any), "an exact version match needs a resource version other than 0")?;

        let token = self.continue_token.as_deref().filter(|token| !token.is_empty());
        let query = self.select(Query::default())?;
        let query = query.set("timeoutSeconds", self.timeout).set("limit", self.limit).set("continue", token);
        if token.is_some() || (any && self.limit.is_some_and(|limit| limit > 0)) {
            return Ok(query);
        }
        let version_match = self.version_match.as_ref().map(|_| if exact { "Exact" } else { "NotOlderThan" });
        Ok(query.set("resourceVersion", version).set("resourceVersionMatch", version_match))
    }
}

/// Options for a watch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatchParams {
    /// Keeps only objects whose labels match.
    pub label_selector: Option<String>,
    /// Keeps only objects whose fields match.
    pub field_selector: Option<String>,
    /// The seconds after which the server ends the watch. `None` means 290.
    pub timeout: Option<u32>,
    /// Whether to ask for bookmarks, as is the default.
    pub bookmarks: bool,
    /// Whether to begin with all that exists, followed by a bookmark annotated `k8s.io/initial-events-end`.
    pub send_initial_events: bool,
}

impl Default for WatchParams {
    fn default() -> Self {
        Self {
            label_selector: None,
            field_selector: None,
            timeout: None,
            bookmarks: true,
            send_initial_events: false,
        }
    }
}

impl WatchParams {
    selection_methods!();

    /// The options of a streaming list: a watch that begins with all that exists.
    pub fn streaming_lists() -> Self {
        Self::default().initial_events()
    }

    /// Begins the watch with all that exists.
    #[must_use]
    pub fn initial_events(self) -> Self {
        Self { send_initial_events: true, ..self }
    }

    /// Asks for no bookmarks.
    #[must_use]
    pub fn disable_bookmarks(self) -> Self {
        Self { bookmarks: false, ..self }
    }

    pub(crate) fn query(&self, version: &str) -> Result<Query, Error> {
        require(
            self.bookmarks || !self.send_initial_events,
            "initial events need bookmarks to mark their end",
        )?;
        let seconds = self.timeout.unwrap_or(DEFAULT_WATCH_SECONDS);
        Ok(self
            .select(Query::default().flag("watch", true).set("timeoutSeconds", Some(seconds)))?
            .flag("allowWatchBookmarks", self.bookmarks)
            .flag("sendInitialEvents", self.send_initial_events)
            .set("resourceVersionMatch", self.send_initial_events.then_some("NotOlderThan"))
            .set("resourceVersion", Some(version)))
    }
}
