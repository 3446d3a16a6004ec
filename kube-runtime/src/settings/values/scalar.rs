//! Booleans, numbers and durations as people type them. What could mean two things is an error.

use std::{fmt::Display, str::FromStr, time::Duration};

use super::Invalid;

pub(super) fn boolean(text: &str) -> Result<bool, Invalid> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(refuse(text, "is not a boolean: write true or false")),
    }
}

pub(super) fn integer<T: FromStr<Err: Display>>(text: &str) -> Result<T, Invalid> {
    // Generators of JSON write whole numbers so, and no separator of thousands looks like it.
    let whole = text.strip_suffix(".0").unwrap_or(text);
    let digits = whole.trim_start_matches(['+', '-']);
    if digits.len() > 1 && digits.starts_with('0') && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(refuse(
            text,
            "is ambiguous, since a leading zero may mean octal: write it in decimal without",
        ));
    }
    if is_grouped(digits, [',', '.']) {
        return Err(refuse(text, "is ambiguous: write a whole number with no separators"));
    }
    let kind = std::any::type_name::<T>();
    let parsed = without_underscores(whole).parse();
    parsed.map_err(|error| refuse(text, format_args!("is not a whole number that fits {kind} ({error})")))
}

pub(super) fn float<T: FromStr + Copy + Into<f64>>(text: &str) -> Result<T, Invalid> {
    if is_grouped(text.trim_start_matches(['+', '-']), [',']) {
        return Err(refuse(text, "is ambiguous: write a point for decimals, and no separator for thousands"));
    }
    let number = without_underscores(text).parse().ok().filter(|number: &T| (*number).into().is_finite());
    number.ok_or_else(|| refuse(text, "is not a finite number"))
}

pub(super) fn duration(text: &str) -> Result<Duration, Invalid> {
    match text.parse::<f64>() {
        Ok(0.0) => return Ok(Duration::ZERO),
        Ok(_) => return Err(refuse(text, "is ambiguous without a unit: write it like 500ms, 30s or 1h30m")),
        Err(_) => {}
    }
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(refuse(text, "is ambiguous: write m for minutes, or months"));
    }
    let parsed = humantime::parse_duration(&text.to_lowercase());
    parsed.map_err(|_| refuse(text, "is not a duration: write it like 500ms, 30s or 1h30m"))
}

/// An error that quotes the start of the value.
pub(super) fn refuse(text: &str, why: impl Display) -> Invalid {
    let shown = &text[..text.floor_char_boundary(80)];
    Invalid::because(format_args!("{shown:?}{} {why}", if shown.len() < text.len() { "…" } else { "" }))
}

/// Digits with one of `marks` among them.
fn is_grouped<const N: usize>(text: &str, marks: [char; N]) -> bool {
    text.contains(marks)
        && text.starts_with(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_digit() || c == ',' || c == '.')
}

fn without_underscores(text: &str) -> String {
    if text.split('_').any(str::is_empty) { text.to_owned() } else { text.replace('_', "") }
}
