//! Fetching the bytes behind BLOB references.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewBuilder};
use arrow::datatypes::DataType;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use md5::{Digest, Md5};
use serde_json::{Value, json};

use super::body::decompressor;
use crate::client::Client;
use crate::client::transport::{Reply, Request};
use crate::error::{Error, Result};
use crate::options::Compression;
use crate::runtime::{self, Call, compute};

const MOST_PER_REQUEST: usize = 64;
const LARGEST_REPLY: usize = i32::MAX as usize;
const BLOCK: usize = 4096;
const CHECKSUM: usize = 4;

impl Client {
    /// The bytes behind each reference of a BLOB column, as binary views. Null stays null.
    ///
    /// Each distinct reference is fetched once, in parallel, and checked against its checksums.
    /// `project` is the one whose tunnel serves them, by default the client's.
    pub fn fetch_blobs<'a>(
        &'a self,
        references: &'a ArrayRef,
        project: Option<&'a str>,
        max_connections: Option<usize>,
    ) -> Call<'a, ArrayRef> {
        Call::new(async move {
            let not_references = || {
                Error::argument(
                    "these are not BLOB references: pass a BLOB column as it was scanned",
                )
            };
            let kind = references.data_type();
            if !(kind.is_binary() || kind.is_string() || kind.is_null()) {
                return Err(not_references());
            }
            let texts = arrow::compute::cast(references, &DataType::Utf8View)?;
            if texts.null_count() != references.logical_null_count() {
                return Err(not_references());
            }
            let texts = texts.as_string_view();
            let mut positions = HashMap::new();
            let mut distinct = Vec::new();
            for reference in texts.iter().flatten() {
                positions.entry(reference).or_insert_with(|| {
                    distinct.push(reference.to_owned());
                    distinct.len() - 1
                });
            }

            let client = self.with_connections(max_connections)?;
            let project =
                project.map_or_else(|| self.default_project(), |name| Ok(name.to_owned()))?;
            let connections = client.max_connections();
            let group_size = distinct
                .len()
                .div_ceil(connections)
                .clamp(1, MOST_PER_REQUEST);
            let groups: Vec<Vec<String>> = distinct.chunks(group_size).map(<[_]>::to_vec).collect();
            let fetches = groups
                .into_iter()
                .map(|group| runtime::spawn(fetch(client.clone(), project.clone(), group)));
            let blobs: Vec<Bytes> = stream::iter(fetches)
                .buffered(connections * 2)
                .try_concat()
                .await?;

            let mut builder = BinaryViewBuilder::with_capacity(texts.len());
            let blocks: Vec<u32> = blobs
                .iter()
                .map(|blob| builder.append_block(blob.clone().into()))
                .collect();
            for position in texts
                .iter()
                .map(|reference| reference.map(|text| positions[text]))
            {
                match position {
                    Some(at) => builder.try_append_view(blocks[at], 0, blobs[at].len() as u32)?,
                    None => builder.append_null(),
                }
            }
            Ok(Arc::new(builder.finish()) as ArrayRef)
        })
    }
}

async fn fetch(client: Client, project: String, mut references: Vec<String>) -> Result<Vec<Bytes>> {
    let wanted = references.len();
    let mut retry = client.retry();
    loop {
        let request = Request::storage("BlobRead", &project, "generic.blob")
            .json(&json!({"BlobReferences": references}))
            .accept(Compression::Zstd);
        let count = references.len();
        let attempt = async {
            let reply = client
                .send(&request, &retry)
                .await?
                .whole(LARGEST_REPLY)
                .await?;
            compute(move || unpack(&reply, count)).await
        };
        match attempt.await {
            // One blob comes bare, so an empty one looks like a lost body. Two come in frames.
            Ok(blobs) if count == 1 && blobs[0].is_empty() => {
                references.push(references[0].clone())
            }
            Ok(mut blobs) => return Ok(blobs.drain(..wanted).collect()),
            Err(error) => retry
                .pause(error)
                .await
                .map_err(|error| error.during("fetching blobs"))?,
        }
    }
}

fn unpack(reply: &Reply, count: usize) -> Result<Vec<Bytes>> {
    let mut payload = Vec::with_capacity(reply.body.len());
    for block in reply.body.chunks(BLOCK + CHECKSUM) {
        match block.split_last_chunk::<CHECKSUM>() {
            Some((data, sum)) if crc32c::crc32c(data) == u32::from_le_bytes(*sum) => {
                payload.extend_from_slice(data)
            }
            _ => return Err(reply.malformed("a block does not match its checksum")),
        }
    }
    let encoding = reply
        .header("content-encoding")
        .unwrap_or_default()
        .to_ascii_lowercase();
    if !payload.is_empty() && (encoding == "zstd" || encoding.contains("lz4")) {
        let mut plain = Vec::new();
        decompressor(encoding == "zstd", Box::new(payload.as_slice()))
            .and_then(|reader| {
                reader
                    .take(LARGEST_REPLY as u64 + 1)
                    .read_to_end(&mut plain)
            })
            .map_err(|error| reply.malformed(error))?;
        payload = plain;
    }
    if payload.len() > LARGEST_REPLY {
        return Err(Error::unsupported(
            "the blobs of one request hold more than 2 GiB; fetch fewer at a time",
        ));
    }

    let mut rest = Bytes::from(payload);
    if count == 1 {
        return Ok(vec![rest]);
    }
    let mut frame = || {
        let length = usize::try_from(u64::from_le_bytes(*rest.first_chunk()?)).ok()?;
        (length <= rest.len() - 8).then(|| rest.split_to(8 + length).slice(8..))
    };
    let blob = |_| match [frame(), frame(), frame()] {
        [Some(_header), Some(data), Some(footer)] if matches_footer(&data, &footer) => Ok(data),
        _ => Err(reply.malformed("a blob is cut short, or does not match its checksum")),
    };
    (0..count).map(blob).collect()
}

fn matches_footer(data: &[u8], footer: &[u8]) -> bool {
    let Ok(footer) = serde_json::from_slice::<Value>(footer) else {
        return false;
    };
    let checksum = &footer["Checksum"];
    match (
        checksum["Type"].as_i64(),
        checksum["Crc32"].as_i64(),
        checksum["MD5"].as_str(),
    ) {
        (Some(1), Some(sum), _) => crc32fast::hash(data) == sum as u32,
        (Some(2), _, Some(sum)) => {
            u128::from_str_radix(sum, 16) == Ok(u128::from_be_bytes(Md5::digest(data).into()))
        }
        _ => true,
    }
}
