//! Uploading and downloading blobs.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Buf, Bytes};
use md5::{Digest, Md5};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::TableCall;
use super::ipc::Codec;
use super::schema::TableSchema;
use super::stream::StreamName;
use crate::emulator::http::call::Call;
use crate::emulator::http::reply::{BINARY, Reply};
use crate::emulator::refusal::{Outcome, Refusal, require};
use crate::emulator::service::Service;
use crate::emulator::store::blobs::Blob;
use crate::emulator::store::upload::Layout;

/// A download has a checksum after every this many bytes.
const CHECKED_BLOCK: usize = 4096;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct Header {
    #[serde(rename = "PartitionValues")]
    _partition_values: Vec<String>,
    column_index: u64,
    content_type: Option<String>,
    custom_file_name: Option<String>,
    distribution_key: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Footer {
    checksum: Checksum,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Checksum {
    r#type: u8,
    crc32: Option<u32>,
    #[serde(rename = "MD5")]
    md5: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct Download {
    blob_references: Vec<String>,
}

pub(super) fn upload(request: &TableCall, layout: &Layout) -> Outcome<Reply> {
    let call = request.call;
    call.require_content_type(BINARY)?;
    StreamName::in_query(call)?;
    let mut body = decoded_body(call)?;
    let blob_ids = TableSchema::for_writing(layout).blob_ids;
    let check_column = |id: u64| {
        require!(
            blob_ids.contains(&id),
            "ColumnIndex {id} is not the ColumnId of a BLOB"
        );
        Ok(())
    };
    let keep = |blob: Blob| {
        STANDARD.encode(request.service.blobs.upload(Blob {
            table_id: layout.table.id.clone(),
            ..blob
        }))
    };

    if call.parameter("Mode") != Some("Batch") {
        check_column(call.required("ColumnIndex")?)?;
        let (size, md5) = (body.len(), md5_hex(&body));
        let reference = keep(Blob {
            content: body,
            ..Blob::default()
        });
        return Ok(Reply::json(
            json!({"BlobReference": reference, "Size": size, "MD5Value": md5}),
        ));
    }
    let mut blobs = Vec::new();
    while !body.is_empty() {
        let header: Header = json_frame(&mut body)?;
        let content = frame(&mut body)?;
        json_frame::<Footer>(&mut body)?.checksum.verify(&content)?;
        check_column(header.column_index)?;
        require!(
            header.distribution_key.is_some() || !layout.table.has_key(),
            "a blob for a primary-key table needs a DistributionKey"
        );
        require!(
            header.custom_file_name.is_none() || call.version() >= Some(3),
            "CustomFileName needs version 3"
        );
        blobs.push(Blob {
            content,
            content_type: header.content_type,
            file_name: header.custom_file_name,
            ..Blob::default()
        });
    }
    Ok(Reply::json(
        json!({"BlobReferences": blobs.into_iter().map(keep).collect::<Vec<_>>()}),
    ))
}

fn decoded_body(call: &Call) -> Outcome<Bytes> {
    let body = call.body.concat();
    let Some(name) = call.header("content-encoding") else {
        return Ok(body.into());
    };
    let codec = Codec::named(name)
        .ok_or_else(|| Refusal::invalid(format!("Content-Encoding cannot be {name}")))?;
    Ok(codec
        .decompress(&body, call.behaviour.max_request_bytes)?
        .into())
}

/// Takes one length-prefixed frame off the front.
fn frame(body: &mut Bytes) -> Outcome<Bytes> {
    let length = body
        .try_get_u64_le()
        .ok()
        .and_then(|length| usize::try_from(length).ok());
    let length = length.filter(|length| *length <= body.len());
    Ok(body
        .split_to(length.ok_or_else(|| Refusal::invalid("the body ends inside a blob's frame"))?))
}

fn json_frame<T: DeserializeOwned>(body: &mut Bytes) -> Outcome<T> {
    serde_json::from_slice(&frame(body)?)
        .map_err(|cause| Refusal::invalid(format!("a blob's header or footer: {cause}")))
}

impl Checksum {
    fn verify(&self, content: &[u8]) -> Outcome<()> {
        let matches = match self.r#type {
            0 => true,
            1 => self.crc32 == Some(crc32fast::hash(content)),
            2 => self
                .md5
                .as_ref()
                .is_some_and(|given| given.eq_ignore_ascii_case(&md5_hex(content))),
            _ => false,
        };
        require!(matches, "a blob does not match its checksum");
        Ok(())
    }
}

fn md5_hex(content: &[u8]) -> String {
    Md5::digest(content)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

pub(super) fn download(service: &Service, call: &Call) -> Outcome<Reply> {
    let references = call.json::<Download>()?.blob_references;
    require!(!references.is_empty(), "BlobReferences is empty");
    let mut parts: Vec<Bytes> = Vec::new();
    for reference in &references {
        let blob = service.blobs.download(reference)?;
        if references.len() == 1 {
            parts.push(blob.content);
            break;
        }
        let mut header = json!({"ContentType": blob.content_type.unwrap_or_default()});
        if call.version() >= Some(3) {
            header["CustomFileName"] = blob.file_name.unwrap_or_default().into();
        }
        let footer = json!({"Checksum": {"Type": 1, "Crc32": crc32fast::hash(&blob.content)}});
        for frame in [
            header.to_string().into(),
            blob.content,
            footer.to_string().into(),
        ] {
            parts.extend([
                Bytes::copy_from_slice(&(frame.len() as u64).to_le_bytes()),
                frame,
            ]);
        }
    }

    let codec = Codec::accepted_by(call);
    let content = codec.map_or_else(|| parts.concat().into(), |codec| codec.compress(&parts));
    let mut checked = Vec::with_capacity(content.len() + content.len().div_ceil(CHECKED_BLOCK) * 4);
    for block in content.chunks(CHECKED_BLOCK) {
        checked.extend_from_slice(block);
        checked.extend_from_slice(&crc32c::crc32c(block).to_le_bytes());
    }
    let mut reply = Reply::new(BINARY, checked);
    reply
        .headers
        .extend(codec.map(|codec| ("content-encoding", codec.name().into())));
    Ok(reply)
}
