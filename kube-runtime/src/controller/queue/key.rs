use crate::object::ObjectKey;

/// An object in a cluster. A start-up queues every object, so the names share one allocation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key<C> {
    pub(crate) cluster: C,
    /// The namespace and a slash, if there is one, and then the name.
    path: Box<str>,
    name_start: usize,
}

impl<C> Key<C> {
    pub(crate) fn new(cluster: C, (namespace, name): ObjectKey<'_>) -> Self {
        let path = namespace
            .map_or_else(|| name.into(), |namespace| [namespace, "/", name].concat().into_boxed_str());
        Self { cluster, name_start: path.len() - name.len(), path }
    }

    pub(crate) fn names(&self) -> ObjectKey<'_> {
        let (before, name) = self.path.split_at(self.name_start);
        (before.strip_suffix('/'), name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_come_back_whatever_they_hold() {
        let all =
            [(None, ""), (Some(""), ""), (None, "/"), (None, "a/b"), (Some("a"), "b"), (Some("a/"), "ü")];
        for (place, names) in all.into_iter().enumerate() {
            assert_eq!(Key::new(0, names).names(), names);
            assert!(all[..place].iter().all(|other| Key::new(0, *other) != Key::new(0, names)));
        }
    }
}
