use kube_client::{api::ListParams, core::Selector};

/// A server reads whole objects for a page, also of metadata, and holds them several times over while it answers.
/// Nothing tells a client beforehand how large they are, so the size is the one that client-go's informers use.
const DEFAULT_PAGE_SIZE: u32 = 500;

/// How fresh the first list must be.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ListSemantic {
    /// The newest state of the cluster.
    #[default]
    MostRecent,
    /// Whatever the server has cached, which may be stale. Later lists always ask for the newest state, so a cache
    /// never goes back in time.
    Any,
}

/// How a watcher learns which objects exist.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum InitialListStrategy {
    /// A paged list, then a watch.
    #[default]
    ListWatch,
    /// One watch that begins with the existing objects. Falls back to a paged list where the server refuses or
    /// ignores the request.
    StreamingList,
}

/// What to watch, and how.
///
/// ```
/// use kube_runtime::watcher;
/// let config = watcher::Config::default().labels("app=shop").without_managed_fields();
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// Only objects with matching labels.
    pub label_selector: Option<String>,
    /// Only objects with matching fields.
    pub field_selector: Option<String>,
    /// Seconds after which the server ends a watch, which is then resumed. By default a random 300 to 600.
    pub timeout: Option<u32>,
    /// How fresh the first list must be.
    pub list_semantic: ListSemantic,
    /// Paged or streaming lists.
    pub initial_list_strategy: InitialListStrategy,
    /// Objects per page: 500 by default. `None` asks for all at once. Larger pages are faster, and cost the server
    /// memory in proportion.
    pub page_size: Option<u32>,
    /// Whether to ask for bookmarks, which spare a quiet watch from relisting. On by default.
    pub bookmarks: bool,
    /// Whether objects keep `metadata.managedFields`. With `None`, informers and
    /// [`Controller::owns`](crate::Controller::owns) drop them, and everything else keeps them.
    pub managed_fields: Option<bool>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            label_selector: None,
            field_selector: None,
            timeout: None,
            list_semantic: ListSemantic::default(),
            initial_list_strategy: InitialListStrategy::default(),
            page_size: Some(DEFAULT_PAGE_SIZE),
            bookmarks: true,
            managed_fields: None,
        }
    }
}

impl Config {
    /// Watches only objects that match a label selector, such as `app=shop,tier!=cache`.
    #[must_use]
    pub fn labels(mut self, selector: &str) -> Self {
        self.label_selector = Some(selector.to_owned());
        self
    }

    /// Watches only objects that match a typed label selector.
    #[must_use]
    pub fn labels_from(self, selector: &Selector) -> Self {
        self.labels(&selector.to_string())
    }

    /// Watches only objects that match a field selector, such as `spec.nodeName=node-1`.
    #[must_use]
    pub fn fields(mut self, selector: &str) -> Self {
        self.field_selector = Some(selector.to_owned());
        self
    }

    /// Watches only the object of this name.
    pub(crate) fn named(self, name: &str) -> Self {
        let name = name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        self.fields(&format!("metadata.name={name}"))
    }

    /// A list of the watched objects.
    pub(super) fn list_params(&self) -> ListParams {
        ListParams {
            label_selector: self.label_selector.clone(),
            field_selector: self.field_selector.clone(),
            ..ListParams::default()
        }
    }

    /// Sets the seconds after which the server ends each watch. Below 60, it also shortens the wait for a list that
    /// has stalled.
    #[must_use]
    pub fn timeout(mut self, seconds: u32) -> Self {
        self.timeout = Some(seconds);
        self
    }

    /// Sets how fresh the first list must be.
    #[must_use]
    pub fn list_semantic(mut self, semantic: ListSemantic) -> Self {
        self.list_semantic = semantic;
        self
    }

    /// Lets the first list come from the server's cache: see [`ListSemantic::Any`].
    #[must_use]
    pub fn any_semantic(self) -> Self {
        self.list_semantic(ListSemantic::Any)
    }

    /// Sets the [objects per page](Self#structfield.page_size) of a list.
    #[must_use]
    pub fn page_size(mut self, objects: u32) -> Self {
        self.page_size = Some(objects);
        self
    }

    /// Tries a streaming list first: see [`InitialListStrategy::StreamingList`].
    #[must_use]
    pub fn streaming_lists(mut self) -> Self {
        self.initial_list_strategy = InitialListStrategy::StreamingList;
        self
    }

    /// Asks for no bookmarks, except during a streaming list, which ends with one.
    #[must_use]
    pub fn disable_bookmarks(mut self) -> Self {
        self.bookmarks = false;
        self
    }

    /// Skips `metadata.managedFields` while decoding. They are most of a typical object's metadata.
    #[must_use]
    pub fn without_managed_fields(mut self) -> Self {
        self.managed_fields = Some(false);
        self
    }

    /// Keeps `metadata.managedFields`, also in an informer.
    #[must_use]
    pub fn with_managed_fields(mut self) -> Self {
        self.managed_fields = Some(true);
        self
    }
}
