//! How many bytes go into a request.

use std::ops::RangeInclusive;

use super::target::Target;

/// Before compression, for all connections together. Where they are few, each round trip costs more.
const BYTES_IN_FLIGHT: usize = 144 << 20;
const REQUEST_BYTES: RangeInclusive<usize> = 3 << 19..=8 << 20;
/// The first requests are smaller, so that a small frame too goes over many connections.
/// So are the last, which the commit waits for.
const SMALL_REQUEST_BYTES: usize = 512 << 10;
/// Each column of a request has a fixed cost, which those of a wide table must be large enough for.
const BYTES_PER_COLUMN: usize = 8 << 10;

pub(super) struct Sizing {
    stated: Option<usize>,
    connections: usize,
    largest: usize,
    for_columns: usize,
    /// Not where requests wait for each other, so that more of them would take longer.
    shrinks_at_end: bool,
    chunks_cut: usize,
}

impl Sizing {
    pub fn new(target: &Target) -> Self {
        let client = &target.table.client;
        let connections = match target.streaming {
            true => 1,
            false => client.max_connections(),
        };
        let share = BYTES_IN_FLIGHT.min(client.settings().max_buffer_bytes) / connections;
        Self {
            stated: target.options.buffer_size,
            connections,
            largest: share.clamp(*REQUEST_BYTES.start(), *REQUEST_BYTES.end()),
            for_columns: target.columns.len() * BYTES_PER_COLUMN,
            shrinks_at_end: !target.has_key(),
            chunks_cut: 0,
        }
    }

    pub fn count_chunk(&mut self) {
        self.chunks_cut += 1;
    }

    /// Before compression. `remaining` is what is still to be cut, if that is known.
    pub fn request_bytes(&self, remaining: Option<usize>) -> usize {
        let doublings = self.chunks_cut / self.connections.div_ceil(6);
        let mut bytes = SMALL_REQUEST_BYTES << doublings.min(8);
        if let Some(remaining) = remaining.filter(|_| self.shrinks_at_end) {
            bytes = bytes.min(remaining / self.connections.div_ceil(2));
        }
        let fitting = bytes.clamp(SMALL_REQUEST_BYTES, self.largest);
        self.stated.unwrap_or(fitting.max(self.for_columns))
    }
}
