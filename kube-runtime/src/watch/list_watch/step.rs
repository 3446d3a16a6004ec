use kube_client::api::{Frame, KeptDecoder};
use serde::de::DeserializeOwned;

use super::{Error, Event, Result};

/// One step of listing and watching a kind.
///
/// A `version` is progress: whoever has applied all steps so far has the state of the kind at that resourceVersion.
/// The objects of a list carry none, since they come in the order of their names.
pub(crate) enum WatchStep<K> {
    /// A list begins. If another was under way, that one is void.
    ListStarted,
    Listed(Frame<K>),
    ListFinished {
        version: Option<String>,
    },
    /// A watch is open. It may stay quiet, so this is the only sure sign that a fault is over.
    Connected,
    Applied {
        frame: Frame<K>,
        version: Option<String>,
    },
    Deleted {
        frame: Frame<K>,
        version: Option<String>,
    },
    Bookmark {
        version: String,
    },
    /// In place of a whole list: the server does not serve the kind, which is [optional](crate::watch::presence).
    Unserved,
    Failed(Error),
}

impl WatchStep<()> {
    pub(crate) fn typed<K>(self, decoder: &KeptDecoder<K>) -> WatchStep<K> {
        match self {
            Self::ListStarted => WatchStep::ListStarted,
            Self::Listed(frame) => WatchStep::Listed(decoder.adopt(frame)),
            Self::ListFinished { version } => WatchStep::ListFinished { version },
            Self::Connected => WatchStep::Connected,
            Self::Applied { frame, version } => WatchStep::Applied { frame: decoder.adopt(frame), version },
            Self::Deleted { frame, version } => WatchStep::Deleted { frame: decoder.adopt(frame), version },
            Self::Bookmark { version } => WatchStep::Bookmark { version },
            Self::Unserved => WatchStep::Unserved,
            Self::Failed(error) => WatchStep::Failed(error),
        }
    }
}

impl<K: DeserializeOwned> WatchStep<K> {
    /// The item that a [`watcher`](crate::watcher()) yields for this step, if any. `keep` gets the frame of an object that
    /// was listed or applied, once it has been decoded.
    pub(crate) fn decode(self, keep: impl FnOnce(Frame<K>)) -> Option<Result<Event<K>>> {
        let decode = |mut frame: Frame<K>| {
            let object = frame.build().map_err(Error::Undecodable)?;
            keep(frame);
            Ok(object)
        };
        match self {
            Self::ListStarted => Some(Ok(Event::Init)),
            Self::Listed(frame) => Some(decode(frame).map(Event::InitApply)),
            Self::ListFinished { .. } => Some(Ok(Event::InitDone)),
            Self::Applied { frame, .. } => Some(decode(frame).map(Event::Apply)),
            Self::Deleted { frame, .. } => {
                Some(frame.decode().map(Event::Delete).map_err(Error::Undecodable))
            }
            Self::Failed(error) => Some(Err(error)),
            Self::Connected | Self::Bookmark { .. } | Self::Unserved => None,
        }
    }
}
