//! A named, typed column.

use serde::{Deserialize, Serialize};

use super::ColumnType;
use crate::error::{Error, Result};
use crate::options::{same_name, unquote};

/// A column of a table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    /// The name as it is stored.
    pub name: String,
    /// The MaxCompute type.
    #[serde(rename = "type")]
    pub column_type: ColumnType,
    /// False for `NOT NULL`.
    #[serde(rename = "isNullable", default = "nullable_by_default")]
    pub nullable: bool,
    /// The comment, if there is one.
    #[serde(default)]
    pub comment: Option<String>,
}

fn nullable_by_default() -> bool {
    true
}

impl Column {
    /// A nullable column without a comment.
    pub fn new(name: impl Into<String>, column_type: ColumnType) -> Self {
        Self {
            name: name.into(),
            column_type,
            nullable: true,
            comment: None,
        }
    }
}

/// The position of the name that a user typed for `option`, or an error that lists the choices.
pub(crate) fn find_name<'a>(
    names: impl Iterator<Item = &'a String> + Clone,
    typed: &str,
    option: &str,
) -> Result<usize> {
    let position = |wanted| names.clone().position(|name| same_name(name, wanted));
    position(typed)
        .or_else(|| position(unquote(typed)))
        .ok_or_else(|| {
            let choices: Vec<_> = names.clone().collect();
            Error::argument(format!(
                "{option} names {typed:?}, which is not among {choices:?}"
            ))
        })
}

impl Serialize for ColumnType {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for ColumnType {
    /// A type that cannot be parsed must not keep a table's other columns from being read.
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|text| Self::parse_or_unknown(&text))
    }
}

impl ColumnType {
    pub(crate) fn parse_or_unknown(text: &str) -> Self {
        text.parse()
            .unwrap_or_else(|_| match text.eq_ignore_ascii_case("decimal(54,18)") {
                true => Self::LegacyDecimal,
                false => Self::Unknown(text.chars().take(200).collect()),
            })
    }
}
