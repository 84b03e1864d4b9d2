//! Arrow streams for replies, and the codecs of the wire.

use std::io::{self, Read, Write};
use std::mem;

use arrow::ipc::CompressionType;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use bytes::Bytes;

use crate::emulator::ReadCompression;
use crate::emulator::http::call::Call;
use crate::emulator::http::reply::{BINARY, Payload, Reply};
use crate::emulator::refusal::{Outcome, Refusal, require};
use crate::emulator::store::cells::WireFormat;
use crate::emulator::store::chunk::Chunk;
use crate::emulator::store::definition::Column;

#[derive(Clone, Copy, Debug)]
pub(super) enum Codec {
    Zstd,
    Lz4,
}

impl Codec {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Zstd, Self::Lz4]
            .into_iter()
            .find(|codec| codec.name().eq_ignore_ascii_case(name.trim()))
    }

    /// The first codec in the call's `Accept-Encoding` that the service has.
    pub fn accepted_by(call: &Call) -> Option<Self> {
        call.header("accept-encoding")?
            .split(',')
            .find_map(Self::named)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Zstd => "zstd",
            Self::Lz4 => "x-lz4-frame",
        }
    }

    /// One frame that holds all of `parts`.
    pub fn compress(self, parts: &[Bytes]) -> Bytes {
        let write = |sink: &mut dyn Write| parts.iter().try_for_each(|part| sink.write_all(part));
        let frame = || -> io::Result<Vec<u8>> {
            match self {
                Self::Zstd => {
                    let mut encoder =
                        zstd::Encoder::new(Vec::new(), zstd::DEFAULT_COMPRESSION_LEVEL)?;
                    write(&mut encoder)?;
                    encoder.finish()
                }
                Self::Lz4 => {
                    let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                    write(&mut encoder)?;
                    Ok(encoder.finish()?)
                }
            }
        };
        frame().expect("compressing into memory cannot fail").into()
    }

    pub fn decompress(self, frame: &[u8], limit: u64) -> Outcome<Vec<u8>> {
        let broken =
            |cause| Refusal::invalid(format!("the body is not valid {}: {cause}", self.name()));
        let decoder: Box<dyn Read> = match self {
            Self::Zstd => Box::new(zstd::Decoder::new(frame).map_err(broken)?),
            Self::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(frame)),
        };
        let mut content = Vec::new();
        decoder
            .take(limit.saturating_add(1))
            .read_to_end(&mut content)
            .map_err(broken)?;
        require!(
            content.len() as u64 <= limit,
            "the body expands to more than {limit} bytes"
        );
        Ok(content)
    }
}

/// An encoded IPC stream, message by message.
#[derive(Clone)]
pub(in crate::emulator) struct ArrowStream {
    pub schema: Bytes,
    pub batches: Vec<Bytes>,
    pub end: Bytes,
    pub compressed_buffers: bool,
    whole_body: Option<Codec>,
}

impl ArrowStream {
    pub fn into_wire(self) -> Vec<Bytes> {
        let parts: Vec<Bytes> = [self.schema]
            .into_iter()
            .chain(self.batches)
            .chain([self.end])
            .collect();
        match self.whole_body {
            Some(codec) => vec![codec.compress(&parts)],
            None => parts,
        }
    }
}

/// Everything, besides the rows, that decides the bytes of a reply.
#[derive(Debug)]
pub(super) struct Encoding {
    format: WireFormat,
    codec: Option<Codec>,
    compression: ReadCompression,
    pub max_batch_rows: usize,
    pub max_batch_bytes: Option<usize>,
}

impl Encoding {
    /// `format` gives the caller's choices; the rest of it is the emulator's behaviour.
    pub fn new(call: &Call, format: WireFormat) -> Self {
        Self {
            format: WireFormat {
                timestamp_layout: call.behaviour.timestamp_layout,
                legacy_decimal_256: call.behaviour.legacy_decimal_256,
                ..format
            },
            codec: Codec::accepted_by(call),
            compression: call.behaviour.read_compression,
            max_batch_rows: 4096,
            max_batch_bytes: None,
        }
    }

    pub fn reply(&self, chunks: &[Chunk], columns: &[Column]) -> Outcome<Reply> {
        let (buffers, whole_body) = match self.compression {
            ReadCompression::Buffers => (self.codec, None),
            ReadCompression::WholeBody => (None, self.codec),
        };
        let options =
            IpcWriteOptions::default().try_with_compression(buffers.map(|codec| match codec {
                Codec::Zstd => CompressionType::ZSTD,
                Codec::Lz4 => CompressionType::LZ4_FRAME,
            }))?;
        let mut writer =
            StreamWriter::try_new_with_options(Vec::new(), &self.format.schema(columns)?, options)?;
        let schema = take_written(&mut writer);
        let mut batches = Vec::new();
        for chunk in chunks {
            let batch = self.format.wire_batch(chunk, columns)?;
            let step = self.batch_rows(chunk);
            for start in (0..chunk.len()).step_by(step) {
                writer.write(&batch.slice(start, step.min(chunk.len() - start)))?;
                batches.push(take_written(&mut writer));
            }
        }
        writer.finish()?;
        let end = take_written(&mut writer);

        let stream = ArrowStream {
            schema,
            batches,
            end,
            compressed_buffers: buffers.is_some(),
            whole_body,
        };
        Ok(Reply {
            status: 200,
            content_type: BINARY,
            headers: Vec::from_iter(
                whole_body.map(|codec| ("content-encoding", codec.name().into())),
            ),
            payload: Payload::Arrow(stream),
            rows: chunks.iter().map(|chunk| chunk.len() as u64).sum(),
        })
    }

    fn batch_rows(&self, chunk: &Chunk) -> usize {
        let by_size = self.max_batch_bytes.map_or(usize::MAX, |limit| {
            let bytes: usize = chunk.column_bytes().iter().sum();
            limit / bytes.div_ceil(chunk.len().max(1)).max(1)
        });
        by_size.clamp(1, self.max_batch_rows)
    }
}

fn take_written(writer: &mut StreamWriter<Vec<u8>>) -> Bytes {
    // Without spare capacity, since the bytes may be cached.
    mem::take(writer.get_mut()).into_boxed_slice().into()
}
