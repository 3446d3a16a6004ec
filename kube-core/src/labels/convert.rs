//! Selectors from and to collections and the `LabelSelector` of specs.

use std::collections::btree_map::Entry;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use super::{Expression, ParseExpressionError, Selector};

impl From<Expression> for Selector {
    fn from(expression: Expression) -> Self {
        Self(vec![expression])
    }
}

impl FromIterator<Expression> for Selector {
    fn from_iter<I: IntoIterator<Item = Expression>>(expressions: I) -> Self {
        Self(expressions.into_iter().collect())
    }
}

/// Each pair is a label that must have that value.
impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Selector {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(labels: I) -> Self {
        labels.into_iter().map(|(key, value)| Expression::Equal(key.into(), value.into())).collect()
    }
}

impl IntoIterator for Selector {
    type IntoIter = std::vec::IntoIter<Expression>;
    type Item = Expression;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl IntoIterator for Expression {
    type IntoIter = std::iter::Once<Self>;
    type Item = Self;

    fn into_iter(self) -> Self::IntoIter {
        std::iter::once(self)
    }
}

impl TryFrom<LabelSelectorRequirement> for Expression {
    type Error = ParseExpressionError;

    fn try_from(requirement: LabelSelectorRequirement) -> Result<Self, Self::Error> {
        let LabelSelectorRequirement { key, operator, values } = requirement;
        let values = values.unwrap_or_default();
        let problem = match (operator.as_str(), values.is_empty()) {
            ("In", false) => return Ok(Self::In(key, values.into_iter().collect())),
            ("NotIn", false) => return Ok(Self::NotIn(key, values.into_iter().collect())),
            ("Exists", true) => return Ok(Self::Exists(key)),
            ("DoesNotExist", true) => return Ok(Self::DoesNotExist(key)),
            ("In" | "NotIn", true) => "needs values",
            ("Exists" | "DoesNotExist", false) => "takes no values",
            _ => "is unknown",
        };
        Err(ParseExpressionError(format!("the operator {operator:?} on {key:?} {problem}")))
    }
}

impl TryFrom<LabelSelector> for Selector {
    type Error = ParseExpressionError;

    fn try_from(selector: LabelSelector) -> Result<Self, Self::Error> {
        let labels = selector.match_labels.into_iter().flatten().map(|(k, v)| Ok(Expression::Equal(k, v)));
        labels.chain(selector.match_expressions.into_iter().flatten().map(Expression::try_from)).collect()
    }
}

impl From<Selector> for LabelSelector {
    fn from(selector: Selector) -> Self {
        let mut result = Self::default();
        for expression in selector {
            let (key, operator, values) = match expression {
                Expression::Equal(key, value) => match result.match_labels.get_or_insert_default().entry(key)
                {
                    Entry::Occupied(taken) => (taken.key().clone(), "In", Some(vec![value])),
                    Entry::Vacant(free) => {
                        free.insert(value);
                        continue;
                    }
                },
                Expression::NotEqual(key, value) => (key, "NotIn", Some(vec![value])),
                Expression::In(key, values) => (key, "In", Some(values.into_iter().collect())),
                Expression::NotIn(key, values) => (key, "NotIn", Some(values.into_iter().collect())),
                Expression::Exists(key) => (key, "Exists", None),
                Expression::DoesNotExist(key) => (key, "DoesNotExist", None),
            };
            let requirement = LabelSelectorRequirement { key, operator: operator.to_owned(), values };
            result.match_expressions.get_or_insert_default().push(requirement);
        }
        result
    }
}
