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
    let unsigned = text.trim_start_matches(['+', '-']);
    if unsigned.strip_prefix('0').is_some_and(|rest| rest.starts_with(|next: char| next.is_ascii_digit())) {
        return Err(refuse(
            text,
            "is ambiguous, since a leading zero may mean octal: write it in decimal without",
        ));
    }
    if may_separate_thousands(unsigned) {
        return Err(refuse(text, "is ambiguous: write a whole number with no separators"));
    }
    let written = without_underscores(text);
    let digits = whole_number_digits(&written).unwrap_or(written);
    let kind = std::any::type_name::<T>();
    digits
        .parse()
        .map_err(|error| refuse(text, format_args!("is not a whole number that fits {kind} ({error})")))
}

/// Whether a comma or a point may stand between thousands, as in `1,500` and `1.500`. In `1500.0` it cannot.
fn may_separate_thousands(unsigned: &str) -> bool {
    let has_group_of_three = unsigned.split('.').skip(1).any(|group| group.len() == 3);
    is_digits_and_separators(unsigned) && (unsigned.contains(',') || has_group_of_three)
}

/// Rewrites `1500.0` or `1.5e+03` as `1500`. It is `None` unless `text` is a number and exactly whole.
///
/// Helm and generators of JSON write integers so. Moving the point in the text avoids the rounding of a float.
fn whole_number_digits(text: &str) -> Option<String> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let unsigned = whole.strip_prefix(['+', '-']).unwrap_or(whole);
    if unsigned.is_empty() || !is_digits(unsigned) || !is_digits(fraction) {
        return None;
    }
    // No integer type has as many digits as an `i8` can count, and that bounds the zeros that are added.
    let exponent: i8 = exponent.parse().ok()?;
    let shift = usize::from(exponent.unsigned_abs());
    let fraction = fraction.trim_end_matches('0');
    if exponent >= 0 {
        let zeros = "0".repeat(shift.checked_sub(fraction.len())?);
        Some(format!("{whole}{fraction}{zeros}"))
    } else if fraction.is_empty() {
        whole.strip_suffix(&"0".repeat(shift)).map(str::to_owned)
    } else {
        None
    }
}

pub(super) fn float<T: FromStr + Copy + Into<f64>>(text: &str) -> Result<T, Invalid> {
    if text.contains(',') && is_digits_and_separators(text.trim_start_matches(['+', '-'])) {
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
    let ellipsis = if shown.len() < text.len() { "…" } else { "" };
    Invalid::because(format_args!("{shown:?}{ellipsis} {why}"))
}

fn is_digits_and_separators(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_digit() || c == ',' || c == '.')
}

/// Drops underscores that stand between other characters. Any others stay, and fail to parse.
fn without_underscores(text: &str) -> String {
    if text.split('_').any(str::is_empty) { text.to_owned() } else { text.replace('_', "") }
}
