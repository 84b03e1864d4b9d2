//! Naming, listing and choosing partitions.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, RecordBatch, RecordBatchOptions, StringViewArray, TimestampMillisecondArray,
    UInt64Array,
};
use arrow::datatypes::{DataType, Field, Schema};
use serde::{Deserialize, Serialize};

use super::Table;
use crate::client::rest_api::PartitionReply;
use crate::error::{Error, ErrorKind, Result};
use crate::options::{same_name, unquote};
use crate::runtime::Call;
use crate::types::column_type::WireUnits;
use crate::types::{Column, ColumnType, find_name};

/// Far above the service's 60,000, so that only a listing that never ends is cut off.
const MOST_PARTITIONS: usize = 5_000_000;

/// Values for some or all partition columns.
///
/// ```
/// use polars_maxstorage::PartitionSpec;
///
/// let spec: PartitionSpec = "ds='20270101', hh=07".parse()?;
/// assert_eq!(spec, PartitionSpec::new([("ds", "20270101"), ("hh", "07")]));
/// # Ok::<(), polars_maxstorage::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "SpecForm")]
pub struct PartitionSpec(Vec<(String, String)>);

#[derive(Deserialize)]
#[serde(untagged)]
enum SpecForm {
    Text(String),
    Pairs(Vec<(String, String)>),
}

impl TryFrom<SpecForm> for PartitionSpec {
    type Error = Error;

    fn try_from(form: SpecForm) -> Result<Self> {
        match form {
            SpecForm::Text(text) => text.parse(),
            SpecForm::Pairs(pairs) => Ok(Self(pairs)),
        }
    }
}

impl PartitionSpec {
    /// A spec from column names and values, which are taken as they are.
    pub fn new<K: ToString, V: ToString>(levels: impl IntoIterator<Item = (K, V)>) -> Self {
        Self(
            levels
                .into_iter()
                .map(|(name, value)| (name.to_string(), value.to_string()))
                .collect(),
        )
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &String> + Clone {
        self.0.iter().map(|(name, _)| name)
    }

    /// For each of `keys`, the value that this spec gives it.
    pub(crate) fn bind(&self, keys: &[Column]) -> Result<Vec<Option<String>>> {
        if keys.is_empty() {
            return Err(Error::argument(format!(
                "the table has no partitions, but {self} was named"
            )));
        }
        if self.0.is_empty() {
            return Err(Error::argument(
                "a partition needs a value for at least one column",
            ));
        }
        let mut values = vec![None; keys.len()];
        for (name, value) in &self.0 {
            let level = find_name(keys.iter().map(|key| &key.name), name, "the partition")?;
            if values[level]
                .replace(canonical(&keys[level], value))
                .is_some()
            {
                return Err(Error::argument(format!(
                    "the partition {self} names {name:?} twice"
                )));
            }
        }
        Ok(values)
    }
}

impl FromStr for PartitionSpec {
    type Err = Error;

    /// Reads `a=1/b=2` or `a='1', b='2'`. Inside quotes, `/` and `,` are part of the value.
    fn from_str(text: &str) -> Result<Self> {
        let mut quote = None;
        let mut previous = '=';
        let is_separator = |c: char| {
            match quote {
                Some(open) if open == c => quote = None,
                None if previous == '=' && matches!(c, '\'' | '"') => quote = Some(c),
                _ => {}
            }
            previous = if c.is_whitespace() { previous } else { c };
            quote.is_none() && matches!(c, '/' | ',')
        };
        let levels = text
            .trim()
            .split(is_separator)
            .filter(|level| !level.trim().is_empty());
        let pairs =
            levels.map(|level| level.split_once('=').map(|(k, v)| (unquote(k), unquote(v))));
        match pairs.collect::<Option<Vec<_>>>() {
            Some(pairs) if quote.is_none() && !pairs.is_empty() => Ok(Self::new(pairs)),
            _ => Err(Error::argument(format!(
                "{text:?} is not a partition: write it as \"ds=20270101/hh=07\", with quotes \
                 around a value that holds / or ,"
            ))),
        }
    }
}

impl fmt::Display for PartitionSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let levels: Vec<_> = self
            .0
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        f.write_str(&levels.join("/"))
    }
}

/// `a=1/b=2`, as sessions name a partition or its leading levels.
pub(crate) fn spec_text(keys: &[Column], values: &[String]) -> String {
    PartitionSpec::new(keys.iter().map(|key| &key.name).zip(values)).to_string()
}

