//! Transcribing a Polars filter, and evaluating its share over the list of partitions.

use polars::prelude::*;

use super::interop::batch_to_frame;
use crate::catalog::PartitionList;
use crate::error::Result;
use crate::predicate::{Cast, Comparison, Literal as Value, Operand, Predicate};
use crate::report::note;
use crate::types::time::NANOS_PER_DAY;

const DEEPEST_FILTER: usize = 64;

/// The operands of a filter's "and"s, without the pruning hints that `sort().limit()` adds, which
/// cannot be evaluated.
pub(super) fn conjuncts(filter: &Expr) -> Vec<Expr> {
    let is_hint = |conjunct: &Expr| {
        conjunct
            .into_iter()
            .any(|node| matches!(node, Expr::Display { .. }))
    };
    operands(filter, true)
        .into_iter()
        .filter(|conjunct| !is_hint(conjunct))
        .cloned()
        .collect()
}

/// The leaves of a chain of "and"s, or of "or"s.
fn operands(filter: &Expr, of_and: bool) -> Vec<&Expr> {
    let (mut found, mut pending) = (Vec::new(), vec![filter]);
    while let Some(next) = pending.pop() {
        match next {
            Expr::BinaryExpr { left, right, .. } if junction(next) == Some(of_and) => {
                pending.extend([&**right, left])
            }
            leaf => found.push(leaf),
        }
    }
    found
}

/// True for "and", false for "or".
fn junction(filter: &Expr) -> Option<bool> {
    match filter {
        Expr::BinaryExpr {
            op: Operator::And | Operator::LogicalAnd,
            ..
        } => Some(true),
        Expr::BinaryExpr {
            op: Operator::Or | Operator::LogicalOr,
            ..
        } => Some(false),
        _ => None,
    }
}

pub(super) fn column_names(filter: &Expr) -> impl Iterator<Item = &str> {
    filter.into_iter().filter_map(|node| match node {
        Expr::Column(name) => Some(name.as_str()),
        _ => None,
    })
}

pub(super) fn transcribe(conjuncts: &[Expr]) -> Predicate {
    Predicate::And(
        conjuncts
            .iter()
            .map(|conjunct| predicate(conjunct, 0).unwrap_or_default())
            .collect(),
    )
}

fn predicate(filter: &Expr, depth: usize) -> Option<Predicate> {
    if depth > DEEPEST_FILTER {
        return None;
    }
    let inner = |filter: &Expr| predicate(filter, depth + 1).unwrap_or_default();
    let not = |predicate| Predicate::Not(Box::new(predicate));
    if let Some(is_and) = junction(filter) {
        let operands = operands(filter, is_and).into_iter().map(inner).collect();
        return Some(if is_and {
            Predicate::And(operands)
        } else {
            Predicate::Or(operands)
        });
    }
    Some(match filter {
        Expr::Column(_) => {
            Predicate::Compare(operand(filter)?, Comparison::Eq, Value::Boolean(true))
        }
        Expr::Literal(_) => match literal(filter)? {
            Value::Boolean(value) => Predicate::Constant(value),
            _ => return None,
        },
        Expr::BinaryExpr { left, op, right } => {
            let is_mirrored = matches!(**left, Expr::Literal(_));
            let (column, value) = if is_mirrored {
                (right, left)
            } else {
                (left, right)
            };
            let (operand, value) = (operand(column)?, literal(value)?);
            let comparison = match op {
                Operator::Eq => Comparison::Eq,
                Operator::NotEq => Comparison::NotEq,
                Operator::Lt => Comparison::Lt,
                Operator::LtEq => Comparison::LtEq,
                Operator::Gt => Comparison::Gt,
                Operator::GtEq => Comparison::GtEq,
                Operator::EqValidity | Operator::NotEqValidity => {
                    let equal = Predicate::In {
                        operand,
                        values: vec![value],
                        nulls_equal: true,
                    };
                    return Some(if *op == Operator::EqValidity {
                        equal
                    } else {
                        not(equal)
                    });
                }
                _ => return None,
            };
            Predicate::Compare(
                operand,
                if is_mirrored {
                    comparison.mirrored()
                } else {
                    comparison
                },
                value,
            )
        }
        Expr::Function {
            input,
            function: FunctionExpr::Boolean(function),
        } => match (function, &input[..]) {
            (BooleanFunction::Not, [negated]) => not(inner(negated)),
            (BooleanFunction::IsNull, [column]) => Predicate::IsNull(operand(column)?),
            (BooleanFunction::IsNotNull, [column]) => not(Predicate::IsNull(operand(column)?)),
            (BooleanFunction::IsIn { nulls_equal }, [column, list]) => Predicate::In {
                operand: operand(column)?,
                values: list_values(list)?,
                nulls_equal: *nulls_equal,
            },
            (BooleanFunction::IsBetween { closed }, [column, low, high]) => {
                let (above, below) = match closed {
                    ClosedInterval::Both => (Comparison::GtEq, Comparison::LtEq),
                    ClosedInterval::Left => (Comparison::GtEq, Comparison::Lt),
                    ClosedInterval::Right => (Comparison::Gt, Comparison::LtEq),
                    ClosedInterval::None => (Comparison::Gt, Comparison::Lt),
                };
                let bound = |comparison, limit| {
                    Some(Predicate::Compare(
                        operand(column)?,
                        comparison,
                        literal(limit)?,
                    ))
                };
                Predicate::And(vec![
                    bound(above, low).unwrap_or_default(),
                    bound(below, high).unwrap_or_default(),
                ])
            }
            _ => return None,
        },
        Expr::Function {
            input,
            function: FunctionExpr::StringExpr(StringFunction::StartsWith),
        } => match (operand(input.first()?)?, literal(input.get(1)?)?) {
            (operand, Value::String(prefix)) => Predicate::StartsWith(operand, prefix),
            _ => return None,
        },
        _ => return None,
    })
}

