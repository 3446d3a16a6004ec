//! A map that forgets what has not been used for longest.

use std::hash::Hash;

use hashbrown::HashMap;

/// What has been used since `budget` bytes were added stays. At most twice as many are held.
pub(super) struct BoundedMap<K, V> {
    budget: usize,
    recent_bytes: usize,
    /// Each value with its size.
    recent: HashMap<K, (V, usize)>,
    older: HashMap<K, (V, usize)>,
}

impl<K: Clone + Eq + Hash, V> BoundedMap<K, V> {
    pub(super) fn new(budget: usize) -> Self {
        Self { budget, recent_bytes: 0, recent: HashMap::new(), older: HashMap::new() }
    }

    pub(super) fn remove(&mut self, key: &K) -> Option<V> {
        if let Some((value, bytes)) = self.recent.remove(key) {
            self.recent_bytes -= bytes;
            return Some(value);
        }
        self.older.remove(key).map(|(value, _)| value)
    }

    pub(super) fn insert(&mut self, key: K, value: V, bytes: usize) {
        self.remove(&key);
        if self.recent_bytes + bytes > self.budget {
            self.older = std::mem::take(&mut self.recent);
            self.recent_bytes = 0;
        }
        self.recent_bytes += bytes;
        self.recent.insert(key, (value, bytes));
    }

    /// This counts as a use.
    pub(super) fn get(&mut self, key: &K) -> Option<&V> {
        if let Some((value, bytes)) = self.older.remove(key) {
            self.insert(key.clone(), value, bytes);
        }
        self.recent.get(key).map(|(value, _)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_bounded_and_what_is_in_use_stays() {
        let mut map = BoundedMap::new(32);
        for number in 0..200 {
            map.insert(number, (), 1);
            assert!(map.get(&0).is_some());
            assert!(map.recent.len() + map.older.len() <= 2 * 32);
        }
        assert!(map.get(&1).is_none());
    }
}
