//! A downloaded reply: in memory while the scan's budget lasts, and in a temporary file beyond.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use arrow::buffer::{Buffer, MutableBuffer};
use tokio::sync::Notify;

use crate::error::{Error, Result};
use crate::runtime::lock;

/// No piece is anywhere near this large, so a reply that is, is broken.
const LARGEST_BODY: u64 = 64 << 30;

/// The memory that a scan may hold for replies.
pub(super) struct Budget {
    limit: usize,
    used: AtomicUsize,
    released: Notify,
}

/// A share of a [`Budget`].
pub(super) struct Lease {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            used: AtomicUsize::new(0),
            released: Notify::new(),
        })
    }

    /// Waits for room. A quarter is kept back for pieces that turn out larger than expected.
    pub async fn reserve(self: &Arc<Self>, bytes: usize) -> Lease {
        let ceiling = self.limit / 4 * 3;
        let mut lease = self.empty_lease();
        while !lease.grow(bytes.min(ceiling), ceiling) {
            self.released.notified().await;
        }
        lease
    }

    /// Room for what can be done without. An eighth is kept back for downloads that grow.
    pub fn spare(self: &Arc<Self>, bytes: usize) -> Option<Lease> {
        let mut lease = self.empty_lease();
        lease.grow(bytes, self.limit / 8 * 7).then_some(lease)
    }

    pub fn empty_lease(self: &Arc<Self>) -> Lease {
        Lease {
            budget: self.clone(),
            bytes: 0,
        }
    }
}

impl Lease {
    /// Grows to `bytes`, unless that would take the budget's use past `ceiling`.
    fn grow(&mut self, bytes: usize, ceiling: usize) -> bool {
        let more = bytes.saturating_sub(self.bytes);
        let add = |used: usize| {
            used.checked_add(more)
                .filter(|sum| more == 0 || *sum <= ceiling)
        };
        let granted = self.budget.used.fetch_update(SeqCst, SeqCst, add).is_ok();
        self.bytes += if granted { more } else { 0 };
        granted
    }

    fn shrink(&mut self, bytes: usize) {
        let less = self.bytes.saturating_sub(bytes);
        self.bytes -= less;
        self.budget.used.fetch_sub(less, SeqCst);
        self.budget.released.notify_one();
    }

    /// Moves this lease's bytes to a new one.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, self.budget.empty_lease())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.shrink(0);
    }
}

pub(super) struct BodyWriter {
    memory: MutableBuffer,
    file: Option<File>,
    length: u64,
    lease: Lease,
}

impl BodyWriter {
    /// `stated` is the length that the reply claims.
    pub fn new(mut lease: Lease, stated: Option<u64>) -> Result<Self> {
        check_length(stated.unwrap_or(0))?;
        let wanted = stated.and_then(|length| usize::try_from(length).ok());
        let capacity = wanted
            .filter(|bytes| lease.grow(*bytes, lease.budget.limit))
            .unwrap_or(0);
        Ok(Self {
            memory: MutableBuffer::with_capacity(capacity),
            file: None,
            length: 0,
            lease,
        })
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        self.length += bytes.len() as u64;
        check_length(self.length)?;
        let (needed, limit) = (self.memory.len() + bytes.len(), self.lease.budget.limit);
        if self.file.is_none() && self.lease.grow(needed, limit) {
            self.memory.extend_from_slice(bytes);
            return Ok(());
        }
        let mut spill = || {
            let file = match &mut self.file {
                Some(file) => file,
                absent => absent.insert(tempfile::tempfile()?),
            };
            file.write_all(&std::mem::take(&mut self.memory))?;
            file.write_all(bytes)
        };
        spill().map_err(spill_failed)
    }

    /// What has arrived; nothing once that is in a file.
    pub fn in_memory(&self) -> &[u8] {
        &self.memory
    }

    pub fn finish(mut self) -> Body {
        // Arrays that were not compressed keep this allocation alive.
        if self.memory.capacity() > self.memory.len() / 4 * 5 {
            self.memory.shrink_to_fit();
        }
        if self.file.is_none() {
            self.lease.shrink(self.memory.len());
        }
        Body {
            memory: self.memory.into(),
            file: self.file.map(Mutex::new),
            length: self.length,
            lease: self.lease,
        }
    }
}

pub(super) struct Body {
    memory: Buffer,
    file: Option<Mutex<File>>,
    length: u64,
    lease: Lease,
}

impl Body {
    pub fn length(&self) -> u64 {
        self.length
    }

    /// The bytes at `range`, or `None` if the body ends before it does.
    pub fn read(&self, range: Range<u64>) -> Result<Option<Buffer>> {
        if range.end > self.length {
            return Ok(None);
        }
        let size = (range.end - range.start) as usize;
        let Some(file) = &self.file else {
            return Ok(Some(
                self.memory.slice_with_length(range.start as usize, size),
            ));
        };
        let mut bytes = MutableBuffer::from_len_zeroed(size);
        let mut file = lock(file);
        let read = file
            .seek(SeekFrom::Start(range.start))
            .and_then(|_| file.read_exact(&mut bytes));
        read.map(|()| Some(bytes.into())).map_err(spill_failed)
    }

    /// What a whole-body codec has wrapped.
    pub fn decompress(mut self, is_zstd: bool) -> Result<Self> {
        let corrupt = |error| Error::protocol(format!("the compressed reply is corrupt: {error}"));
        // In one step where it fits the budget, which saves two copies.
        if is_zstd
            && self.file.is_none()
            && let Some(bound) = zstd::bulk::Decompressor::upper_bound(&self.memory)
            && self.lease.grow(bound, self.lease.budget.limit)
        {
            let bytes = zstd::bulk::decompress(&self.memory, bound).map_err(corrupt)?;
            self.length = bytes.len() as u64;
            self.memory = bytes.into();
            return Ok(self);
        }
        let mut output = BodyWriter::new(self.lease.take(), None)?;
        let input: Box<dyn Read> = match self.file.take() {
            Some(file) => {
                let mut file = file.into_inner().map_err(Error::local)?;
                file.rewind().map_err(spill_failed)?;
                Box::new(file)
            }
            None => Box::new(self.memory.as_slice()),
        };
        let mut decoded = decompressor(is_zstd, input).map_err(corrupt)?;
        let mut chunk = vec![0; 1 << 17];
        loop {
            match decoded.read(&mut chunk).map_err(corrupt)? {
                0 => return Ok(output.finish()),
                count => output.push(&chunk[..count])?,
            }
        }
    }
}

/// A reader of what a whole-body codec has wrapped.
pub(super) fn decompressor<'a>(
    is_zstd: bool,
    input: Box<dyn Read + 'a>,
) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match is_zstd {
        true => Box::new(zstd::Decoder::new(input)?),
        false => Box::new(lz4_flex::frame::FrameDecoder::new(input)),
    })
}

fn check_length(length: u64) -> Result<()> {
    match length > LARGEST_BODY {
        true => Err(Error::protocol(format!(
            "a reply of {length} bytes is past the limit of 64 GiB"
        ))),
        false => Ok(()),
    }
}

fn spill_failed(error: io::Error) -> Error {
    (Error::local(error).during("keeping a large piece in a temporary file"))
        .advise("Make room in TMPDIR, or raise max_buffer_bytes")
}
