//! Keeps the rules that hold for only some variants of an enum.
//!
//! The variants share one schema, and the server allows no rule within `oneOf`. So such a rule moves to the enum itself,
//! where it first asks whether the value is of its variant.

use serde_json::{Value, json};

use super::{
    cel_text::{has_all, identifier, mentions, path_segment, rebind, select},
    node::{IMMUTABLE, Node, RULES, Type},
};

/// The way from the enum to the value that a rule is about.
#[derive(Clone, Copy)]
enum Step<'a> {
    Field(&'a str),
    EachItem,
    EachValue,
}

/// Adds the rules that `shared`, the superset of `variants`, lacks.
pub(super) fn keep(shared: &mut Node, variants: &[Node]) {
    for (position, variant) in variants.iter().enumerate() {
        let mut dropped = Vec::new();
        find_dropped(variant, Some(shared), &mut Vec::new(), &mut dropped);
        let is_variant = |variable: &str| test_for(variable, variants, position, shared.type_);
        let tests = is_variant("self").zip(is_variant("oldSelf"));
        for (path, rule) in dropped {
            match tests.as_ref().and_then(|(is_now, was_before)| moved(&rule, &path, is_now, was_before)) {
                Some(moved) => shared.annotate(RULES.to_owned(), json!([moved])),
                None => shared.misplaced_rules.push(rule["rule"].as_str().unwrap_or_default().to_owned()),
            }
        }
    }
}

fn rules_of(node: &Node) -> &[Value] {
    node.annotations.get(RULES).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn find_dropped<'a>(
    own: &'a Node,
    shared: Option<&Node>,
    path: &mut Vec<Step<'a>>,
    dropped: &mut Vec<(Vec<Step<'a>>, Value)>,
) {
    let kept = shared.map_or(&[][..], rules_of);
    let missing = rules_of(own).iter().filter(|rule| !kept.contains(rule));
    dropped.extend(missing.map(|rule| (path.clone(), rule.clone())));
    let is_immutable = |node: &Node| node.annotations.contains_key(IMMUTABLE);
    if is_immutable(own) && !shared.is_some_and(is_immutable) {
        dropped.push(immutability(path));
    }

    let fields = own.properties.iter().map(|(name, field)| {
        (Step::Field(name), field, shared.and_then(|shared| shared.properties.get(name)))
    });
    let items =
        own.items.as_deref().map(|item| (Step::EachItem, item, shared.and_then(|it| it.items.as_deref())));
    let values = own.additional_properties.as_deref().map(|value| {
        (Step::EachValue, value, shared.and_then(|shared| shared.additional_properties.as_deref()))
    });
    for (step, child, shared_child) in fields.chain(items).chain(values) {
        path.push(step);
        find_dropped(child, shared_child, path, dropped);
        path.pop();
    }
}

/// The rule for an immutable field. It is about the whole variant, so that it also runs when the field is unset.
fn immutability<'a>(path: &[Step<'a>]) -> (Vec<Step<'a>>, Value) {
    let Some(fields) = fields_of(path).filter(|fields| !fields.is_empty()) else {
        return (path.to_vec(), json!({ "rule": "self == oldSelf", "message": "is immutable" }));
    };
    let (is_set, was_set) = (has_all("self", &fields), has_all("oldSelf", &fields));
    let (new, old) = (select("self", &fields), select("oldSelf", &fields));
    let rule = json!({
        "rule": format!("{is_set} ? {was_set} && {new} == {old} : !({was_set})"),
        "message": "is immutable",
        "reason": "FieldValueForbidden",
        "fieldPath": String::from_iter(fields.iter().map(|name| path_segment(name))),
    });
    (Vec::new(), rule)
}

