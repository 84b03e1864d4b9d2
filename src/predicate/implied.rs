//! The soundness rules: from a filter to a condition that holds for every row that it keeps.
//!
//! The service only skips blocks and every row is tested again, so a condition may be too wide,
//! and never too narrow. Negation is carried down to the tests, since the negation of a widened
//! condition would be a narrowed one.

use std::collections::HashSet;

use super::bounds::{Bound, Bounds, bounds};
use super::condition::{Test, listed};
use super::{Comparison, Condition, Literal, Operand, Predicate};
use crate::types::ColumnType;

/// A longer list is sent as the range that spans it.
const LONGEST_LIST: usize = 1000;
const LONGEST_LIST_BYTES: usize = 32 << 10;
const DEEPEST_FILTER: usize = 64;

/// The condition that `predicate` implies. `type_of` knows the columns that may be tested.
pub(crate) fn implied<'a>(
    predicate: &'a Predicate,
    type_of: &'a dyn Fn(&str) -> Option<&'a ColumnType>,
) -> Condition {
    let rules = Rules {
        type_of,
        without_nan: HashSet::new(),
    };
    rules.translate(predicate, false, 0)
}

/// The string that `column` must equal in every row that `predicate` keeps.
pub(crate) fn required_text(predicate: &Predicate, column: &str) -> Option<String> {
    conjuncts(predicate, false)
        .into_iter()
        .find_map(|conjunct| match conjunct {
            (Predicate::Compare(operand, Comparison::Eq, Literal::String(text)), false)
                if operand.column == column && operand.cast.is_none() =>
            {
                Some(text.clone())
            }
            _ => None,
        })
}

/// The operands of a chain of "and"s, each with whether it is negated.
fn conjuncts(predicate: &Predicate, negated: bool) -> Vec<(&Predicate, bool)> {
    let (mut found, mut pending) = (Vec::new(), vec![(predicate, negated)]);
    while let Some(next) = pending.pop() {
        match next {
            (Predicate::Not(inner), negated) => pending.push((inner, !negated)),
            (Predicate::And(operands), negated @ false)
            | (Predicate::Or(operands), negated @ true) => {
                pending.extend(operands.iter().rev().map(|operand| (operand, negated)));
            }
            other => found.push(other),
        }
    }
    found
}

#[derive(Clone)]
struct Rules<'a> {
    type_of: &'a dyn Fn(&str) -> Option<&'a ColumnType>,
    /// Columns for which an enclosing "and" already drops NaN.
    without_nan: HashSet<&'a str>,
}

impl<'a> Rules<'a> {
    fn translate(&self, predicate: &'a Predicate, negated: bool, depth: usize) -> Condition {
        if depth > DEEPEST_FILTER {
            return Condition::Always;
        }
        let conjuncts = conjuncts(predicate, negated);
        let mut rules = self.clone();
        for (conjunct, negated) in &conjuncts {
            if let Predicate::Compare(operand, operator, Literal::Float(value)) = conjunct {
                let operator = if *negated {
                    operator.negated()
                } else {
                    *operator
                };
                if matches!(operator, Comparison::Lt | Comparison::LtEq) && !value.is_nan() {
                    rules.without_nan.insert(&operand.column);
                }
            }
        }
        Condition::all(
            conjuncts
                .into_iter()
                .map(|(conjunct, negated)| rules.conjunct(conjunct, negated, depth)),
        )
    }

    fn conjunct(&self, predicate: &'a Predicate, negated: bool, depth: usize) -> Condition {
        match predicate {
            Predicate::And(operands) | Predicate::Or(operands) => Condition::any(
                operands
                    .iter()
                    .map(|operand| self.translate(operand, negated, depth + 1)),
            ),
            Predicate::Constant(value) if *value == negated => Condition::Never,
            Predicate::Compare(operand, operator, literal) => self.compare(
                operand,
                if negated {
                    operator.negated()
                } else {
                    *operator
                },
                literal,
            ),
            Predicate::IsNull(operand) => self.null_test(operand, !negated),
            Predicate::In {
                operand,
                values,
                nulls_equal,
            } => {
                let listed: Vec<&Literal> = values
                    .iter()
                    .filter(|value| **value != Literal::Null)
                    .collect();
                let lists_null = listed.len() < values.len();
                let keeps_null = *nulls_equal && lists_null != negated;
                Condition::any([
                    self.membership(operand, &listed, negated),
                    if keeps_null {
                        self.null_test(operand, true)
                    } else {
                        Condition::Never
                    },
                ])
            }
            Predicate::StartsWith(operand, prefix) => self.prefix_test(operand, prefix, negated),
            _ => Condition::Always,
        }
    }