/// Whether a value can stand in a spec, for which no escapes are known.
pub(crate) fn is_nameable(value: &str) -> bool {
    let is_special = |c: char| matches!(c, '/' | '=' | ',' | '\'' | '"' | '\\') || c.is_control();
    !value.is_empty() && value.trim() == value && !value.contains(is_special)
}

/// The one spelling of a value: `07` is 7 for an integer key, and CHAR has no padding.
pub(crate) fn canonical(key: &Column, value: &str) -> String {
    match (&key.column_type, value.trim().parse::<i64>()) {
        (integer, Ok(number)) if integer.is_integer() => number.to_string(),
        (ColumnType::Char(_), _) => value.trim_end_matches(' ').to_owned(),
        _ => value.to_owned(),
    }
}

/// Which partitions a scan covers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    try_from = "Option<Vec<SpecForm>>",
    into = "Option<Vec<serde_json::Value>>"
)]
pub enum Partitions {
    /// Every partition.
    #[default]
    All,
    /// The greatest first-level value that holds data, with all its sub-partitions.
    Latest,
    /// Those that match any of these specs. A spec that matches none is an error.
    Named(Vec<PartitionSpec>),
}

impl TryFrom<Option<Vec<SpecForm>>> for Partitions {
    type Error = Error;

    fn try_from(forms: Option<Vec<SpecForm>>) -> Result<Self> {
        let Some(forms) = forms else {
            return Ok(Self::All);
        };
        if matches!(&forms[..], [SpecForm::Text(word)] if unquote(word).eq_ignore_ascii_case("latest"))
        {
            return Ok(Self::Latest);
        }
        forms
            .into_iter()
            .map(TryInto::try_into)
            .collect::<Result<_>>()
            .map(Self::Named)
    }
}

impl From<Partitions> for Option<Vec<serde_json::Value>> {
    fn from(partitions: Partitions) -> Self {
        match partitions {
            Partitions::All => None,
            Partitions::Latest => Some(vec!["latest".into()]),
            Partitions::Named(specs) => {
                Some(specs.iter().map(|spec| serde_json::json!(spec)).collect())
            }
        }
    }
}

/// One partition of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Partition {
    /// The value of each partition column, as it is stored.
    pub values: Vec<String>,
    /// The stored size in bytes, if it is known.
    pub size: Option<u64>,
    /// The number of rows by the catalog, if it is known.
    pub rows: Option<u64>,
    /// When its data last changed, in seconds since 1970.
    pub last_modified: Option<i64>,
}

/// Partitions, with the columns that they are values of.
#[derive(Clone, Debug)]
pub struct PartitionList {
    keys: Vec<Column>,
    partitions: Vec<Partition>,
    /// Whether these are all of the table's partitions.
    complete: bool,
}

impl PartitionList {
    /// The partition columns.
    pub fn keys(&self) -> &[Column] {
        &self.keys
    }

    /// The partitions.
    pub fn partitions(&self) -> &[Partition] {
        &self.partitions
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.complete
    }

    /// Makes a session cover just these, and no partition that has been added since.
    pub(crate) fn pinned(mut self) -> Self {
        let mut values = self.partitions.iter().flat_map(|each| &each.values);
        self.complete &= !values.all(|value| is_nameable(value));
        self
    }

    /// Keeps the partitions at the positions for which `keep` is true.
    pub fn retain(&mut self, keep: impl IntoIterator<Item = bool>) {
        let (before, mut keep) = (self.partitions.len(), keep.into_iter());
        self.partitions.retain(|_| keep.next().unwrap_or(true));
        self.complete &= self.partitions.len() == before;
    }

    /// One row for each partition, with the partition columns as a scan types them.
    pub fn values(&self) -> Result<RecordBatch> {
        typed_values(
            &self.keys,
            self.partitions.iter().map(|partition| &partition.values),
        )
    }

