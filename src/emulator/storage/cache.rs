//! Encoded replies, kept for reuse in benchmark mode.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;

use bytes::Bytes;

use crate::emulator::http::reply::{Payload, Reply};
use crate::emulator::lock;
use crate::emulator::refusal::Outcome;

/// Beyond this, a table's oldest replies go: a benchmark may try many codecs and split sizes.
const MAX_BYTES: usize = 2 << 30;

#[derive(Default)]
pub(in crate::emulator) struct ReplyCache(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    replies: HashMap<String, Reply>,
    oldest_first: VecDeque<(String, usize)>,
    bytes: usize,
}

impl ReplyCache {
    pub(super) fn get_or_encode(
        &self,
        key: String,
        encode: impl FnOnce() -> Outcome<Reply>,
    ) -> Outcome<Reply> {
        if let Some(reply) = lock(&self.0).replies.get(&key) {
            return Ok(reply.clone());
        }
        let mut reply = encode()?;
        let parts = reply.payload.into_wire();
        let bytes = parts.iter().map(Bytes::len).sum();
        reply.payload = Payload::Bytes(parts);

        let mut entries = lock(&self.0);
        if entries.replies.insert(key.clone(), reply.clone()).is_none() {
            entries.oldest_first.push_back((key, bytes));
            entries.bytes += bytes;
        }
        while entries.bytes > MAX_BYTES
            && let Some((oldest, bytes)) = entries.oldest_first.pop_front()
        {
            entries.replies.remove(&oldest);
            entries.bytes -= bytes;
        }
        Ok(reply)
    }
}