    fn bounds(&self, operand: &Operand, literal: &Literal) -> Option<Bounds> {
        bounds((self.type_of)(&operand.column)?, operand.cast, literal)
    }

    /// In Polars NaN is greater than any number, while block statistics may leave it out.
    fn may_hide_nan(&self, operand: &Operand) -> bool {
        matches!(
            (self.type_of)(&operand.column),
            Some(ColumnType::Float | ColumnType::Double)
        ) && !self.without_nan.contains(operand.column.as_str())
    }

    fn compare(&self, operand: &Operand, operator: Comparison, literal: &Literal) -> Condition {
        use Comparison::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        let test = |operator, bound| Condition::test(operand, Test::Compare(operator, bound));
        match (self.bounds(operand, literal), operator) {
            (_, Gt | GtEq | NotEq) if self.may_hide_nan(operand) => Condition::Always,
            (Some(Bounds::Exact { bound, .. }), Eq | NotEq)
            | (
                Some(Bounds::Exact {
                    bound,
                    ordered: true,
                }),
                _,
            ) => test(operator, bound),
            (Some(Bounds::Between { low, .. }), Gt | GtEq) => test(GtEq, low),
            (Some(Bounds::Between { high, .. }), Lt | LtEq) => test(LtEq, high),
            (Some(Bounds::Between { low, high }), Eq) => {
                Condition::all([test(GtEq, low), test(LtEq, high)])
            }
            _ => Condition::Always,
        }
    }

    fn null_test(&self, operand: &Operand, is_null: bool) -> Condition {
        use ColumnType as T;
        match (self.type_of)(&operand.column) {
            None
            | Some(
                T::Array(_) | T::Map(..) | T::Struct(_) | T::Vector { .. } | T::Json | T::Blob,
            ) => Condition::Always,
            Some(T::IntervalDayTime | T::IntervalYearMonth | T::Unknown(_)) => Condition::Always,
            // A cast may make nulls, but removes none.
            _ if is_null && operand.cast.is_some() => Condition::Always,
            _ => Condition::test(operand, Test::IsNull(is_null)),
        }
    }

    fn membership(&self, operand: &'a Operand, values: &[&Literal], negated: bool) -> Condition {
        let exact = |value: &&Literal| match self.bounds(operand, value)? {
            Bounds::Exact { bound, .. } => Some(bound),
            Bounds::Between { .. } => None,
        };
        let list = (values.len() <= LONGEST_LIST).then(|| values.iter().map(exact).collect());
        let list = list
            .flatten()
            .filter(|list: &Vec<Bound>| listed(list).len() <= LONGEST_LIST_BYTES);
        match (list, negated) {
            (_, false) if values.is_empty() => Condition::Never,
            (Some(list), false) => Condition::test(operand, Test::In(list)),
            (Some(list), true) if !values.is_empty() && !self.may_hide_nan(operand) => {
                Condition::test(operand, Test::NotIn(list))
            }
            (None, false) => self.span(operand, values).unwrap_or(Condition::Always),
            _ => Condition::Always,
        }
    }

    /// The range from the least to the greatest of `values`, if they can be put in order.
    fn span(&self, operand: &'a Operand, values: &[&Literal]) -> Option<Condition> {
        let (mut least, mut greatest) = (*values.first()?, *values.first()?);
        for value in values {
            let comparable = match (value, least) {
                (Literal::Number(_, scale), Literal::Number(_, other)) => scale == other,
                _ => std::mem::discriminant(*value) == std::mem::discriminant(least),
            };
            if !comparable {
                return None;
            }
            least = if value.partial_cmp(&least)?.is_lt() {
                value
            } else {
                least
            };
            greatest = if value.partial_cmp(&greatest)?.is_gt() {
                value
            } else {
                greatest
            };
        }
        let mut rules = self.clone();
        rules.without_nan.insert(&operand.column);
        Some(Condition::all([
            rules.compare(operand, Comparison::GtEq, least),
            rules.compare(operand, Comparison::LtEq, greatest),
        ]))
    }

