//! The order of API versions.

use std::{cmp::Reverse, convert::Infallible, str::FromStr};

/// An API version such as `v2` or `v1beta1`, taken apart for sorting.
///
/// ```
/// use kube_core::Version;
///
/// assert!(Version::parse("v1").priority() > Version::parse("v2beta1").priority());
/// assert!(Version::parse("v1").generation() < Version::parse("v2beta1").generation());
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Version {
    /// `v1`, `v2` and so on.
    Stable(u32),
    /// `v1beta2` is `Beta(1, Some(2))`.
    Beta(u32, Option<u32>),
    /// `v1alpha2` is `Alpha(1, Some(2))`.
    Alpha(u32, Option<u32>),
    /// Any other text.
    Nonconformant(String),
}

impl Version {
    /// Reads a version. Text of an unknown form is [`Nonconformant`](Self::Nonconformant).
    pub fn parse(text: &str) -> Self {
        Self::conformant(text).unwrap_or_else(|| Self::Nonconformant(text.to_owned()))
    }

    fn conformant(text: &str) -> Option<Self> {
        let number = |digits: &str| digits.parse().ok().filter(|_| !digits.starts_with('+'));
        let minor = |digits: &str| if digits.is_empty() { Some(None) } else { number(digits).map(Some) };
        let text = text.strip_prefix('v')?;
        if let Some((major, rest)) = text.split_once("alpha") {
            Some(Self::Alpha(number(major)?, minor(rest)?))
        } else if let Some((major, rest)) = text.split_once("beta") {
            Some(Self::Beta(number(major)?, minor(rest)?))
        } else {
            number(text).map(Self::Stable)
        }
    }

    /// A key in the server's order of preference: stability counts first, then the number. Greater is preferred.
    pub fn priority(&self) -> impl Ord + use<> {
        self.parts()
    }

    /// A key in order of age: the major number counts first, then stability. Greater is newer.
    pub fn generation(&self) -> impl Ord + use<> {
        let (stability, major, minor, text) = self.parts();
        (major, stability, minor, text)
    }

    fn parts(&self) -> (u8, u32, Option<u32>, Reverse<String>) {
        match self {
            Self::Stable(major) => (3, *major, None, Reverse::default()),
            Self::Beta(major, minor) => (2, *major, *minor, Reverse::default()),
            Self::Alpha(major, minor) => (1, *major, *minor, Reverse::default()),
            Self::Nonconformant(text) => (0, 0, None, Reverse(text.clone())),
        }
    }
}

impl FromStr for Version {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self::parse(text))
    }
}
