//! Dropping decoded rows that fail a condition, so that they are neither held nor handed over.
//!
//! As for the service, the caller tests every row again, so any doubt keeps a row.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array,
    RecordBatch, Scalar, StringViewArray,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

use super::bounds::Bound;
use super::condition::Test;
use super::{Comparison, Condition, Literal};
use crate::types::time::{NANOS_PER_DAY, nanos_per, retype};

/// Each value of a list costs a pass over the column, where the caller can look them up.
const LONGEST_LIST: usize = 8;

impl Condition {
    /// `batch` without the rows that fail, if so many do that the copy pays.
    pub fn sieve(&self, batch: RecordBatch) -> Result<RecordBatch, ArrowError> {
        let is_sparse = |kept: &BooleanBuffer| kept.count_set_bits() < kept.len().div_ceil(2);
        let Some(kept) = self.may_hold(&batch).filter(is_sparse) else {
            return Ok(batch);
        };
        let (schema, columns, _) = filter_record_batch(&batch, &kept.into())?.into_parts();
        let columns = columns.into_iter().map(without_dropped_text).collect();
        RecordBatch::try_new(schema, columns)
    }

    /// `None` if it may hold for all rows.
    fn may_hold(&self, batch: &RecordBatch) -> Option<BooleanBuffer> {
        match self {
            Self::Always | Self::Never => None,
            Self::Test(column, test) => test.may_hold(batch.column_by_name(column)?),
            Self::And(operands) => every(operands.iter().map(|operand| operand.may_hold(batch))),
            Self::Or(operands) => some(operands.iter().map(|operand| operand.may_hold(batch))),
        }
    }
}

impl Test {
    fn may_hold(&self, array: &ArrayRef) -> Option<BooleanBuffer> {
        match self {
            Self::Compare(operator, bound) => compare(array, *operator, bound),
            Self::IsNull(false) => Some(array.nulls()?.inner().clone()),
            Self::IsNull(true) => Some(arrow::compute::is_null(array).ok()?.into_parts().0),
            Self::In(list) | Self::NotIn(list) if list.len() > LONGEST_LIST => None,
            Self::In(list) => some(list.iter().map(|one| compare(array, Comparison::Eq, one))),
            Self::NotIn(list) => every(
                list.iter()
                    .map(|one| compare(array, Comparison::NotEq, one)),
            ),
        }
    }
}

fn every(masks: impl Iterator<Item = Option<BooleanBuffer>>) -> Option<BooleanBuffer> {
    masks.flatten().reduce(|left, right| &left & &right)
}

fn some(mut masks: impl Iterator<Item = Option<BooleanBuffer>>) -> Option<BooleanBuffer> {
    let first = masks.next()??;
    masks.try_fold(first, |left, right| Some(&left | &right?))
}

fn compare(array: &ArrayRef, operator: Comparison, bound: &Bound) -> Option<BooleanBuffer> {
    let kernel = match operator {
        Comparison::Eq => cmp::eq,
        Comparison::NotEq => cmp::neq,
        Comparison::Lt => cmp::lt,
        Comparison::LtEq => cmp::lt_eq,
        Comparison::Gt => cmp::gt,
        Comparison::GtEq => cmp::gt_eq,
    };
    let value = Scalar::new(one_value(&bound.value, array.data_type())?);
    Some(match kernel(array, &value).ok()?.into_parts() {
        (holds, Some(nulls)) => &holds & nulls.inner(),
        (holds, None) => holds,
    })
}

/// `None` if the type cannot hold it. Times and 32-bit floats are rounded, within a bound's margin.
fn one_value(value: &Literal, target: &DataType) -> Option<ArrayRef> {
    let whole = |number: i128| Some(Arc::new(Int64Array::from_value(number.try_into().ok()?, 1)));
    let array: ArrayRef = match (value, target) {
        (Literal::Boolean(value), _) => Arc::new(BooleanArray::from(vec![*value])),
        (Literal::Float(value), _) => Arc::new(Float64Array::from_value(*value, 1)),
        (Literal::String(text), _) => Arc::new(StringViewArray::from_iter_values([text])),
        (Literal::Number(digits, given), DataType::Decimal128(_, scale))
            if *given as i8 == *scale =>
        {
            Arc::new(Decimal128Array::from_value(*digits, 1).with_data_type(target.clone()))
        }
        (Literal::Number(digits, 0), _) => whole(*digits)?,
        (Literal::Time(nanos), DataType::Date32) => {
            let days = nanos.div_euclid(NANOS_PER_DAY.into());
            Arc::new(Date32Array::from_value(days.try_into().ok()?, 1))
        }
        (Literal::Time(nanos), DataType::Timestamp(unit, _)) => {
            let ticks = whole(nanos.div_euclid(nanos_per(*unit).into()))?;
            retype(&*ticks, target.clone()).ok()?
        }
        _ => return None,
    };
    cast(&array, target).ok().filter(|one| one.is_valid(0))
}

