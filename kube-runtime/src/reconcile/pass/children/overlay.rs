//! Lays a wish over a live object, as an update must: it restores what the program asks for, and keeps the rest.
//!
//! An apply cannot always do that. It knows an item of a list only by its key, such as a port's number, and it replaces an
//! atomic map whole, with what admission has added to it.

use serde_json::Value;

use super::field_set::{Owned, contains};

/// One value of the wish, and what is known of the same value elsewhere.
#[derive(Clone, Copy)]
pub(super) struct Wish<'a> {
    pub(super) wanted: &'a Value,
    /// What the server would make of `wanted` in a new object, with defaults and admission. If unknown, `wanted`.
    pub(super) as_created: &'a Value,
    /// What earlier wishes have set, and goes if this one lacks it.
    pub(super) ours: Owned<'a>,
    pub(super) theirs: Owned<'a>,
    /// Whether a value that only others hold is left as they have set it.
    pub(super) gives_way: bool,
}

impl<'a> Wish<'a> {
    fn field(self, key: &str) -> Self {
        let wanted = &self.wanted[key];
        let as_created = self.as_created.get(key).unwrap_or(wanted);
        Self { wanted, as_created, ours: self.ours.field(key), theirs: self.theirs.field(key), ..self }
    }

    pub(super) fn lay_over(self, live: &mut Value) {
        if self.gives_way && matches!(self.theirs, Owned::Whole) && self.ours.is_nothing() {
            return;
        }
        match (&mut *live, self.wanted) {
            (Value::Object(fields), Value::Object(wanted)) => {
                fields.retain(|key, field| {
                    let is_wanted = wanted.contains_key(key) || self.as_created.get(key).is_some();
                    is_wanted || self.field(key).remove_ours(field)
                });
                for key in wanted.keys() {
                    self.field(key).lay_over(fields.entry(key).or_insert(Value::Null));
                }
                // The server fills some fields in. An earlier wish may have set another value there.
                for (key, field) in fields.iter_mut().filter(|(key, _)| !wanted.contains_key(*key)) {
                    let part = self.field(key);
                    if matches!(part.ours, Owned::Whole)
                        && part.theirs.is_nothing()
                        && !part.as_created.is_null()
                    {
                        field.clone_from(part.as_created);
                    }
                }
            }
            (Value::Array(items), Value::Array(wanted)) => self.lay_over_list(items, wanted),
            (_, Value::Object(_) | Value::Array(_)) => live.clone_from(self.wanted),
            _ => live.clone_from(self.as_created),
        }
    }

    /// Takes from a value that is no longer wanted what only earlier wishes have set. Returns whether anything is left.
    fn remove_ours(self, live: &mut Value) -> bool {
        match (self.ours, live) {
            (Owned::Nothing, _) => true,
            _ if self.theirs.is_nothing() => false,
            (_, Value::Object(fields)) => {
                fields.retain(|key, field| self.field(key).remove_ours(field));
                true
            }
            (_, Value::Array(items)) => {
                items.retain(|item| !self.is_only_ours(item));
                true
            }
            _ => true,
        }
    }

    fn is_only_ours(self, item: &Value) -> bool {
        !self.ours.item(item).is_nothing() && self.theirs.item(item).is_nothing()
    }

    /// The wanted items take the places of their counterparts, in the wanted order. Any others follow.
    fn lay_over_list(self, items: &mut Vec<Value>, wanted: &'a [Value]) {
        let as_created = self.as_created.as_array().map_or(wanted, Vec::as_slice);
        if items == as_created {
            return;
        }
        let in_live = counterparts(wanted, items);
        let in_created = counterparts(wanted, as_created);
        let mut restored = wanted.iter().zip(&in_live).zip(&in_created).map(|((wanted, live), created)| {
            let Some(mut item) = live.map(|position| items[position].clone()) else { return wanted.clone() };
            let as_created = created.map_or(wanted, |position| &as_created[position]);
            Self { wanted, as_created, ours: self.ours.item(&item), theirs: self.theirs.item(&item), ..self }
                .lay_over(&mut item);
            item
        });
        let mut list = Vec::new();
        for (position, item) in items.iter().enumerate() {
            if in_live.contains(&Some(position)) {
                list.extend(restored.next());
            } else if !self.is_only_ours(item) || as_created.contains(item) && !wanted.contains(item) {
                list.push(item.clone());
            }
        }
        list.extend(restored);
        *items = list;
    }
}

/// For each wanted item, the position of the item that stands for it: one that has all of it, or else its name.
fn counterparts(wanted: &[Value], items: &[Value]) -> Vec<Option<usize>> {
    let has_same_name =
        |item: &Value, wanted: &Value| wanted["name"].is_string() && item["name"] == wanted["name"];
    let mut positions = vec![None; wanted.len()];
    let mut is_taken = vec![false; items.len()];
    for stands_for in [contains as fn(&Value, &Value) -> bool, has_same_name] {
        for (wanted, position) in wanted.iter().zip(&mut positions).filter(|(_, position)| position.is_none())
        {
            *position = (0..items.len()).find(|at| !is_taken[*at] && stands_for(&items[*at], wanted));
            if let Some(at) = *position {
                is_taken[at] = true;
            }
        }
    }
    positions
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    Field(String),
    Item(usize),
}

