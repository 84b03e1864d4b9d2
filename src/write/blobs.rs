//! Uploading the values of BLOB columns, and putting their references in their place.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch, make_array};
use arrow::compute::concat_batches;
use arrow::util::display::array_value_to_string;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::future::BoxFuture;
use serde::Deserialize;
use serde_json::json;

use super::layout::{Layout, encode_stream};
use super::stream::Stream;
use super::target::Target;
use crate::client::transport::Reply;
use crate::client::write_api::TypeInfo;
use crate::error::{Error, Result};
use crate::options::Compression;
use crate::report::Progress;
use crate::types::ColumnType;
use crate::types::nested::list_layout;

const MOST_PER_REQUEST: usize = 1000;

/// `batches` as one, with references in place of all BLOB values.
pub(super) async fn upload_blobs(
    target: &Target,
    layout: &Layout,
    stream: &Stream,
    batches: &[RecordBatch],
    progress: &Progress,
) -> Result<Vec<RecordBatch>> {
    let batch = concat_batches(&target.schema, batches)?;
    let is_key = |info: &TypeInfo| {
        info.is_distribution_key
            .unwrap_or_else(|| target.is_key(&info.member_name))
    };
    let key: Vec<usize> = layout
        .columns
        .iter()
        .filter(|(_, info)| is_key(info))
        .map(|(at, _)| *at)
        .collect();
    let uploader = Uploader {
        target,
        stream,
        progress,
        key: batch.project(&key)?,
        batch: &batch,
    };
    let rows: Vec<usize> = (0..batch.num_rows()).collect();
    let mut columns = batch.columns().to_vec();
    for (position, info) in &layout.columns {
        columns[*position] = uploader.replace(&columns[*position], info, &rows).await?;
    }
    Ok(vec![RecordBatch::try_new(target.schema.clone(), columns)?])
}

struct Uploader<'a> {
    target: &'a Target,
    stream: &'a Stream,
    progress: &'a Progress,
    batch: &'a RecordBatch,
    key: RecordBatch,
}

impl Uploader<'_> {
    /// `rows` says to which row of the batch each value of `array` belongs.
    fn replace<'a>(
        &'a self,
        array: &'a ArrayRef,
        info: &'a TypeInfo,
        rows: &'a [usize],
    ) -> BoxFuture<'a, Result<ArrayRef>> {
        Box::pin(async move {
            match info.column_type() {
                ColumnType::Blob => return self.upload(array.as_binary(), info, rows).await,
                other if !other.holds_blobs() => return Ok(array.clone()),
                _ => {}
            }
            let members = info.sub_types.as_deref().unwrap_or_default();
            let data = array.to_data();
            let Some(elements_of_rows) = owners(array, rows) else {
                let mut children = Vec::new();
                for (child, member) in array.as_struct().columns().iter().zip(members) {
                    children.push(self.replace(child, member, rows).await?.to_data());
                }
                return Ok(make_array(
                    data.into_builder().child_data(children).build()?,
                ));
            };
            // A map's entries are a struct of the two members that the map lists.
            let entries = TypeInfo {
                code: STRUCT_CODE,
                ..info.clone()
            };
            let inner = if members.len() == 1 {
                &members[0]
            } else {
                &entries
            };
            let elements = self
                .replace(
                    &make_array(data.child_data()[0].clone()),
                    inner,
                    &elements_of_rows,
                )
                .await?;
            Ok(make_array(
                data.into_builder()
                    .child_data(vec![elements.to_data()])
                    .build()?,
            ))
        })
    }

    async fn upload(
        &self,
        values: &BinaryArray,
        info: &TypeInfo,
        rows: &[usize],
    ) -> Result<ArrayRef> {
        let present: Vec<usize> = (0..values.len())
            .filter(|at| values.is_valid(*at))
            .collect();
        let mut references: Vec<Option<Vec<u8>>> = vec![None; values.len()];
        for group in present.chunks(MOST_PER_REQUEST) {
            let mut body = Vec::new();
            for at in group {
                let data = values.value(*at);
                let footer =
                    json!({"Checksum": {"Type": 1, "Crc32": crc32fast::hash(data)}}).to_string();
                for frame in [
                    self.header(info, rows[*at])?.as_bytes(),
                    data,
                    footer.as_bytes(),
                ] {
                    body.extend_from_slice(&(frame.len() as u64).to_le_bytes());
                    body.extend_from_slice(frame);
                }
            }
            let (api, bytes) = (&self.stream.api, body.len());
            let request = (api.stream_request("TableWriteBlob", &self.stream.id))
                .param("Mode", "Batch")
                .body("application/octet-stream", body);
            // A repeat is harmless: a blob that no row refers to is not part of the table.
            let uploaded = api
                .client
                .call(&request, |reply| references_of(&reply, group.len()))
                .await;
            let uploaded = uploaded.map_err(|error: Error| error.during("uploading blobs"))?;
            for (at, reference) in group.iter().zip(uploaded) {
                references[*at] = Some(reference);
            }
            self.progress.add(0, bytes);
        }
        Ok(Arc::new(BinaryArray::from_iter(references)))
    }

    fn header(&self, info: &TypeInfo, row: usize) -> Result<String> {
        let target = self.target;
        let mut values = target.named_levels[..target.first_carried_level].to_vec();
        for level in &self.batch.columns()[target.carried_levels()] {
            values.push(array_value_to_string(level, row)?);
        }
        let spec = target.spec(&values);
        let levels: Vec<&str> = spec.split('/').filter(|level| !level.is_empty()).collect();
        let mut header = json!({"PartitionValues": levels, "ColumnIndex": info.column_id});
        if self.key.num_columns() > 0 {
            let key = encode_stream(
                self.key.schema_ref(),
                &[self.key.slice(row, 1)],
                Compression::Uncompressed,
                0,
            )?;
            header["DistributionKey"] = STANDARD.encode(key).into();
        }
        Ok(header.to_string())
    }
}

const STRUCT_CODE: i32 = 19;

/// For a list or map, the row to which each element belongs.
fn owners(array: &ArrayRef, rows: &[usize]) -> Option<Vec<usize>> {
    let (elements, start) = list_layout(array)?;
    let mut owners = vec![0; elements.len()];
    for (index, row) in rows.iter().enumerate() {
        owners[start(index)..start(index + 1)].fill(*row);
    }
    Some(owners)
}

fn references_of(reply: &Reply, count: usize) -> Result<Vec<Vec<u8>>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Uploaded {
        blob_references: Vec<String>,
    }

    let references = reply.json::<Uploaded>()?.blob_references;
    if references.len() != count {
        return Err(reply.malformed(format_args!(
            "it has {} references for {count} blobs",
            references.len()
        )));
    }
    references
        .iter()
        .map(|text| {
            STANDARD
                .decode(text)
                .map_err(|error| reply.malformed(error))
        })
        .collect()
}
