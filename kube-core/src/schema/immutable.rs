//! Turns the marks of `#[x_kube(immutable)]` into rules.
//!
//! The server runs a rule with `oldSelf` only where both the old and the new object have a value. So `self == oldSelf`
//! on an optional field, or within an optional struct, is bypassed by unsetting that and setting it again. The rule
//! therefore goes on an *anchor*: the spec, the status, an item of a list or a value of a map that holds the field.

use serde_json::{Value, json};

use super::node::{IMMUTABLE, Node, RULES};
use crate::cel::{Reason, Rule};

/// Field names that CEL reads as something else.
const RESERVED_WORDS: [&str; 21] = [
    "as",
    "break",
    "const",
    "continue",
    "else",
    "false",
    "for",
    "function",
    "if",
    "import",
    "in",
    "let",
    "loop",
    "namespace",
    "null",
    "package",
    "return",
    "true",
    "var",
    "void",
    "while",
];

/// The names of the fields from an anchor down to an immutable one.
type Path = Vec<String>;

pub(super) fn add_rules(root: &mut Node) {
    root.properties.values_mut().for_each(add_rules_to_anchor);
    root.annotations.remove(IMMUTABLE);
}

fn add_rules_to_anchor(anchor: &mut Node) {
    let rules: Vec<Value> = take_marks(anchor).iter().map(|path| json!(rule(path))).collect();
    if !rules.is_empty() {
        anchor.annotate(RULES.to_owned(), rules.into());
    }
}

fn take_marks(node: &mut Node) -> Vec<Path> {
    let mut paths = Vec::from_iter(node.annotations.remove(IMMUTABLE).map(|_| Path::new()));
    for (name, property) in &mut node.properties {
        paths.extend(take_marks(property).into_iter().map(|below| [vec![name.clone()], below].concat()));
    }
    for element in [&mut node.items, &mut node.additional_properties].into_iter().flatten() {
        add_rules_to_anchor(element);
    }
    paths
}

fn rule(path: &[String]) -> Rule {
    let forbidding =
        |expression| Rule::new(expression).message("is immutable").reason(Reason::FieldValueForbidden);
    let is_equal = format!("{} == {}", select("self", path), select("oldSelf", path));
    if path.is_empty() {
        return forbidding(is_equal);
    }
    let (is_set, was_set) = (has_all("self", path), has_all("oldSelf", path));
    let field_path: String = path.iter().map(|name| path_segment(name)).collect();
    forbidding(format!("{is_set} ? {was_set} && {is_equal} : !({was_set})")).field_path(field_path)
}

/// `has` tests only the last field of a path, and fails if an earlier one is missing.
fn has_all(variable: &str, path: &[String]) -> String {
    let tests = (1..=path.len()).map(|length| format!("has({})", select(variable, &path[..length])));
    tests.collect::<Vec<_>>().join(" && ")
}

fn select(variable: &str, path: &[String]) -> String {
    path.iter().fold(variable.to_owned(), |parent, name| format!("{parent}.{}", identifier(name)))
}

/// The name under which Kubernetes shows a field to CEL.
fn identifier(name: &str) -> String {
    if RESERVED_WORDS.contains(&name) {
        return format!("__{name}__");
    }
    name.replace("__", "__underscores__")
        .replace('.', "__dot__")
        .replace('-', "__dash__")
        .replace('/', "__slash__")
}

fn path_segment(name: &str) -> String {
    if name.contains('.') { format!("['{name}']") } else { format!(".{name}") }
}
