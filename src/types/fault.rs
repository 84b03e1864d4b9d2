//! Why an array cannot be converted.

use arrow::error::ArrowError;

pub(crate) type Converted<T = arrow::array::ArrayRef> = Result<T, Fault>;

#[derive(Debug)]
pub(crate) enum Fault {
    /// No value of this Arrow type fits. The text, if not empty, says why or what to do.
    Type(String),
    /// The value at `row` does not fit.
    Value { row: usize, reason: String },
}

impl Fault {
    pub fn wrong_type() -> Self {
        Self::Type(String::new())
    }

    pub fn value(row: usize, reason: impl Into<String>) -> Self {
        let reason = reason.into();
        Self::Value { row, reason }
    }

    /// The fault of a list's element, as a fault of the list that holds it.
    pub fn in_list<O: arrow::array::OffsetSizeTrait>(self, offsets: &[O]) -> Self {
        match self {
            Self::Value { row, reason } => {
                let owner = offsets.partition_point(|offset| offset.as_usize() <= row);
                Self::value(owner.saturating_sub(1), reason)
            }
            other => other,
        }
    }
}

impl From<ArrowError> for Fault {
    fn from(error: ArrowError) -> Self {
        Self::Type(error.to_string())
    }
}
