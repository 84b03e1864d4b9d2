//! A small predicate tree, and the part of it that the service may be given.
//!
//! A front end only transcribes a filter into a [`Predicate`]. What is safe to push is decided in
//! [`implied`], once for all of them.

mod bounds;
mod condition;
mod implied;
mod sieve;

pub(crate) use condition::Condition;
pub(crate) use implied::{implied, required_text};
use serde::Deserialize;

/// A filter, as far as it is understood. A row is kept where the filter is true, not null.
///
/// ```
/// use polars_maxstorage::{Comparison, Literal, Operand, Predicate};
///
/// let large = Predicate::Compare(Operand::column("amount"), Comparison::Gt, Literal::integer(100));
/// ```
#[derive(Clone, Debug, Default, Deserialize)]
pub enum Predicate {
    /// A test that is not understood. It may be true or false for any row.
    #[default]
    Unknown,
    /// True or false for all rows.
    Constant(bool),
    /// A comparison, which is null where the column is. NaN is greater than every number.
    Compare(Operand, Comparison, Literal),
    /// A test for membership in a list.
    In {
        /// What is looked for.
        operand: Operand,
        /// The list, which may hold nulls.
        values: Vec<Literal>,
        /// Whether a null is a value like any other, so that the result is never null.
        nulls_equal: bool,
    },
    /// A test for null.
    IsNull(Operand),
    /// A test for a prefix of a string.
    StartsWith(Operand, String),
    /// All of these.
    And(Vec<Predicate>),
    /// Any of these.
    Or(Vec<Predicate>),
    /// The opposite; null stays null.
    Not(Box<Predicate>),
}

/// A column, and the cast that is applied to it before the test.
#[derive(Clone, Debug, Deserialize)]
pub struct Operand {
    /// The column's name.
    pub column: String,
    /// The type that the column is cast to.
    pub cast: Option<Cast>,
}

impl Operand {
    /// A column without a cast.
    pub fn column(name: impl Into<String>) -> Self {
        Self {
            column: name.into(),
            cast: None,
        }
    }
}

/// The target of a cast.
#[derive(Clone, Copy, Debug, Deserialize)]
pub enum Cast {
    /// A signed integer of this many bits.
    Integer(u8),
    /// A decimal of this precision and scale.
    Decimal(u8, i8),
    /// A 64-bit float.
    Double,
    /// A date, or a time in a unit that spans all years, in any zone.
    Time,
}

/// A comparison operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[allow(missing_docs, reason = "the usual six")]
pub enum Comparison {
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
}

impl Comparison {
    /// The operator that gives the same result with its sides swapped.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Lt => Self::Gt,
            Self::LtEq => Self::GtEq,
            Self::Gt => Self::Lt,
            Self::GtEq => Self::LtEq,
            symmetric => symmetric,
        }
    }

    fn negated(self) -> Self {
        match self {
            Self::Eq => Self::NotEq,
            Self::NotEq => Self::Eq,
            Self::Lt => Self::GtEq,
            Self::LtEq => Self::Gt,
            Self::Gt => Self::LtEq,
            Self::GtEq => Self::Lt,
        }
    }
}

/// A constant in a filter.
#[derive(Clone, Debug, PartialEq, PartialOrd, Deserialize)]
pub enum Literal {
    /// Null.
    Null,
    /// A boolean.
    Boolean(bool),
    /// An integer or a decimal: the digits, and how many of them follow the point.
    Number(i128, u8),
    /// A float.
    Float(f64),
    /// A string.
    String(String),
    /// A date or a time, in nanoseconds since 1970.
    Time(i128),
}

impl Literal {
    /// An integer.
    pub fn integer(value: impl Into<i128>) -> Self {
        Self::Number(value.into(), 0)
    }
}