    /// [`values`](Self::values), and then the columns `_size`, `_rows` and `_last_modified`.
    pub fn with_statistics(&self) -> Result<RecordBatch> {
        let values = self.values()?;
        let all = || self.partitions.iter();
        let millis = all().map(|partition| partition.last_modified?.checked_mul(1000));
        let statistics: [(&str, ArrayRef); 3] = [
            (
                "_size",
                Arc::new(UInt64Array::from_iter(
                    all().map(|partition| partition.size),
                )),
            ),
            (
                "_rows",
                Arc::new(UInt64Array::from_iter(
                    all().map(|partition| partition.rows),
                )),
            ),
            (
                "_last_modified",
                Arc::new(TimestampMillisecondArray::from_iter(millis).with_timezone("UTC")),
            ),
        ];
        let keys = self
            .keys
            .iter()
            .map(|key| key.name.as_str())
            .zip(values.columns().iter().cloned());
        let nullable = keys
            .chain(statistics)
            .map(|(name, array)| (name, array, true));
        Ok(RecordBatch::try_from_iter_with_nullable(nullable)?)
    }

    /// The first-level value that `"latest"` stands for.
    fn latest(&self) -> Option<&String> {
        let is_integer = self.keys.first()?.column_type.is_integer();
        let holds_data = |partition: &&Partition| {
            partition.rows.or(partition.size) != Some(0)
                || partition.size.is_some_and(|size| size > 0)
        };
        let firsts = self
            .partitions
            .iter()
            .filter(holds_data)
            .map(|partition| &partition.values[0]);
        firsts.max_by_key(|value| (value.parse::<i64>().ok().filter(|_| is_integer), *value))
    }

    /// Keeps the matches of `specs`, and returns the position of a spec that has none.
    fn retain_matches(&mut self, specs: &[Vec<Option<String>>]) -> Option<usize> {
        // Specs are grouped by the levels that they name, so that a long list costs no more per spec.
        let shape = |spec: &[Option<String>]| spec.iter().map(Option::is_some).collect::<Vec<_>>();
        let shapes: HashSet<Vec<bool>> = specs.iter().map(|spec| shape(spec)).collect();
        let mut matched: HashMap<_, _> = specs.iter().map(|spec| (spec.clone(), false)).collect();
        let keep: Vec<bool> = (self.partitions.iter())
            .map(|partition| {
                let hits = shapes.iter().filter_map(|shape| {
                    let levels = self.keys.iter().zip(&partition.values).zip(shape);
                    let spec: Vec<_> = levels
                        .map(|((key, value), named)| named.then(|| canonical(key, value)))
                        .collect();
                    matched.get_mut(&spec).map(|found| *found = true)
                });
                hits.count() > 0
            })
            .collect();
        self.retain(keep);
        specs.iter().position(|spec| !matched[spec])
    }
}

