//! Finds the field at which parsing failed, from the position of the error.
//!
//! A deserializer that tracks the path would be compiled for each of a program's types, and take longer to build than the
//! parser itself.

use std::fmt::Write;

/// An object or an array that is open, and the member at which it stands.
enum Level<'a> {
    /// The key, with its quotes.
    Object(Option<&'a str>),
    Array(usize),
}

/// Such as `spec.ports[0].port`. `fails_within` says whether that many bytes of `json` are enough to be refused.
pub(super) fn of_error(
    json: &str,
    error: &serde_json::Error,
    fails_within: &dyn Fn(usize) -> bool,
) -> String {
    let Some(earlier_lines) = error.line().checked_sub(1) else { return String::new() };
    let line_start: usize = json.split_inclusive('\n').take(earlier_lines).map(str::len).sum();
    let mut end = json.floor_char_boundary(line_start + error.column());
    // A type that refuses a value only once it has read it leaves the position to the enclosing object or array, whose
    // parser first steps over the bracket or the comma that follows.
    if let Some(before) = json[..end].trim_ascii_end().strip_suffix(['}', ']', ','])
        && fails_within(before.len())
    {
        end = before.len();
    }

    let mut path = String::new();
    for level in open_levels(&json[..end]) {
        // Writing to a string cannot fail.
        let _ = match level {
            Level::Object(None) => Ok(()),
            Level::Object(Some(key)) => {
                write!(path, ".{}", serde_json::from_str::<String>(key).unwrap_or_default())
            }
            Level::Array(index) => write!(path, "[{index}]"),
        };
    }
    path.strip_prefix('.').unwrap_or(&path).to_owned()
}

fn open_levels(start_of_json: &str) -> Vec<Level<'_>> {
    let mut levels = Vec::new();
    let mut bytes = start_of_json.bytes().enumerate();
    while let Some((position, byte)) = bytes.next() {
        match (byte, levels.last_mut()) {
            (b'{', _) => levels.push(Level::Object(None)),
            (b'[', _) => levels.push(Level::Array(0)),
            (b'}' | b']', _) => drop(levels.pop()),
            (b',', Some(Level::Object(key))) => *key = None,
            (b',', Some(Level::Array(index))) => *index += 1,
            (b'"', level) => {
                let closing_quote = end_of_string(&mut bytes);
                if let Some(Level::Object(key @ None)) = level {
                    *key = closing_quote.map(|quote| &start_of_json[position..=quote]);
                }
            }
            _ => {}
        }
    }
    levels
}

fn end_of_string(bytes: &mut impl Iterator<Item = (usize, u8)>) -> Option<usize> {
    loop {
        match bytes.next()? {
            (position, b'"') => return Some(position),
            (_, b'\\') => drop(bytes.next()),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::Deserialize;
    use serde_json::{Value, json};

    use crate::redact::from_slice;

    #[derive(Debug, Default, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Order {
        count: u8,
        lines: Vec<Line>,
        sizes: Vec<Size>,
        notes: BTreeMap<String, String>,
        unit: Option<Unit>,
    }

    #[derive(Debug, Deserialize)]
    #[expect(dead_code, reason = "it is only parsed")]
    struct Line {
        item: String,
        size: Option<Size>,
    }

    /// It is refused only after it has been read whole.
    #[derive(Debug, Deserialize)]
    #[serde(untagged)]
    #[expect(dead_code, reason = "it is only parsed")]
    enum Size {
        Plain(u8),
        Boxed { width: u8 },
    }

    #[derive(Debug, Deserialize)]
    enum Unit {
        Kilo,
    }

    fn tracked_path(order: &Value) -> String {
        let error = serde_path_to_error::deserialize::<_, Order>(order).unwrap_err();
        if error.path().iter().len() == 0 { String::new() } else { error.path().to_string() }
    }

    #[test]
    fn the_path_is_the_one_that_a_tracking_deserializer_finds() {
        let line = json!({ "item": "a \"[{,é" });
        for order in [
            json!("text"),
            json!({ "count": 300 }),
            json!({ "count": [1] }),
            json!({ "count": {}, "unit": "Kilo" }),
            json!({ "extra": 1 }),
            json!({ "unit": "Pound" }),
            json!({ "lines": [line, {}] }),
            json!({ "lines": [{}, line] }),
            json!({ "lines": [line, line, true] }),
            json!({ "lines": [{ "item": null }] }),
            json!({ "lines": [{ "item": "a", "size": "big" }] }),
            json!({ "lines": [{ "item": "a", "size": {} }, line] }),
            json!({ "sizes": [1, 300] }),
            json!({ "sizes": [{ "width": "wide" }, 1] }),
            json!({ "notes": { "a": "}", "b\"c": "]}", "d.\\": 1 } }),
        ] {
            for text in [order.to_string(), format!("{order:#}")] {
                let mismatch = from_slice::<Order>(text.as_bytes()).unwrap_err();
                assert_eq!(mismatch.path, tracked_path(&order), "{text}");
            }
        }
    }

    #[test]
    fn text_that_breaks_off_anywhere_is_refused() {
        let text = r#"{"lines":[{"item":"é\u00e9\\"}],"notes":{"é":"x"}}"#.as_bytes();
        assert!(from_slice::<Order>(text).is_ok());
        assert!((0..text.len()).all(|end| from_slice::<Order>(&text[..end]).is_err()));
    }
}