fn operand(expr: &Expr) -> Option<Operand> {
    let (column, cast) = match expr {
        Expr::Cast {
            expr,
            dtype: DataTypeExpr::Literal(dtype),
            ..
        } => (&**expr, Some(cast(dtype)?)),
        Expr::Function {
            input,
            function: FunctionExpr::TemporalExpr(TemporalFunction::Date),
        } => (input.first()?, Some(Cast::Time)),
        bare => (bare, None),
    };
    let Expr::Column(name) = column else {
        return None;
    };
    Some(Operand {
        column: name.to_string(),
        cast,
    })
}

fn cast(dtype: &DataType) -> Option<Cast> {
    Some(match dtype {
        DataType::Int16 => Cast::Integer(16),
        DataType::Int32 => Cast::Integer(32),
        DataType::Int64 => Cast::Integer(64),
        DataType::Int128 => Cast::Integer(128),
        DataType::Float64 => Cast::Double,
        DataType::Decimal(precision, scale) => Cast::Decimal(*precision as u8, *scale as i8),
        DataType::Date | DataType::Datetime(TimeUnit::Milliseconds | TimeUnit::Microseconds, _) => {
            Cast::Time
        }
        _ => return None,
    })
}

fn literal(expr: &Expr) -> Option<Value> {
    match expr {
        Expr::Literal(literal) if literal.is_scalar() => value(&literal.to_any_value()?),
        _ => None,
    }
}

fn list_values(expr: &Expr) -> Option<Vec<Value>> {
    let Expr::Literal(literal) = expr else {
        return None;
    };
    let list = match (literal, literal.to_any_value()) {
        (_, Some(AnyValue::List(list))) => list,
        (LiteralValue::Series(series), _) if series.len() == 1 => {
            series.list().ok()?.get_as_series(0)?
        }
        _ => return None,
    };
    list.rechunk()
        .iter()
        .map(|element| value(&element))
        .collect()
}

fn value(any: &AnyValue<'_>) -> Option<Value> {
    Some(match any {
        AnyValue::Null => Value::Null,
        AnyValue::Boolean(value) => Value::Boolean(*value),
        AnyValue::String(_) | AnyValue::StringOwned(_) => Value::String(any.get_str()?.to_owned()),
        AnyValue::Float32(value) => Value::Float((*value).into()),
        AnyValue::Float64(value) => Value::Float(*value),
        AnyValue::Decimal(digits, _, scale) => Value::Number(*digits, (*scale).try_into().ok()?),
        AnyValue::Date(days) => Value::Time(i128::from(*days) * i128::from(NANOS_PER_DAY)),
        AnyValue::Datetime(count, unit, _) | AnyValue::DatetimeOwned(count, unit, _) => {
            let nanos = crate::types::time::nanos_per(match unit {
                TimeUnit::Nanoseconds => arrow::datatypes::TimeUnit::Nanosecond,
                TimeUnit::Microseconds => arrow::datatypes::TimeUnit::Microsecond,
                TimeUnit::Milliseconds => arrow::datatypes::TimeUnit::Millisecond,
            });
            Value::Time(i128::from(*count) * i128::from(nanos))
        }
        integer if integer.is_integer() => Value::integer(integer.extract::<i128>()?),
        _ => return None,
    })
}

/// A test of the partition columns `keys` alone that `filter` implies.
pub(super) fn partition_test(filter: &Expr, keys: &[&str], depth: usize) -> Option<Expr> {
    let mut names = column_names(filter).peekable();
    if names.peek().is_some() && names.all(|name| keys.contains(&name)) {
        return Some(filter.clone());
    }
    let is_and = junction(filter).filter(|_| depth < DEEPEST_FILTER)?;
    let tests = operands(filter, is_and)
        .into_iter()
        .map(|operand| partition_test(operand, keys, depth + 1));
    match is_and {
        true => tests.flatten().reduce(Expr::and),
        false => tests
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .reduce(Expr::or),
    }
}

/// Drops the partitions for which one of `tests` is not true.
pub(super) fn prune(list: &mut PartitionList, tests: Vec<Expr>) -> Result<()> {
    for test in tests {
        let outcome = batch_to_frame(&list.values()?)?
            .lazy()
            .select([test])
            .collect();
        let keep = outcome.and_then(|frame| Ok(frame.columns()[0].bool()?.clone()));
        match keep {
            Ok(keep) if keep.len() == list.partitions().len() => {
                list.retain(keep.iter().map(|keep| keep == Some(true)))
            }
            // The value that it fails on may belong to a partition without rows.
            Err(error) => note!("a filter cannot be evaluated over the partitions: {error}"),
            Ok(_) => {}
        }
    }
    Ok(())
}