/// Partition values as a batch, in the types that a scan gives them.
pub(crate) fn typed_values<'a>(
    keys: &[Column],
    rows: impl ExactSizeIterator<Item = &'a Vec<String>> + Clone,
) -> Result<RecordBatch> {
    let mut fields = Vec::new();
    let mut columns: Vec<ArrayRef> = Vec::new();
    for (level, key) in keys.iter().enumerate() {
        let texts =
            StringViewArray::from_iter_values(rows.clone().map(|row| canonical(key, &row[level])));
        let wire = key.column_type.wire_type(WireUnits::default());
        let data_type = wire
            .filter(DataType::is_integer)
            .unwrap_or(DataType::Utf8View);
        columns.push(arrow::compute::cast(&texts, &data_type)?);
        fields.push(Field::new(&key.name, data_type, true));
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    Ok(RecordBatch::try_new_with_options(
        Arc::new(Schema::new(fields)),
        columns,
        &options,
    )?)
}

impl Table {
    /// Lists all partitions. A table without partition columns has none.
    pub fn partitions(&self) -> Call<'_, PartitionList> {
        self.call(async {
            let keys = self.info_without_keys().await?.partition_keys;
            self.list_partitions(&keys, &[]).await
        })
    }

    /// The partitions of `selection`. With [`Partitions::All`], those that differ from `hint`,
    /// which holds values for the leading levels, may be left out.
    pub(crate) async fn select_partitions(
        &self,
        keys: &[Column],
        selection: &Partitions,
        hint: &[String],
    ) -> Result<PartitionList> {
        let missing = |what: String, all: &PartitionList| {
            let latest = match all.latest() {
                Some(value) => format!("the latest one with data is {}={value}", keys[0].name),
                None => "no partition holds data".to_owned(),
            };
            Error::new(ErrorKind::NotFound, format!("there is no {what}; {latest}"))
        };
        match selection {
            Partitions::All => self.list_partitions(keys, hint).await,
            Partitions::Latest => {
                let mut list = self.list_partitions(keys, &[]).await?;
                let latest = list
                    .latest()
                    .ok_or_else(|| missing("latest partition".into(), &list))?;
                let keep: Vec<_> = list
                    .partitions
                    .iter()
                    .map(|p| p.values[0] == *latest)
                    .collect();
                list.retain(keep);
                list.complete = false;
                Ok(list)
            }
            Partitions::Named(specs) => {
                let bound = specs
                    .iter()
                    .map(|spec| spec.bind(keys))
                    .collect::<Result<Vec<_>>>()?;
                let shared = |level: usize| {
                    let value = bound.first()?[level].as_ref()?;
                    bound
                        .iter()
                        .all(|spec| spec[level].as_ref() == Some(value))
                        .then(|| value.clone())
                };
                let prefix: Vec<String> = (0..keys.len()).map_while(shared).collect();
                let mut list = self.list_partitions(keys, &prefix).await?;
                list.complete = false;
                match list.retain_matches(&bound) {
                    None => Ok(list),
                    Some(position) => {
                        let all = self.list_partitions(keys, &[]).await?;
                        Err(missing(format!("partition {}", specs[position]), &all))
                    }
                }
            }
        }
    }

    async fn list_partitions(&self, keys: &[Column], prefix: &[String]) -> Result<PartitionList> {
        // The service compares text, so only values with one spelling can narrow the listing.
        let narrowing: Vec<String> = (keys.iter().zip(prefix))
            .take_while(|(key, _)| {
                matches!(key.column_type, ColumnType::String | ColumnType::Varchar(_))
            })
            .take_while(|(_, value)| is_nameable(value))
            .map(|(key, value)| format!("{}='{value}'", key.name))
            .collect();
        let narrowing = Some(narrowing.join(",")).filter(|text| !text.is_empty());
        let mut list = PartitionList {
            keys: keys.to_vec(),
            partitions: Vec::new(),
            complete: narrowing.is_none(),
        };
        let mut markers = HashSet::new();
        let mut marker: Option<String> = None;
        while !keys.is_empty() {
            let page =
                self.client
                    .list_partitions(&self.name, narrowing.as_deref(), marker.as_deref());
            let page = match page.await {
                Err(error) if marker.is_none() && error.code() == Some("NoSuchPartition") => break,
                outcome => outcome?,
            };
            for reply in page.partitions {
                list.partitions.push(partition_of(reply, keys)?);
            }
            marker = page.marker.filter(|marker| !marker.is_empty());
            let Some(next) = marker.clone() else { break };
            if !markers.insert(next) || list.partitions.len().max(markers.len()) > MOST_PARTITIONS {
                return Err(Error::protocol("the list of partitions does not end"));
            }
        }
        Ok(list)
    }
}

fn partition_of(reply: PartitionReply, keys: &[Column]) -> Result<Partition> {
    let value = |key: &Column| {
        let level = reply
            .levels
            .iter()
            .find(|level| same_name(&level.name, &key.name));
        let absent = || {
            Error::protocol(format!(
                "a listed partition has no value for {:?}",
                key.name
            ))
        };
        level.map(|level| level.value.clone()).ok_or_else(absent)
    };
    let known = |number: Option<i64>| number.and_then(|number| number.try_into().ok());
    Ok(Partition {
        values: keys.iter().map(value).collect::<Result<_>>()?,
        size: known(reply.partition_size),
        rows: known(reply.partition_record_count),
        last_modified: reply.last_modified_time,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn specs_are_read_as_people_write_them() {
        let clean = PartitionSpec::new([("ds", "1"), ("city", "hz")]);
        for text in [
            "ds=1/city=hz",
            " ds = '1' , city = \"hz\"\r\n",
            "`ds`=1/city=hz/",
        ] {
            assert_eq!(text.parse::<PartitionSpec>().unwrap(), clean);
        }
        let odd = PartitionSpec::new([("ds", "2026/03,x=y"), ("who", "o'neil")]);
        assert_eq!(
            "ds='2026/03,x=y'/who=o'neil"
                .parse::<PartitionSpec>()
                .unwrap(),
            odd
        );
        for text in ["", "20270101", "ds=2026/03", "ds='1"] {
            assert!(text.parse::<PartitionSpec>().is_err(), "{text}");
        }
    }
}
