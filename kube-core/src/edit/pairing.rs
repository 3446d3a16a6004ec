//! Tells which item of an edited list is which item of the original.
//!
//! JSON keeps no identity, so this goes by content: first what is equal, then the `name` by which Kubernetes keys most
//! lists, or a condition's `type`, then likeness. Items of which the type sees the same are told apart only by their order.

use std::{
    cmp::Reverse,
    collections::{HashMap, VecDeque},
    hash::Hash,
};

use serde_json::Value;

/// Bounds the comparisons by likeness. Beyond 256 edited items, each is compared with its neighbours only.
const MAX_COMPARISONS: usize = 256 * 256;

/// For each item of `new`, the index in `old` of the item that it came from. No index occurs twice.
pub(super) fn origins(old: &[Value], new: &[Value]) -> Vec<Option<usize>> {
    let is_same_length = old.len() == new.len();
    if is_same_length && old.iter().zip(new).all(|(old, new)| is_within(old, new)) {
        return (0..new.len()).map(Some).collect();
    }
    let mut pairing = Pairing { old, new, origins: vec![None; new.len()], is_taken: vec![false; old.len()] };
    if is_same_length {
        (0..new.len()).filter(|&index| old[index] == new[index]).for_each(|index| pairing.pair(index, index));
    }
    pairing.pair_by_key(Some);
    pairing.pair_by_unique_name();
    pairing.pair_by_likeness();
    pairing.origins
}

struct Pairing<'a> {
    old: &'a [Value],
    new: &'a [Value],
    origins: Vec<Option<usize>>,
    is_taken: Vec<bool>,
}

impl<'a> Pairing<'a> {
    fn pair(&mut self, old_index: usize, new_index: usize) {
        if !self.is_taken[old_index] && self.origins[new_index].is_none() {
            self.is_taken[old_index] = true;
            self.origins[new_index] = Some(old_index);
        }
    }

    /// The indices in `old`, and in `new`, that have no partner yet.
    fn unpaired(&self) -> (Vec<usize>, Vec<usize>) {
        let old = (0..self.old.len()).filter(|&index| !self.is_taken[index]);
        let new = (0..self.new.len()).filter(|&index| self.origins[index].is_none());
        (old.collect(), new.collect())
    }

    /// Pairs the items of equal keys, in their order.
    fn pair_by_key<K: Hash + Eq>(&mut self, key: impl Fn(&'a Value) -> Option<K>) {
        let (old, new) = self.unpaired();
        let mut by_key: HashMap<K, VecDeque<usize>> = HashMap::new();
        for index in old {
            if let Some(key) = key(&self.old[index]) {
                by_key.entry(key).or_default().push_back(index);
            }
        }
        for index in new {
            if let Some(origin) = key(&self.new[index]).and_then(|key| by_key.get_mut(&key)?.pop_front()) {
                self.pair(origin, index);
            }
        }
    }

    /// A name may repeat, as that of a volume which is mounted twice. Likeness decides among those.
    fn pair_by_unique_name(&mut self) {
        let (old, new) = self.unpaired();
        let mut counts: HashMap<&str, [usize; 2]> = HashMap::new();
        for (side, items, indices) in [(0, self.old, old), (1, self.new, new)] {
            for name in indices.into_iter().filter_map(|index| name(&items[index])) {
                counts.entry(name).or_default()[side] += 1;
            }
        }
        self.pair_by_key(|item| name(item).filter(|name| counts.get(name) == Some(&[1, 1])));
    }

    fn pair_by_likeness(&mut self) {
        let (old, new) = self.unpaired();
        let reach = MAX_COMPARISONS / new.len().max(1);
        let mut candidates = Vec::new();
        for (rank, &new_index) in new.iter().enumerate() {
            for (old_rank, &old_index) in
                old.iter().enumerate().skip(rank.saturating_sub(reach)).take(2 * reach + 1)
            {
                let is_in_place = old_index == new_index;
                if let Some(likeness) = likeness(&self.old[old_index], &self.new[new_index], is_in_place) {
                    candidates.push((Reverse(likeness), rank.abs_diff(old_rank), old_index, new_index));
                }
            }
        }
        candidates.sort_unstable();
        for (_, _, old_index, new_index) in candidates {
            self.pair(old_index, new_index);
        }
    }
}

/// Greater for a more likely pair: whether nothing was taken from `old`, and how many values stayed. `None` if `new`
/// is another item.
fn likeness(old: &Value, new: &Value, is_in_place: bool) -> Option<(bool, usize)> {
    let (is_extension, shared) = (is_within(old, new), shared_scalars(old, new));
    let is_same = match (name(old), name(new)) {
        // Another name is another item, unless nothing else has changed, nor its place.
        (Some(old_name), Some(new_name)) if old_name != new_name => {
            is_in_place && condition_type(old).is_none() && shared + 1 == shared_scalars(old, old)
        }
        _ => is_extension || shared > 0 || is_in_place,
    };
    is_same.then_some((is_extension, shared))
}

fn name(item: &Value) -> Option<&str> {
    item["name"].as_str().filter(|name| !name.is_empty()).or_else(|| condition_type(item))
}

fn condition_type(item: &Value) -> Option<&str> {
    item["type"].as_str().filter(|_| item["status"].is_string())
}

/// Whether `whole` has every value of `part`. Null counts as no value.
fn is_within(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Null, _) => true,
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().all(|(name, field)| is_within(field, &whole[name]))
        }
        (Value::Array(items), Value::Array(_)) => {
            items.iter().zip(0..).all(|(item, at)| is_within(item, &whole[at]))
        }
        _ => part == whole,
    }
}

fn shared_scalars(left: &Value, right: &Value) -> usize {
    match (left, right) {
        (Value::Object(fields), _) => {
            fields.iter().map(|(name, field)| shared_scalars(field, &right[name])).sum()
        }
        (Value::Array(left), Value::Array(right)) => {
            left.iter().zip(right).map(|(a, b)| shared_scalars(a, b)).sum()
        }
        _ => usize::from(!left.is_null() && left == right),
    }
}
