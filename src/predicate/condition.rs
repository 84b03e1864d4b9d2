//! A filter in the service's own language, without negation.

use super::Comparison;
use crate::types::column_type::quote_identifier;

/// Longer filters are shortened, since the service's limit is not known.
const LONGEST_FILTER: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Condition {
    /// Says nothing: any row may match.
    Always,
    Never,
    Test(String),
    And(Vec<Condition>),
    Or(Vec<Condition>),
}

impl Condition {
    pub(super) fn test(column: &str, test: impl std::fmt::Display) -> Self {
        Self::Test(format!("{} {test}", quote_identifier(column)))
    }

    pub(super) fn compare(column: &str, operator: Comparison, literal: &str) -> Self {
        let symbol = match operator {
            Comparison::Eq => "=",
            Comparison::NotEq => "!=",
            Comparison::Lt => "<",
            Comparison::LtEq => "<=",
            Comparison::Gt => ">",
            Comparison::GtEq => ">=",
        };
        Self::test(column, format_args!("{symbol} {literal}"))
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
            Self::Test(text) => text.clone(),
            Self::And(operands) => joined(operands, " and "),
            Self::Or(operands) => joined(operands, " or "),
        }
    }
}
