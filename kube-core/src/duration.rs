//! Lengths of time as Kubernetes writes them, such as `1h30m`.

use std::{cmp::Ordering, fmt, num::ParseFloatError, str::FromStr, time};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const SECOND: u128 = 1_000_000_000;
/// Each with its length in nanoseconds. Go reads both the micro sign and the Greek letter.
const UNITS: [(&str, u128); 8] = [
    ("h", 3600 * SECOND),
    ("m", 60 * SECOND),
    ("s", SECOND),
    ("ms", 1_000_000),
    ("\u{b5}s", 1000),
    ("\u{3bc}s", 1000),
    ("us", 1000),
    ("ns", 1),
];
/// Later digits of a fraction are worth less than a nanosecond, even in hours.
const FRACTION_DIGITS: usize = 18;

/// A length of time in the syntax of Go's `time.Duration`. It may be negative.
///
/// ```
/// let timeout: kube_core::Duration = "1.5h".parse()?;
/// assert_eq!(timeout, std::time::Duration::from_secs(5400));
/// assert_eq!(timeout.to_string(), "1h30m0s");
/// # Ok::<(), kube_core::duration::ParseError>(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Duration {
    length: time::Duration,
    /// Never set for zero.
    is_negative: bool,
}

/// Why a text is no [`Duration`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseError {
    /// A unit is unknown.
    #[error("the units of a duration are h, m, s, ms, us and ns")]
    InvalidUnit,
    /// A number has no unit.
    #[error("each number in a duration needs a unit, as in 1h30m")]
    NoUnit,
    /// A number is missing or malformed.
    #[error("a duration must have a number before each unit, as in 1h30m")]
    NotANumber(#[from] ParseFloatError),
    /// A sign stands elsewhere than at the start.
    #[error("a duration may have a sign only at its start")]
    UnexpectedSign,
    /// It exceeds what Go can hold.
    #[error("a duration may be 292 years at most")]
    Overflow,
}

impl Duration {
    /// Whether it is less than zero.
    pub fn is_negative(&self) -> bool {
        self.is_negative
    }
}

impl FromStr for Duration {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let is_negative = text.starts_with('-');
        let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
        if rest.contains(['-', '+']) {
            return Err(ParseError::UnexpectedSign);
        }
        if rest == "0" {
            return Ok(time::Duration::ZERO.into());
        }
        let is_numeric = |letter: char| letter.is_ascii_digit() || letter == '.';
        let mut total: u128 = 0;
        loop {
            let (number, after) =
                rest.split_at(rest.find(|letter| !is_numeric(letter)).unwrap_or(rest.len()));
            let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
            total = total.saturating_add(nanoseconds(number, unit)?);
            rest = after;
            if rest.is_empty() {
                break;
            }
        }
        let limit = if is_negative { i64::MIN.unsigned_abs() } else { i64::MAX.unsigned_abs() };
        let total = u64::try_from(total).ok().filter(|&total| total <= limit).ok_or(ParseError::Overflow)?;
        Ok(Self { length: time::Duration::from_nanos(total), is_negative: is_negative && total > 0 })
    }
}

fn nanoseconds(number: &str, unit: &str) -> Result<u128, ParseError> {
    // This only checks the form. A float would round the value.
    number.parse::<f64>()?;
    let known = UNITS.iter().find(|(name, _)| *name == unit);
    let &(_, unit) =
        known.ok_or(if unit.is_empty() { ParseError::NoUnit } else { ParseError::InvalidUnit })?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let fraction = &fraction[..fraction.len().min(FRACTION_DIGITS)];
    let digits: u128 = format!("0{whole}{fraction}").parse().map_err(|_| ParseError::Overflow)?;
    Ok(digits.checked_mul(unit).ok_or(ParseError::Overflow)? / 10_u128.pow(fraction.len() as u32))
}

/// As Go prints it, so that a value which a Go program writes back is the same text.
impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.is_negative { "-" } else { "" };
        let seconds = self.length.as_secs();
        let (hours, minutes) = (seconds / 3600, seconds / 60 % 60);
        // Below a minute, `Debug` has Go's form: the largest unit that fits, with no trailing zeros.
        let rest = time::Duration::new(seconds % 60, self.length.subsec_nanos());
        if seconds < 60 && !rest.is_zero() {
            return write!(f, "{sign}{rest:?}");
        }
        let rest = format!("{}.{:09}", rest.as_secs(), rest.subsec_nanos());
        let rest = rest.trim_end_matches('0').trim_end_matches('.');
        match (hours, minutes) {
            (0, 0) => write!(f, "0s"),
            (0, _) => write!(f, "{sign}{minutes}m{rest}s"),
            _ => write!(f, "{sign}{hours}h{minutes}m{rest}s"),
        }
    }
}

impl fmt::Debug for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<time::Duration> for Duration {
    fn from(length: time::Duration) -> Self {
        Self { length, is_negative: false }
    }
}

/// The length, without the sign.
impl From<Duration> for time::Duration {
    fn from(duration: Duration) -> Self {
        duration.length
    }
}

impl Ord for Duration {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self.is_negative, other.is_negative) {
            (false, false) => self.length.cmp(&other.length),
            (true, true) => other.length.cmp(&self.length),
            (own, others) => others.cmp(&own),
        }
    }
}

impl PartialOrd for Duration {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq<time::Duration> for Duration {
    fn eq(&self, other: &time::Duration) -> bool {
        *self == Self::from(*other)
    }
}

impl PartialEq<time::Duration> for &Duration {
    fn eq(&self, other: &time::Duration) -> bool {
        **self == *other
    }
}

impl PartialOrd<time::Duration> for Duration {
    fn partial_cmp(&self, other: &time::Duration) -> Option<Ordering> {
        Some(self.cmp(&Self::from(*other)))
    }
}

impl Serialize for Duration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // What is too long for Go would be stored, and then fail every read of its object.
        let text = self.to_string();
        text.parse::<Self>().map_err(serde::ser::Error::custom)?;
        serializer.serialize_str(&text)
    }
}

impl<'de> Deserialize<'de> for Duration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(feature = "schema")]
impl schemars::JsonSchema for Duration {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Duration".into()
    }

    fn schema_id() -> std::borrow::Cow<'static, str> {
        concat!(module_path!(), "::Duration").into()
    }

    fn inline_schema() -> bool {
        true
    }

    /// The server's format `duration` would also accept days and weeks, which Go's own parser refuses.
    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let pattern = "^[-+]?(0|(([0-9]+(\\.[0-9]*)?|\\.[0-9]+)(h|m|s|ms|us|\u{b5}s|\u{3bc}s|ns))+)$";
        schemars::json_schema!({ "type": "string", "pattern": pattern })
    }
}