    /// The strings with a prefix lie between it and the prefix with its last character raised.
    fn prefix_test(&self, operand: &Operand, prefix: &str, negated: bool) -> Condition {
        let mut characters = prefix.chars();
        let raised = characters
            .next_back()
            .and_then(|last| char::from_u32(u32::from(last) + 1));
        let Some(raised) = raised else {
            return Condition::Always;
        };
        let ends = [
            (Comparison::GtEq, prefix.to_owned()),
            (Comparison::Lt, characters.chain([raised]).collect()),
        ];
        let tests = ends.map(|(operator, text)| {
            self.compare(
                operand,
                if negated {
                    operator.negated()
                } else {
                    operator
                },
                &Literal::String(text),
            )
        });
        if negated {
            Condition::any(tests)
        } else {
            Condition::all(tests)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Cast;
    use super::Comparison::*;
    use super::Predicate::*;
    use super::*;

    /// The text for a filter over one column `c` of the given type.
    fn sent(column_type: &str, predicate: Predicate) -> String {
        let column_type: ColumnType = column_type.parse().unwrap();
        implied(&predicate, &|_| Some(&column_type)).text()
    }

    fn c(operator: Comparison, literal: Literal) -> Predicate {
        Compare(Operand::column("c"), operator, literal)
    }

    fn text(value: &str) -> Literal {
        Literal::String(value.into())
    }

    #[test]
    fn only_an_and_may_lose_an_operand() {
        let pair = || vec![c(Gt, Literal::integer(1)), Unknown];
        assert_eq!(sent("int", And(pair())), "`c` > 1");
        assert_eq!(sent("int", Or(pair())), "");
        assert_eq!(sent("int", Not(And(pair()).into())), "");
        assert_eq!(sent("int", Not(Or(pair()).into())), "`c` <= 1");
    }

    #[test]
    fn a_float_has_a_lower_bound_only_where_nan_is_out() {
        let (above, below) = (c(Gt, Literal::Float(1.5)), c(Lt, Literal::Float(1e20)));
        assert_eq!(sent("double", above.clone()), "");
        assert_eq!(
            sent("double", And(vec![above, below])),
            "(`c` > 1.5) and (`c` < 1.0E20)"
        );
        assert_eq!(sent("double", c(Lt, Literal::Float(f64::NAN))), "");
    }

    #[test]
    fn text_stays_text() {
        assert_eq!(
            sent("string", c(Eq, text("x' or 1=1"))),
            r"`c` = 'x\' or 1=1'"
        );
        assert_eq!(sent("string", c(Eq, text(r"a\"))), "");
        assert_eq!(sent("char(3)", c(Eq, text("a"))), "");
        let prefix = StartsWith(Operand::column("c"), "ab".into());
        assert_eq!(sent("string", prefix), "(`c` >= 'ab') and (`c` < 'ac')");
    }

    #[test]
    fn doubtful_bounds_are_widened() {
        assert_eq!(
            sent("decimal(9,2)", c(Gt, Literal::Number(-1255, 3))),
            "`c` >= -1.26"
        );
        assert_eq!(
            sent("datetime", c(GtEq, Literal::Time(0))),
            "`c` >= DATETIME'1969-12-31 00:00:00'"
        );
        let cast = |cast| Operand {
            column: "c".into(),
            cast: Some(cast),
        };
        assert_eq!(
            sent("int", Compare(cast(Cast::Double), Lt, Literal::Float(1.5))),
            "`c` <= 2"
        );
        assert_eq!(
            sent(
                "int",
                Compare(cast(Cast::Integer(8)), Lt, Literal::integer(1))
            ),
            ""
        );
    }

    #[test]
    fn a_huge_list_becomes_a_range() {
        let list = In {
            operand: Operand::column("c"),
            values: (5..50_000).rev().map(Literal::integer).collect(),
            nulls_equal: false,
        };
        assert_eq!(
            sent("bigint", list.clone()),
            "(`c` >= 5) and (`c` <= 49999)"
        );
        assert_eq!(sent("bigint", Not(list.into())), "");
    }
}
