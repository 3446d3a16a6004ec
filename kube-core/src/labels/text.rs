//! The syntax of selectors in a query.

use std::{collections::BTreeSet, fmt, str::FromStr};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Expression, ParseExpressionError, Selector};
use crate::request_error;

fn is_label_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.' | '/')
}

/// Quotes text that would not stay one word. No valid selector has quotes, so the request is then refused.
fn word(text: &str, may_be_empty: bool) -> String {
    if text.chars().all(is_label_char) && (may_be_empty || !text.is_empty()) {
        text.to_owned()
    } else {
        format!("\"{}\"", utf8_percent_encode(text, NON_ALPHANUMERIC))
    }
}

pub(crate) fn check_rendered(selector: &str) -> Result<(), request_error::Error> {
    if selector.contains('"') {
        let message = format!("the label selector {selector} holds a key or value that no label can have");
        return Err(request_error::Error::Validation(message));
    }
    Ok(())
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = |key| word(key, false);
        let set =
            |values: &BTreeSet<String>| values.iter().map(|v| word(v, true)).collect::<Vec<_>>().join(",");
        match self {
            // The server reads `()` as the set of the empty value, so empty sets need other words.
            Self::In(k, values) if values.is_empty() => write!(f, "{0},!{0}", key(k)),
            Self::NotIn(_, values) if values.is_empty() => Ok(()),
            Self::In(k, values) => write!(f, "{} in ({})", key(k), set(values)),
            Self::NotIn(k, values) => write!(f, "{} notin ({})", key(k), set(values)),
            Self::Equal(k, value) => write!(f, "{}={}", key(k), word(value, true)),
            Self::NotEqual(k, value) => write!(f, "{}!={}", key(k), word(value, true)),
            Self::Exists(k) => f.write_str(&key(k)),
            Self::DoesNotExist(k) => write!(f, "!{}", key(k)),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.0.iter().map(ToString::to_string).filter(|part| !part.is_empty()).collect();
        f.write_str(&parts.join(","))
    }
}

/// Reads the server's syntax, except for the numeric operators `<` and `>`.
impl FromStr for Selector {
    type Err = ParseExpressionError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let separates = move |c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        };
        let parse = |part: &str| {
            expression(part.trim())
                .ok_or_else(|| ParseExpressionError(format!("cannot read {part:?} in {text:?}")))
        };
        text.split(separates).map(parse).collect()
    }
}

fn expression(text: &str) -> Option<Expression> {
    let value = |text: &str| Some(text.trim().to_owned()).filter(|value| value.chars().all(is_label_char));
    let key = |text: &str| value(text).filter(|key| !key.is_empty());
    let set = |text: &str| -> Option<BTreeSet<String>> {
        text.trim_start().strip_prefix('(')?.strip_suffix(')')?.split(',').map(value).collect()
    };
    if let Some(absent) = text.strip_prefix('!') {
        return key(absent).map(Expression::DoesNotExist);
    }
    let (name, rest) = text.split_at(text.find(|c| !is_label_char(c)).unwrap_or(text.len()));
    let (name, rest) = (key(name)?, rest.trim_start());
    if rest.is_empty() {
        Some(Expression::Exists(name))
    } else if let Some(rest) = rest.strip_prefix("!=") {
        Some(Expression::NotEqual(name, value(rest)?))
    } else if let Some(rest) = rest.strip_prefix("==").or_else(|| rest.strip_prefix('=')) {
        Some(Expression::Equal(name, value(rest)?))
    } else if let Some(rest) = rest.strip_prefix("notin") {
        Some(Expression::NotIn(name, set(rest)?))
    } else {
        Some(Expression::In(name, set(rest.strip_prefix("in")?)?))
    }
}
