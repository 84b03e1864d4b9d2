//! The faults that spoil the body of a successful reply.

use arrow::ipc::{Message, root_as_message};
use bytes::Bytes;

use super::reply::{BINARY, JSON, Payload, Reply};
use crate::emulator::FaultKind;
use crate::emulator::storage::ipc::ArrowStream;

/// A message's continuation marker and metadata length.
const PREFIX: usize = 8;
const DEPTH: usize = 100_000;
const FOUR_TERABYTES: i64 = 1 << 42;

pub(super) fn inflict(kind: &FaultKind, reply: &mut Reply) {
    match (kind, &mut reply.payload) {
        (FaultKind::EmptyBody, payload) => *payload = Payload::Bytes(Vec::new()),
        (_, Payload::Arrow(stream)) => spoil_stream(kind, stream),
        (FaultKind::Corrupt, Payload::Bytes(parts)) => {
            let mut body = parts.concat();
            if reply.content_type == BINARY {
                // A blob download ends in a checksum.
                let last = body.pop().unwrap_or_default();
                body.push(!last);
            } else {
                body.truncate(body.len() / 2);
                body.extend(b"\0<\"}</ ]");
            }
            *parts = vec![body.into()];
        }
        (FaultKind::DeepNesting, Payload::Bytes(parts)) => {
            let (open, close) = if reply.content_type == JSON {
                (r#"{"a":"#, "}")
            } else {
                ("<a>", "</a>")
            };
            *parts = vec![format!("{}0{}", open.repeat(DEPTH), close.repeat(DEPTH)).into()];
        }
        _ => {}
    }
}

fn spoil_stream(kind: &FaultKind, stream: &mut ArrowStream) {
    match *kind {
        FaultKind::CutAtMessage { batches } => {
            stream.batches.truncate(batches);
            stream.end.clear();
        }
        FaultKind::ShortStream { batches } => {
            stream.batches.pop();
            stream.batches.truncate(batches);
        }
        FaultKind::Corrupt => {
            // The metadata's root offset now points outside it.
            let message = stream.batches.last_mut().unwrap_or(&mut stream.schema);
            overwrite(message, PREFIX, &[0x7f; 4]);
        }
        FaultKind::AbsurdLength => {
            let message = stream.batches.first_mut().unwrap_or(&mut stream.schema);
            match length_position(message, stream.compressed_buffers) {
                Some(position) => overwrite(message, position, &FOUR_TERABYTES.to_le_bytes()),
                // A message without a body can only overstate its metadata.
                None => overwrite(message, 4, &i32::MAX.to_le_bytes()),
            }
        }
        _ => {}
    }
}

/// Where a message states the length of its first compressed buffer, or else of its body.
fn length_position(message: &[u8], compressed_buffers: bool) -> Option<usize> {
    let metadata = root_as_message(&message[PREFIX..]).ok()?;
    let body_length = usize::try_from(metadata.bodyLength())
        .ok()
        .filter(|length| *length > 0)?;
    if compressed_buffers {
        return Some(message.len() - body_length);
    }
    let field = metadata._tab.vtable().get(Message::VT_BODYLENGTH);
    Some(PREFIX + metadata._tab.loc() + usize::from(field))
}

fn overwrite(message: &mut Bytes, position: usize, bytes: &[u8]) {
    let mut copy = message.to_vec();
    copy[position..][..bytes.len()].copy_from_slice(bytes);
    *message = copy.into();
}