/// Filtered views still hold on to the bytes of all rows.
fn without_dropped_text(array: ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        _ => array,
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float32Array, Int8Array, TimestampMillisecondArray};
    use arrow::datatypes::UInt32Type;

    use super::super::{Operand, Predicate, implied};
    use super::Comparison::*;
    use super::*;
    use crate::types::ColumnType;

    const DAY: i128 = NANOS_PER_DAY as i128;

    /// The positions that are left of `values`, a column `c`.
    fn kept(column_type: &str, values: impl Array + 'static, predicate: Predicate) -> Vec<u32> {
        let column_type: ColumnType = column_type.parse().unwrap();
        let positions = arrow::array::UInt32Array::from_iter_values(0..values.len() as u32);
        let columns: [(_, ArrayRef); 2] = [("at", Arc::new(positions)), ("c", Arc::new(values))];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let left = implied(&predicate, &|_| Some(&column_type)).sieve(batch);
        left.unwrap()["at"]
            .as_primitive::<UInt32Type>()
            .values()
            .to_vec()
    }

    fn c(operator: Comparison, literal: Literal) -> Predicate {
        Predicate::Compare(Operand::column("c"), operator, literal)
    }

    fn digits() -> Int8Array {
        (0..10).map(Some).chain([None]).collect()
    }

    #[test]
    fn each_type_is_compared_within_its_bounds() {
        assert_eq!(
            kept("tinyint", digits(), c(Gt, Literal::integer(7))),
            [8, 9]
        );
        let cents = Decimal128Array::from(vec![124, 125, 126, 127, 128]);
        let cents = cents.with_precision_and_scale(9, 2).unwrap();
        assert_eq!(
            kept("decimal(9,2)", cents, c(LtEq, Literal::Number(1245, 3))),
            [0, 1]
        );
        let floats = Float32Array::from(vec![0.0, -0.0, 1.0, -1.0, f32::NAN]);
        assert_eq!(kept("float", floats, c(Eq, Literal::Float(0.0))), [0, 1]);
        let texts = StringViewArray::from_iter_values(["a", "longer than a view holds", "z"]);
        let prefix = Predicate::StartsWith(Operand::column("c"), "long".into());
        assert_eq!(kept("string", texts, prefix), [1]);
        let days = Date32Array::from_iter_values(-5..5);
        assert_eq!(kept("date", days, c(Eq, Literal::Time(-DAY))), [3, 4, 5]);
        let times = TimestampMillisecondArray::from_iter_values((0..9).map(|day| day * 86_400_000));
        let times = times.with_timezone("Asia/Shanghai");
        assert_eq!(
            kept("datetime", times, c(GtEq, Literal::Time(8 * DAY))),
            [7, 8]
        );
    }

    #[test]
    fn lists_and_nulls_are_tested() {
        let one_of = |values: &[i8]| Predicate::In {
            operand: Operand::column("c"),
            values: values.iter().copied().map(Literal::integer).collect(),
            nulls_equal: false,
        };
        let or_null = vec![one_of(&[2, 4]), Predicate::IsNull(Operand::column("c"))];
        assert_eq!(
            kept("tinyint", digits(), Predicate::Or(or_null)),
            [2, 4, 10]
        );
        let none_of = Predicate::Not(one_of(&[0, 1, 2, 3, 4, 5, 6]).into());
        assert_eq!(kept("tinyint", digits(), none_of), [7, 8, 9]);
    }

    #[test]
    fn a_column_that_was_not_read_may_hold_anything() {
        let other = Predicate::Compare(Operand::column("other"), Eq, Literal::integer(1));
        let pair = vec![c(Eq, Literal::integer(3)), other];
        assert_eq!(kept("tinyint", digits(), Predicate::And(pair.clone())), [3]);
        assert_eq!(kept("tinyint", digits(), Predicate::Or(pair)).len(), 11);
    }
}
