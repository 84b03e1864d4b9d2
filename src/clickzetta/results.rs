//! The rows that a statement answers with, as text.

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::ipc::reader::StreamReader;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::job::{Hint, Job};
use super::service::Service;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::compute;

/// A null is an empty text.
pub(super) type Row = Vec<String>;

pub(super) async fn query(service: &Service, sql: String, hints: &[Hint]) -> Result<Vec<Row>> {
    let result = Job::new(sql, hints).run(service).await?;
    let format = result["metadata"]["format"].as_str().unwrap_or("ARROW");
    if !format.eq_ignore_ascii_case("ARROW") {
        return Err(Error::protocol(format!(
            "ClickZetta answered in the format {format:.20?}, though ARROW was asked for"
        )));
    }
    let mut streams = Vec::new();
    for embedded in texts(&result["data"]["data"]) {
        let compact: Vec<u8> = (embedded.bytes())
            .filter(|byte| !byte.is_ascii_whitespace())
            .collect();
        streams.push(BASE64_STANDARD.decode(compact).map_err(malformed)?);
    }
    if streams.is_empty() {
        for url in texts(&result["location"]["presignedUrls"]) {
            streams.push(download(service, url).await?);
        }
    }
    let rows = compute(move || decode(&streams)).await;
    rows.map_err(|error| malformed(error.message()))
}

fn texts(list: &Value) -> Vec<&str> {
    let items = list.as_array().into_iter().flatten();
    items.filter_map(Value::as_str).collect()
}

async fn download(service: &Service, url: &str) -> Result<Vec<u8>> {
    let mut retry = service.retry();
    loop {
        match service.transfer(url, None).await {
            Ok(stream) => return Ok(stream),
            Err(error) => retry.pause(error).await?,
        }
    }
}

fn decode(streams: &[Vec<u8>]) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for stream in streams {
        for batch in StreamReader::try_new(stream.as_slice(), None)? {
            let batch = batch?;
            let first = rows.len();
            rows.resize(first + batch.num_rows(), Row::new());
            for column in batch.columns() {
                let cells = cast(column, &DataType::Utf8)?;
                for (row, cell) in rows[first..].iter_mut().zip(cells.as_string::<i32>()) {
                    row.push(cell.unwrap_or_default().to_owned());
                }
            }
        }
    }
    Ok(rows)
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    let message = format!("a statement's result is malformed: {cause}");
    Error::new(ErrorKind::Protocol, message)
}
