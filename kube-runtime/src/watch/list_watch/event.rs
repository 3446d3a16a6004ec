/// One step in the state of a kind.
#[derive(Clone, Debug, PartialEq)]
pub enum Event<K> {
    /// An object was created or changed.
    Apply(K),
    /// An object was deleted, or no longer matches the selectors.
    ///
    /// A bare watcher cannot tell what was deleted while it was disconnected. A [`reflector`](crate::reflector()) can,
    /// and adds those deletes.
    Delete(K),
    /// A list begins. If another list was under way, that one is void.
    Init,
    /// An object of the list.
    InitApply(K),
    /// The list is complete: what it did not hold does not exist.
    InitDone,
}

impl<K> Event<K> {
    /// Changes the event's object, if it has one.
    #[must_use]
    pub fn modify(mut self, change: impl FnOnce(&mut K)) -> Self {
        if let Self::Apply(object) | Self::Delete(object) | Self::InitApply(object) = &mut self {
            change(object);
        }
        self
    }
}