/// A part of a live object that the wish does not have.
pub(super) struct Extra {
    pub(super) path: Vec<Step>,
    /// Whether another field manager has set any of it. If not, it is a default.
    pub(super) is_theirs: bool,
}

impl Extra {
    /// As the server writes it in an error: `spec.ports[1].name`.
    pub(super) fn field_path(&self) -> String {
        let steps = self.path.iter().map(|step| match step {
            Step::Field(name) => format!(".{name}"),
            Step::Item(position) => format!("[{position}]"),
        });
        steps.collect::<String>().trim_start_matches('.').to_owned()
    }
}

/// The largest parts of `live` that `wanted` does not have, apart from the metadata and the status.
pub(super) fn extras(live: &Value, wanted: &Value, theirs: Owned<'_>) -> Vec<Extra> {
    let mut found = Vec::new();
    collect_extras(live, Some(wanted), theirs, &mut Vec::new(), &mut found);
    found
}

fn collect_extras(
    live: &Value,
    wanted: Option<&Value>,
    theirs: Owned<'_>,
    path: &mut Vec<Step>,
    found: &mut Vec<Extra>,
) {
    let mut descend = |step, live, wanted, theirs| {
        path.push(step);
        if !matches!(&path[..], [Step::Field(name)] if name == "metadata" || name == "status") {
            collect_extras(live, wanted, theirs, path, found);
        }
        path.pop();
    };
    match (live, wanted) {
        (_, None) => found.push(Extra { path: path.clone(), is_theirs: !theirs.is_nothing() }),
        (Value::Object(fields), Some(wanted)) => {
            for (key, field) in fields {
                descend(Step::Field(key.clone()), field, wanted.get(key), theirs.field(key));
            }
        }
        (Value::Array(items), Some(Value::Array(wanted))) => {
            let positions = counterparts(wanted, items);
            for (at, item) in items.iter().enumerate() {
                let wanted =
                    positions.iter().position(|position| *position == Some(at)).map(|index| &wanted[index]);
                descend(Step::Item(at), item, wanted, theirs.item(item));
            }
        }
        _ => {}
    }
}

pub(super) fn without<'a>(object: &Value, extras: impl IntoIterator<Item = &'a Extra>) -> Value {
    let mut paths: Vec<_> = extras.into_iter().map(|extra| &extra.path).collect();
    // A later item goes first, so that the positions of the others hold.
    paths.sort_by(|left, right| right.cmp(left));
    let mut object = object.clone();
    for (last, parents) in paths.iter().filter_map(|path| path.split_last()) {
        let parent = parents.iter().try_fold(&mut object, |value, step| match step {
            Step::Field(name) => value.get_mut(name),
            Step::Item(position) => value.get_mut(position),
        });
        match (parent, last) {
            (Some(Value::Object(fields)), Step::Field(name)) => drop(fields.remove(name)),
            (Some(Value::Array(items)), Step::Item(at)) if *at < items.len() => drop(items.remove(*at)),
            _ => {}
        }
    }
    object
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn laid_over(mut live: Value, wanted: &Value, as_created: &Value, ours: &Value) -> Value {
        Wish { wanted, as_created, ours: Owned::in_set(ours), theirs: Owned::Nothing, gives_way: false }
            .lay_over(&mut live);
        live
    }

    #[test]
    fn an_item_is_restored_by_its_name_and_other_items_stay() {
        let wanted = json!({ "ports": [{ "name": "a", "port": 80 }] });
        let live =
            json!({ "ports": [{ "name": "b", "port": 9 }, { "name": "a", "port": 81, "nodePort": 3 }] });
        let restored =
            json!({ "ports": [{ "name": "b", "port": 9 }, { "name": "a", "port": 80, "nodePort": 3 }] });
        assert_eq!(laid_over(live, &wanted, &wanted, &Value::Null), restored);
    }

    #[test]
    fn what_admission_adds_stays_and_what_the_wish_has_dropped_goes() {
        let ours = json!({ "f:selector": {}, "f:args": {}, "f:policy": {} });
        let live =
            json!({ "selector": { "a": 1, "old": 1, "admitted": 1 }, "args": [1, 2, 3], "policy": "Never" });
        let wanted = json!({ "selector": { "a": 1 }, "args": [2, 1] });
        let as_created = json!({ "selector": { "a": 1, "admitted": 1 }, "args": [2, 1], "policy": "Always" });
        assert_eq!(laid_over(live, &wanted, &as_created, &ours), as_created);
    }

    #[test]
    fn extras_are_named_as_the_server_names_fields_and_can_be_removed_together() {
        let wanted = json!({ "spec": { "env": [{ "name": "b" }] } });
        let env = json!([{ "name": "a" }, { "name": "b", "value": "x" }, { "name": "c" }]);
        let live = json!({ "spec": { "env": env }, "status": {} });
        let found = extras(&live, &wanted, Owned::Nothing);
        let paths: Vec<_> = found.iter().map(Extra::field_path).collect();
        assert_eq!(paths, ["spec.env[0]", "spec.env[1].value", "spec.env[2]"]);
        assert_eq!(without(&live, &found), json!({ "spec": wanted["spec"], "status": {} }));
    }
}
