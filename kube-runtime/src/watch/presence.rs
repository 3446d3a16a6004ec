//! Kinds that a server may or may not serve, such as those of a CRD that another operator installs.

/// What a watch does when the server does not serve its kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Presence {
    /// It fails, and never syncs.
    #[default]
    Required,
    /// It counts as synced and empty, and asks again now and then.
    Optional,
}

/// Whether the server serves the kind of an optional watch, as far as that has heard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Serving {
    #[default]
    Served,
    /// Its CRD is being deleted. Objects may be left, and none can be made.
    Ending,
    Unserved,
}