/// `None` if the path leads through a list or a map.
fn fields_of(path: &[Step<'_>]) -> Option<Vec<String>> {
    path.iter()
        .map(|step| if let Step::Field(name) = step { Some((*name).to_owned()) } else { None })
        .collect()
}

/// An expression for whether `variable` is of the variant at `position`. As in serde, the first variant that fits counts.
fn test_for(variable: &str, variants: &[Node], position: usize, shared_type: Type) -> Option<String> {
    let (earlier, variant) = (&variants[..position], &variants[position]);
    match (shared_type, variant.type_) {
        (Type::IntOrString, Type::Integer) => return Some(format!("type({variable}) == int")),
        (Type::IntOrString, Type::String) => return Some(format!("type({variable}) == string")),
        (Type::Object, Type::Object) => {}
        _ => return None,
    }
    let field = |name: &str| format!("{variable}.{}", identifier(name));
    let tag = variant.required.iter().find_map(|name| {
        let values = |variant: &Node| variant.properties.get(name)?.enum_values.clone();
        let [value @ Value::String(_)] = &values(variant)?[..] else { return None };
        let may_have_it = |other: &&Node| {
            other.properties.contains_key(name) && values(other).is_none_or(|values| values.contains(value))
        };
        let is_unique = variants.iter().filter(may_have_it).count() == 1;
        let is_in_all = variants.iter().all(|other| other.required.contains(name));
        (is_unique && is_in_all).then(|| format!("has({0}) && {0} == {value}", field(name)))
    });
    let fits = |variant: &Node| {
        let tests = Vec::from_iter(variant.required.iter().map(|name| format!("has({})", field(name))));
        if tests.is_empty() { "true".to_owned() } else { tests.join(" && ") }
    };
    let by_fields = || {
        let is_no_earlier = earlier.iter().map(|earlier| format!(" && !({})", fits(earlier)));
        fits(variant) + &String::from_iter(is_no_earlier)
    };
    Some(tag.unwrap_or_else(by_fields))
}

/// `rule` as one about the enum. `None` if it compares with an old value that CEL cannot reach from there.
fn moved(rule: &Value, path: &[Step<'_>], is_now: &str, was_before: &str) -> Option<Value> {
    let text = rule["rule"].as_str()?;
    let (fields, is_optional) = (fields_of(path), rule["optionalOldSelf"] == true);
    let mut condition = is_now.to_owned();
    let mut old = "oldSelf".to_owned();
    if mentions(text, "oldSelf") && !(is_optional && path.is_empty()) {
        let fields = fields.as_ref().filter(|_| !is_optional)?;
        condition = format!("{condition} && {was_before}");
        if !fields.is_empty() {
            condition = format!("{condition} && {}", has_all("oldSelf", fields));
        }
        old = select("oldSelf", fields);
    }
    let rebound = |text: &str, new: &str| rebind(&rebind(text, "self", new), "oldSelf", &old);

    let mut moved = rule.clone();
    moved["rule"] = format!("!({condition}) || {}", for_each("self", path, &|new| rebound(text, new))).into();
    let keywords = moved.as_object_mut()?;
    let (message_expression, field_path) =
        (keywords.remove("messageExpression"), keywords.remove("fieldPath"));
    keywords.entry("message").or_insert_with(|| format!("failed rule: {text}").replace('\n', " ").into());
    // Neither can name an item that the rule goes through.
    if let Some(fields) = fields {
        if let Some(Value::String(expression)) = message_expression {
            moved["messageExpression"] = rebound(&expression, &select("self", &fields)).into();
        }
        let mut whole_path = String::from_iter(fields.iter().map(|name| path_segment(name)));
        whole_path.push_str(field_path.as_ref().and_then(Value::as_str).unwrap_or_default());
        if !whole_path.is_empty() {
            moved["fieldPath"] = whole_path.into();
        }
    }
    Some(moved)
}

/// An expression for whether `holds` does of each value that `path` leads to from `value`.
fn for_each(value: &str, path: &[Step<'_>], holds: &dyn Fn(&str) -> String) -> String {
    let Some((step, rest)) = path.split_first() else { return format!("({})", holds(value)) };
    let each = format!("each{}_", rest.len());
    match step {
        Step::Field(name) => {
            let field = format!("{value}.{}", identifier(name));
            format!("(!has({field}) || {})", for_each(&field, rest, holds))
        }
        Step::EachItem => format!("{value}.all({each}, {})", for_each(&each, rest, holds)),
        Step::EachValue => {
            format!("{value}.all({each}, {})", for_each(&format!("{value}[{each}]"), rest, holds))
        }
    }
}
