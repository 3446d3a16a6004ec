//! Turns the marks of `#[x_kube(immutable)]` into rules.
//!
//! The server runs a rule with `oldSelf` only where both the old and the new object have a value. So `self == oldSelf`
//! on an optional field, or within an optional struct, is bypassed by unsetting that and setting it again. The rule
//! therefore goes on an *anchor*: the spec, the status, an item of a list or a value of a map that holds the field.

use serde_json::{Value, json};

use super::{
    cel_text::{has_all, path_segment, select},
    node::{IMMUTABLE, Node, RULES, Type},
};
use crate::cel::{Reason, Rule};

/// A place that must not change, below an anchor.
struct Mark {
    /// The names of the fields that lead to it.
    path: Vec<String>,
    /// Otherwise only its presence is compared, and its fields have marks of their own.
    compares_value: bool,
}

/// The server cannot compare the field of this name.
#[derive(Debug, thiserror::Error)]
#[error(
    "the field {0} cannot be immutable, since it is, holds or lies within free-form JSON or an enum of mixed shapes"
)]
pub(super) struct FreeForm(String);

pub(super) fn add_rules(root: &mut Node) -> Result<(), FreeForm> {
    let mut has_fixed_status = false;
    for (name, anchor) in
        root.properties.iter_mut().filter(|(name, _)| ["spec", "status"].contains(&name.as_str()))
    {
        has_fixed_status |= add_rules_to_anchor(name, anchor)? && name == "status";
    }
    if has_fixed_status {
        let rule =
            forbidding("!has(oldSelf.status) || has(self.status)".to_owned()).message("has immutable fields");
        root.annotate(RULES.to_owned(), json!([rule.field_path(".status")]));
    }
    // With `no_spec`, the object itself holds the fields.
    root.annotations.remove(IMMUTABLE);
    add_rules_to_anchor("the object", root).map(drop)
}

/// Returns whether there were any.
fn add_rules_to_anchor(name: &str, anchor: &mut Node) -> Result<bool, FreeForm> {
    let rules: Vec<Value> = take_marks(name, anchor, false)?.iter().map(|mark| json!(rule(mark))).collect();
    let has_rules = !rules.is_empty();
    if has_rules {
        anchor.annotate(RULES.to_owned(), rules.into());
    }
    Ok(has_rules)
}

fn take_marks(name: &str, node: &mut Node, is_inherited: bool) -> Result<Vec<Mark>, FreeForm> {
    let is_immutable = node.annotations.remove(IMMUTABLE).is_some() || is_inherited;
    // To `==` a field that is null differs from one that is absent, and a Rust type writes null for `None`.
    let is_compared_by_fields = is_immutable && has_nullable_field(node);
    let mut marks = Vec::new();
    if is_immutable {
        marks.push(Mark { path: Vec::new(), compares_value: !is_compared_by_fields });
    }
    for (name, property) in &mut node.properties {
        for mut mark in take_marks(name, property, is_compared_by_fields)? {
            mark.path.insert(0, name.clone());
            marks.push(mark);
        }
    }
    if is_immutable && holds_free_form(node) || !marks.is_empty() && node.type_ == Type::Any {
        return Err(FreeForm(name.to_owned()));
    }
    for element in [&mut node.items, &mut node.additional_properties].into_iter().flatten() {
        add_rules_to_anchor(name, element)?;
    }
    Ok(marks)
}

fn has_nullable_field(node: &Node) -> bool {
    node.properties.values().any(|field| field.nullable || has_nullable_field(field))
}

/// CEL does not see such values, so the server would let them change.
fn holds_free_form(node: &Node) -> bool {
    let mut children =
        node.properties.values().chain(node.items.as_deref()).chain(node.additional_properties.as_deref());
    let has_unnamed_beside_named = node.additional_properties.is_some() && !node.properties.is_empty();
    node.type_ == Type::Any || has_unnamed_beside_named || children.any(holds_free_form)
}

fn forbidding(expression: String) -> Rule {
    Rule::new(expression).message("is immutable").reason(Reason::FieldValueForbidden)
}

fn rule(Mark { path, compares_value }: &Mark) -> Rule {
    let is_equal = if *compares_value {
        format!("{} == {}", select("self", path), select("oldSelf", path))
    } else {
        "true".to_owned()
    };
    if path.is_empty() {
        return forbidding(is_equal);
    }
    let (is_set, was_set) = (has_all("self", path), has_all("oldSelf", path));
    let field_path: String = path.iter().map(|name| path_segment(name)).collect();
    forbidding(format!("{is_set} ? {was_set} && {is_equal} : !({was_set})")).field_path(field_path)
}
