//! Writes an object as a Helm template that renders to exactly that object, but for its holes.
//!
//! Helm reads a template as text. It runs whatever follows `{{`, deletes `<no value>`, and starts a document at each `---`. So
//! every string is one line in double quotes, with escapes for those signs. A YAML library would choose its own quoting.

use std::fmt::Write;

use serde_json::Value;

use super::RELEASE_NAMESPACE;

/// A JSON pointer into the object, and the name of the chart's value that goes there.
pub(super) type Hole = (String, &'static str);

pub(super) fn of(object: &Value, holes: &[Hole]) -> String {
    let mut text = String::from("---");
    write_value(&mut text, object, "", 0, holes);
    text + "\n"
}

/// Writes what follows a key's colon, or an item's dash. `depth` is that of the value's own keys or items.
fn write_value(text: &mut String, value: &Value, pointer: &str, depth: usize, holes: &[Hole]) {
    if let Some((_, name)) = holes.iter().find(|(at, _)| at == pointer) {
        return text.push_str(&format!(" {{{{ toJson .Values.{name} }}}}"));
    }
    let new_line = format!("\n{}", "  ".repeat(depth));
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (key, field) in fields {
                // The first field of an item shares the line of its dash.
                text.push_str(if text.ends_with(" -") { " " } else { &new_line });
                text.push_str(&if is_plain(key) { key.clone() } else { quoted(key) });
                text.push(':');
                write_value(text, field, &format!("{pointer}/{key}"), depth + 1, holes);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                text.push_str(&new_line);
                text.push('-');
                write_value(text, item, &format!("{pointer}/{index}"), depth + 1, holes);
            }
        }
        Value::String(string) => text.push_str(&format!(" {}", quoted(string))),
        other => text.push_str(&format!(" {other}")),
    }
}

/// Whether YAML 1.1, which Helm reads, takes the key for text without quotes.
fn is_plain(key: &str) -> bool {
    const KEYWORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    key.starts_with(|first: char| first.is_ascii_alphabetic())
        && key.chars().all(|sign| sign.is_ascii_alphanumeric() || "-./".contains(sign))
        && !KEYWORDS.contains(&key.to_ascii_lowercase().as_str())
        && !key.contains(RELEASE_NAMESPACE)
}

fn quoted(string: &str) -> String {
    let mut text = String::from('"');
    for (index, sign) in string.char_indices() {
        let rest = &string[index + sign.len_utf8()..];
        let is_helms = match sign {
            '{' => rest.starts_with('{') || rest.starts_with(RELEASE_NAMESPACE),
            '<' => rest.starts_with("no value>"),
            _ => false,
        };
        // Writing to a string does not fail.
        let _ = match sign {
            '"' | '\\' => write!(text, "\\{sign}"),
            '\n' => write!(text, "\\n"),
            ' '..='~' if !is_helms => write!(text, "{sign}"),
            _ => write!(text, "\\U{:08x}", u32::from(sign)),
        };
    }
    text.push('"');
    text.replace(RELEASE_NAMESPACE, "{{ .Release.Namespace }}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_template_is_the_object_and_has_nothing_for_helm_to_act_on() {
        let texts =
            ["{{ .Values }}", "{{{", "<no value>", "a\n---\nb", "\"\\", "é\u{85}\u{1f600}", "123", " -", ""];
        let object = json!({
            "texts": texts,
            "keys": { "no": 1, "a: b": null, "{{": true, "1": [], "x.io/y": {} },
            "nested": [[1, [2]], { "a": [{ "b": 1, "c": 2 }], "d": 1.5 }],
        });
        let text = of(&object, &[]);
        assert_eq!(serde_saphyr::from_str::<Value>(&text).unwrap(), object, "{text}");
        assert!(!text.contains("{{") && !text.contains("<no value>") && !text.contains("\n---"), "{text}");
    }

    #[test]
    fn holes_and_the_namespace_become_actions() {
        let object = json!({ "a": [{ "image": "old" }], "b": format!("x.{RELEASE_NAMESPACE}") });
        assert_eq!(
            of(&object, &[("/a/0/image".into(), "image")]),
            "---\na:\n  - image: {{ toJson .Values.image }}\nb: \"x.{{ .Release.Namespace }}\"\n"
        );
    }
}
