//! Typed label selectors.

mod convert;
mod text;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use text::check_rendered;

/// A selector, or a part of one, is malformed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid label selector: {0}")]
pub struct ParseExpressionError(pub String);

/// One condition on a label. The first field is always its key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expression {
    /// The label has one of the values.
    In(String, BTreeSet<String>),
    /// The label is absent, or has none of the values.
    NotIn(String, BTreeSet<String>),
    /// The label has the value.
    Equal(String, String),
    /// The label is absent, or has another value.
    NotEqual(String, String),
    /// The label is present.
    Exists(String),
    /// The label is absent.
    DoesNotExist(String),
}

impl Expression {
    fn holds<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        match self {
            Self::In(key, values) => label(key).is_some_and(|value| values.contains(value)),
            Self::NotIn(key, values) => label(key).is_none_or(|value| !values.contains(value)),
            Self::Equal(key, value) => label(key) == Some(value),
            Self::NotEqual(key, value) => label(key) != Some(value),
            Self::Exists(key) => label(key).is_some(),
            Self::DoesNotExist(key) => label(key).is_none(),
        }
    }
}

/// Conditions on labels, all of which must hold. The default has none, and selects everything.
///
/// It displays in the server's syntax. A key or value that no label could have, such as `a,b`, is shown in
/// quotes, and a request with such a selector is refused: text never turns into a further condition.
///
/// ```
/// use kube_core::Selector;
///
/// let selector: Selector = "app=shop, tier notin (edge)".parse()?;
/// assert!(selector.matches(&[("app".into(), "shop".into())].into()));
/// assert_eq!(selector.to_string(), "app=shop,tier notin (edge)");
/// # Ok::<(), kube_core::ParseExpressionError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(Vec<Expression>);

impl Selector {
    /// Whether there are no conditions.
    pub fn selects_all(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds conditions.
    pub fn extend(&mut self, expressions: impl IntoIterator<Item = Expression>) -> &mut Self {
        self.0.extend(expressions);
        self
    }

    /// Whether the labels meet every condition.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.matches_with(|key| labels.get(key).map(String::as_str))
    }

    /// Like [`matches`](Self::matches), for labels that are kept in another form.
    #[doc(hidden)]
    pub fn matches_with<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|expression| expression.holds(&label))
    }
}

/// Something that accepts or rejects a set of labels.
pub trait SelectorExt {
    /// The form of the labels.
    type Search;

    /// Whether the labels are accepted.
    fn matches(&self, on: &Self::Search) -> bool;
}

impl SelectorExt for Selector {
    type Search = BTreeMap<String, String>;

    fn matches(&self, labels: &Self::Search) -> bool {
        Selector::matches(self, labels)
    }
}

impl SelectorExt for Expression {
    type Search = BTreeMap<String, String>;

    fn matches(&self, labels: &Self::Search) -> bool {
        self.holds(|key| labels.get(key).map(String::as_str))
    }
}
