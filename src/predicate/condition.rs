//! A filter in the service's own language, without negation.

use super::bounds::Bound;
use super::{Comparison, Operand};
use crate::types::column_type::quote_identifier;

/// Longer filters are shortened, since the service's limit is not known.
const LONGEST_FILTER: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Condition {
    /// Says nothing: any row may match.
    Always,
    Never,
    /// Of the column with this name.
    Test(String, Test),
    And(Vec<Condition>),
    Or(Vec<Condition>),
}

/// What is asked of a column.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Test {
    Compare(Comparison, Bound),
    IsNull(bool),
    In(Vec<Bound>),
    NotIn(Vec<Bound>),
}

/// The text between the brackets of a list.
pub(super) fn listed(bounds: &[Bound]) -> String {
    let texts: Vec<&str> = bounds.iter().map(|bound| bound.text.as_str()).collect();
    texts.join(", ")
}

impl Test {
    fn text(&self) -> String {
        match self {
            Self::Compare(operator, bound) => {
                let symbol = match operator {
                    Comparison::Eq => "=",
                    Comparison::NotEq => "!=",
                    Comparison::Lt => "<",
                    Comparison::LtEq => "<=",
                    Comparison::Gt => ">",
                    Comparison::GtEq => ">=",
                };
                format!("{symbol} {}", bound.text)
            }
            Self::IsNull(true) => "is null".into(),
            Self::IsNull(false) => "is not null".into(),
            Self::In(bounds) => format!("in ({})", listed(bounds)),
            Self::NotIn(bounds) => format!("not in ({})", listed(bounds)),
        }
    }
}

impl Condition {
    pub(super) fn test(operand: &Operand, test: Test) -> Self {
        Self::Test(operand.column.clone(), test)
    }

    /// A conjunction may lose an operand that says nothing.
    pub(super) fn all(operands: impl IntoIterator<Item = Self>) -> Self {
        Self::join(operands, Self::Always, Self::Never, Self::And)
    }

    /// A disjunction says nothing as soon as one operand does.
    pub(super) fn any(operands: impl IntoIterator<Item = Self>) -> Self {
        Self::join(operands, Self::Never, Self::Always, Self::Or)
    }

    fn join(
        operands: impl IntoIterator<Item = Self>,
        neutral: Self,
        decisive: Self,
        wrap: fn(Vec<Self>) -> Self,
    ) -> Self {
        let mut kept: Vec<Self> = operands
            .into_iter()
            .filter(|operand| *operand != neutral)
            .collect();
        match kept.len() {
            _ if kept.contains(&decisive) => decisive,
            0 => neutral,
            1 => kept.remove(0),
            _ => wrap(kept),
        }
    }

    /// The `FilterPredicate`; empty if there is nothing to send.
    pub fn text(&self) -> String {
        let conjuncts = match self {
            Self::And(operands) => operands.as_slice(),
            other => std::slice::from_ref(other),
        };
        let mut room = LONGEST_FILTER;
        let fits = |conjunct: &&Self| {
            let left = room.checked_sub(conjunct.whole_text().len());
            left.map(|left| room = left).is_some()
        };
        Self::all(conjuncts.iter().filter(fits).cloned()).whole_text()
    }

    fn whole_text(&self) -> String {
        let joined = |operands: &[Self], word: &str| {
            let texts: Vec<_> = operands
                .iter()
                .map(|c| format!("({})", c.whole_text()))
                .collect();
            texts.join(word)
        };
        match self {
            Self::Always | Self::Never => String::new(),
            Self::Test(column, test) => format!("{} {}", quote_identifier(column), test.text()),
            Self::And(operands) => joined(operands, " and "),
            Self::Or(operands) => joined(operands, " or "),
        }
    }
}
