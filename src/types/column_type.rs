//! MaxCompute's column types: their names, and their Arrow form on the wire.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};

use crate::error::{Error, Result};

/// Deeper types are refused. The service itself stops at 20 levels.
pub(crate) const MAX_NESTING: usize = 32;

/// The type of a MaxCompute column.
///
/// ```
/// use polars_maxstorage::ColumnType;
///
/// let parsed: ColumnType = "ARRAY<Decimal(12, 2)>".parse()?;
/// assert_eq!(parsed.to_string(), "array<decimal(12,2)>");
/// # Ok::<(), polars_maxstorage::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the variants are MaxCompute's own names")]
pub enum ColumnType {
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Float,
    Double,
    Boolean,
    Decimal {
        precision: u8,
        scale: i8,
    },
    /// `decimal` without arguments: nominally (54,18), exchanged as (38,18).
    LegacyDecimal,
    String,
    Varchar(u32),
    Char(u32),
    Binary,
    Json,
    Date,
    Datetime,
    Timestamp,
    TimestampNtz,
    IntervalDayTime,
    IntervalYearMonth,
    Blob,
    Array(Box<ColumnType>),
    Map(Box<ColumnType>, Box<ColumnType>),
    Struct(Vec<(String, ColumnType)>),
    Vector {
        element: Box<ColumnType>,
        dimension: u32,
    },
    /// A type that this version does not know, by its name.
    Unknown(String),
}

/// The types without arguments: name, code in a write schema, type.
pub(crate) const PLAIN_TYPES: [(&str, i32, ColumnType); 18] = [
    ("bigint", 0, ColumnType::BigInt),
    ("double", 1, ColumnType::Double),
    ("boolean", 2, ColumnType::Boolean),
    ("datetime", 3, ColumnType::Datetime),
    ("string", 4, ColumnType::String),
    ("decimal", 5, ColumnType::LegacyDecimal),
    ("tinyint", 6, ColumnType::TinyInt),
    ("smallint", 7, ColumnType::SmallInt),
    ("int", 8, ColumnType::Int),
    ("binary", 11, ColumnType::Binary),
    ("date", 12, ColumnType::Date),
    ("timestamp", 13, ColumnType::Timestamp),
    ("float", 14, ColumnType::Float),
    ("interval_year_month", 15, ColumnType::IntervalYearMonth),
    ("interval_day_time", 16, ColumnType::IntervalDayTime),
    ("json", 20, ColumnType::Json),
    ("timestamp_ntz", 21, ColumnType::TimestampNtz),
    ("blob", 22, ColumnType::Blob),
];

/// The units in which a session exchanges times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WireUnits {
    pub timestamp: TimeUnit,
    pub datetime: TimeUnit,
}

impl Default for WireUnits {
    fn default() -> Self {
        Self {
            timestamp: TimeUnit::Nanosecond,
            datetime: TimeUnit::Millisecond,
        }
    }
}

impl ColumnType {
    /// The Arrow type that the Storage API uses, or `None` where it has none.
    pub(crate) fn wire_type(&self, units: WireUnits) -> Option<DataType> {
        Some(match self {
            Self::TinyInt => DataType::Int8,
            Self::SmallInt => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Boolean => DataType::Boolean,
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale),
            Self::LegacyDecimal => DataType::Decimal128(38, 18),
            Self::String | Self::Varchar(_) | Self::Char(_) | Self::Json => DataType::Utf8,
            Self::Binary | Self::Blob => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Datetime => DataType::Timestamp(units.datetime, None),
            Self::Timestamp | Self::TimestampNtz => DataType::Timestamp(units.timestamp, None),
            Self::IntervalDayTime => DataType::Struct(second_nano_fields()),
            Self::Array(element) | Self::Vector { element, .. } => DataType::List(Arc::new(
                Field::new("element", element.wire_type(units)?, true),
            )),
            Self::Map(key, value) => map_type(key.wire_type(units)?, value.wire_type(units)?),
            Self::Struct(members) => DataType::Struct(
                members
                    .iter()
                    .map(|(name, member)| Some(Field::new(name, member.wire_type(units)?, true)))
                    .collect::<Option<_>>()?,
            ),
            Self::IntervalYearMonth | Self::Unknown(_) => return None,
        })
    }

    /// Whether this type, or any type inside it, passes `test`.
    pub(crate) fn contains(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::Array(element) | Self::Vector { element, .. } => element.contains(test),
                Self::Map(key, value) => key.contains(test) || value.contains(test),
                Self::Struct(members) => members.iter().any(|(_, member)| member.contains(test)),
                _ => false,
            }
    }

    /// Whether two replies may describe the same type, which has several spellings if it is the
    /// legacy decimal or has named members.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        let is_vague = |inner: &Self| matches!(inner, Self::LegacyDecimal | Self::Unknown(_));
        self == other
            || self.contains(&is_vague)
            || other.contains(&is_vague)
            || crate::options::same_name(&self.to_string(), &other.to_string())
    }

    pub(crate) fn holds_instants(&self) -> bool {
        self.contains(&|inner| matches!(inner, Self::Datetime | Self::Timestamp))
    }

    pub(crate) fn holds_blobs(&self) -> bool {
        self.contains(&|inner| *inner == Self::Blob)
    }

    pub(crate) fn is_integer(&self) -> bool {
        matches!(
            self,
            Self::TinyInt | Self::SmallInt | Self::Int | Self::BigInt
        )
    }
}

/// The fields of an interval, and of a timestamp in its struct layout.
pub(crate) fn second_nano_fields() -> Fields {
    Fields::from(vec![
        Field::new("sec", DataType::Int64, true),
        Field::new("nano", DataType::Int32, true),
    ])
}

