//! Turns a `format` into checks that the server makes, so that it refuses what the Rust type cannot hold.
//!
//! The server ignores the formats that it does not know, and reads some others more loosely than Rust does.
//! None of the checks is a CEL rule: in a list with no maximum length, a rule's cost gets the whole CRD refused.

use serde_json::Value;

use super::node::{Keywords, Node, Type};

/// 0 to 255. Rust refuses a leading zero, which the server's `ipv4` allows.
const OCTET: &str = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])";
/// Up to four digits in each group. Older servers' `ipv6` allows any number of leading zeros.
const IPV6_GROUPS: &str = r"^[0-9A-Fa-f]{0,4}(:[0-9A-Fa-f]{0,4})+(\.[0-9]+)*$";
const DATE: &str = "[+-]?[0-9]{4,6}-(0?[1-9]|1[0-2])-(0?[1-9]|[12][0-9]|3[01])";
const TIME: &str = "([01]?[0-9]|2[0-3])(:[0-5]?[0-9](:([0-5]?[0-9]|60)([.,][0-9]+)?)?)?";
/// With all four hyphens or none. The server's `uuid` allows any of them to be left out.
const UUID: &str = "^([0-9A-Fa-f]{32}|[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12})$";
/// The server's `uri` also allows a bare path.
const URL_SCHEME: &str = "^[A-Za-z][A-Za-z0-9+.-]*:";

pub(super) fn enforce(node: &mut Node) {
    let Some(format) = node.validations.get("format").and_then(Value::as_str).map(str::to_owned) else {
        return;
    };
    match node.type_ {
        Type::Integer => bound_integer(&format, &mut node.validations),
        Type::String => restrict_string(&format, node),
        _ => {}
    }
}

/// Also renames the format to one that Kubernetes knows. The server refuses what lies beyond `i64` by itself.
fn bound_integer(format: &str, validations: &mut Keywords) {
    let (known_format, minimum, maximum): (_, Option<i64>, Option<i64>) = match format {
        "int8" => ("int32", Some(i8::MIN.into()), Some(i8::MAX.into())),
        "uint8" => ("int32", Some(0), Some(u8::MAX.into())),
        "int16" => ("int32", Some(i16::MIN.into()), Some(i16::MAX.into())),
        "uint16" => ("int32", Some(0), Some(u16::MAX.into())),
        "int32" => ("int32", Some(i32::MIN.into()), Some(i32::MAX.into())),
        "uint32" => ("int64", Some(0), Some(u32::MAX.into())),
        "int" | "int128" => ("int64", None, None),
        "uint" | "uint64" | "uint128" => ("int64", Some(0), None),
        _ => return,
    };
    validations.insert("format".into(), known_format.into());

    // A narrower range that the field states for itself stays.
    let stated_minimum = validations.get("minimum").and_then(Value::as_f64);
    let stated_maximum = validations.get("maximum").and_then(Value::as_f64);
    if let Some(minimum) = minimum
        && stated_minimum.is_none_or(|stated| stated < minimum as f64)
    {
        validations.insert("minimum".into(), minimum.into());
    }
    if let Some(maximum) = maximum
        && stated_maximum.is_none_or(|stated| stated > maximum as f64)
    {
        validations.insert("maximum".into(), maximum.into());
    }
}

fn restrict_string(format: &str, node: &mut Node) {
    let mut alternatives = string_alternatives(format);
    if alternatives.is_empty() {
        return;
    }
    // The server refuses a CRD whose default fails its own schema, and a `String` may have any format and default.
    if let Some(default) = node.annotations.get("default") {
        alternatives.push(Node { enum_values: Some(vec![default.clone()]), ..Node::new(Type::String) });
    }
    match &alternatives[..] {
        [only] if !node.validations.contains_key("pattern") => {
            node.validations.extend(only.validations.clone())
        }
        _ => node.unions.push(("anyOf", alternatives)),
    }
}

/// The forms of which a string must have one. There are none if the server's own check is enough.
fn string_alternatives(format: &str) -> Vec<Node> {
    let pattern = |pattern: &str| string_with("pattern", pattern);
    let ipv4 = || pattern(&format!(r"^({OCTET}\.){{3}}{OCTET}$"));
    let ipv6 = || {
        let mut node = pattern(IPV6_GROUPS);
        node.validations.insert("format".into(), "ipv6".into());
        node
    };
    match format {
        "ip" => vec![ipv4(), ipv6()],
        "ipv6" => vec![ipv6()],
        "ipv4" => vec![ipv4()],
        "uuid" => vec![pattern(UUID)],
        "uri" => vec![pattern(URL_SCHEME)],
        // The types of chrono and jiff that are no instant.
        "partial-time" => vec![pattern(&format!("^{TIME}$"))],
        "partial-date-time" => vec![pattern(&format!("^{DATE}([Tt ]{TIME})?$"))],
        "zoned-date-time" => vec![pattern(&format!(r"^{DATE}([Tt ]{TIME}([Zz]|[+-][0-9:]+)?)?\[.+\]$"))],
        _ => Vec::new(),
    }
}

fn string_with(keyword: &str, value: &str) -> Node {
    Node { validations: Keywords::from_iter([(keyword.into(), value.into())]), ..Node::new(Type::String) }
}