/// An Arrow map with the field names that the service uses.
pub(crate) fn map_type(key: DataType, value: DataType) -> DataType {
    let entry = vec![
        Field::new("key", key, false),
        Field::new("value", value, true),
    ];
    DataType::Map(Arc::new(Field::new_struct("entries", entry, false)), false)
}

/// A name in backticks, which stays a name whatever it holds.
pub(crate) fn quote_identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::Varchar(length) => write!(f, "varchar({length})"),
            Self::Char(length) => write!(f, "char({length})"),
            Self::Array(element) => write!(f, "array<{element}>"),
            Self::Map(key, value) => write!(f, "map<{key},{value}>"),
            Self::Struct(members) => {
                let members: Vec<String> = members
                    .iter()
                    .map(|(name, member)| format!("{}:{member}", quote_identifier(name)))
                    .collect();
                write!(f, "struct<{}>", members.join(","))
            }
            Self::Vector { element, dimension } => write!(f, "vector({element},{dimension})"),
            Self::Unknown(name) => f.write_str(name),
            plain => {
                let entry = PLAIN_TYPES.iter().find(|(.., listed)| listed == plain);
                f.write_str(entry.ok_or(fmt::Error)?.0)
            }
        }
    }
}

impl FromStr for ColumnType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parser = Parser { rest: text };
        parser
            .column_type(0)
            .filter(|_| parser.rest.trim().is_empty())
            .ok_or_else(|| {
                let shown: String = text.chars().take(200).collect();
                Error::argument(format!(
                    "{shown:?} is not a MaxCompute type of at most {MAX_NESTING} levels"
                ))
            })
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn column_type(&mut self, depth: usize) -> Option<ColumnType> {
        if depth > MAX_NESTING {
            return None;
        }
        let name = self.word()?.to_ascii_lowercase();
        let (parsed, closer) = match name.as_str() {
            "decimal" if self.eat('(') => {
                let precision = self.number().filter(|p| (1..=38).contains(p))?;
                let scale = if self.eat(',') { self.number()? } else { 0 };
                let fits = (0..=precision as i8).contains(&scale);
                (
                    fits.then_some(ColumnType::Decimal { precision, scale })?,
                    ')',
                )
            }
            "varchar" if self.eat('(') => (ColumnType::Varchar(self.number()?), ')'),
            "char" if self.eat('(') => (ColumnType::Char(self.number()?), ')'),
            "vector" if self.eat('(') => {
                let element = Box::new(self.column_type(depth + 1)?);
                self.expect(',')?;
                let dimension = self.number().filter(|n| i32::try_from(*n).is_ok())?;
                (ColumnType::Vector { element, dimension }, ')')
            }
            "array" if self.eat('<') => {
                (ColumnType::Array(self.column_type(depth + 1)?.into()), '>')
            }
            "map" if self.eat('<') => {
                let key = self.column_type(depth + 1)?;
                self.expect(',')?;
                let value = self.column_type(depth + 1)?;
                (ColumnType::Map(key.into(), value.into()), '>')
            }
            "struct" if self.eat('<') => (ColumnType::Struct(self.members(depth + 1)?), '>'),
            _ => {
                let known = PLAIN_TYPES.iter().find(|(listed, ..)| *listed == name);
                return Some(known.map_or(ColumnType::Unknown(name), |entry| entry.2.clone()));
            }
        };
        self.expect(closer).map(|()| parsed)
    }

    fn members(&mut self, depth: usize) -> Option<Vec<(String, ColumnType)>> {
        let mut members = Vec::new();
        loop {
            let name = self.member_name()?;
            self.expect(':')?;
            members.push((name, self.column_type(depth)?));
            if !self.eat(',') {
                return Some(members);
            }
        }
    }

    fn member_name(&mut self) -> Option<String> {
        if !self.eat('`') {
            return self.word().map(str::to_owned);
        }
        let mut name = String::new();
        loop {
            let (part, after) = self.rest.split_once('`')?;
            name.push_str(part);
            self.rest = after.strip_prefix('`').unwrap_or(after);
            if !after.starts_with('`') {
                return Some(name);
            }
            name.push('`');
        }
    }

    fn word(&mut self) -> Option<&'a str> {
        let text = self.rest.trim_start();
        let end = text
            .find(|c: char| !c.is_alphanumeric() && c != '_')
            .unwrap_or(text.len());
        self.rest = &text[end..];
        (end > 0).then_some(&text[..end])
    }

    fn number<T: FromStr>(&mut self) -> Option<T> {
        self.word()?.parse().ok()
    }

    fn eat(&mut self, symbol: char) -> bool {
        self.expect(symbol).is_some()
    }

    fn expect(&mut self, symbol: char) -> Option<()> {
        self.rest = self.rest.trim_start().strip_prefix(symbol)?;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_round_trip_in_any_case_and_spacing() {
        let text = " MAP < VarChar(3) , Struct<`a``b` : Vector(FLOAT, 4), c:decimal(5)> > ";
        let parsed: ColumnType = text.parse().unwrap();
        let clean = "map<varchar(3),struct<`a``b`:vector(float,4),`c`:decimal(5,0)>>";
        assert_eq!(parsed.to_string(), clean);
        assert_eq!(clean.parse::<ColumnType>().unwrap(), parsed);
    }

    #[test]
    fn malformed_and_bottomless_types_are_refused() {
        let deep = format!("{}int{}", "array<".repeat(100_000), ">".repeat(100_000));
        for text in [
            "",
            "array<int",
            "decimal(39,0)",
            "decimal(3,4)",
            "int int",
            &deep,
        ] {
            assert!(text.parse::<ColumnType>().is_err());
        }
    }
}
