//! How many rows go into a piece.

use super::download::Piece;
use super::options::{LARGEST_BATCH, ScanOptions};
use crate::options::Compression;

/// The size of a row range before compression: about a tenth of a second on a metered connection.
const PIECE_BYTES: u64 = 4 << 20;
/// A small table is cut finer, to use more connections, but not below this.
const SMALLEST_PIECE_BYTES: u64 = 256 << 10;
/// Each column of a piece has a fixed cost, which pieces of a wide table must be large enough for.
const BYTES_PER_COLUMN: u64 = 16 << 10;
/// A larger piece is decoded batch by batch.
pub(super) const DECODED_WHOLE: u64 = 32 << 20;

#[derive(Clone, Copy)]
pub(super) struct Sizing {
    row_bytes: u64,
    piece_bytes: u64,
    stated_rows: Option<u64>,
    /// A large scan's pieces are whole batches, since a short last one costs as much to hand over.
    batch_rows: u64,
    pub is_compressed: bool,
    /// The first pieces grow to the full size in this many steps.
    steps: u64,
    pieces_cut: u64,
}

impl Sizing {
    pub fn new(
        options: &ScanOptions,
        rows: u64,
        row_bytes: u64,
        columns: usize,
        connections: usize,
    ) -> Self {
        let row_bytes = row_bytes.max(1);
        let even_share = rows.saturating_mul(row_bytes) / connections as u64;
        let for_columns = (columns as u64 * BYTES_PER_COLUMN).min(DECODED_WHOLE / 2);
        let fitting = even_share.clamp(SMALLEST_PIECE_BYTES, PIECE_BYTES.max(for_columns));
        let is_compressed = options.compression != Some(Compression::Uncompressed);
        let decodes_much = is_compressed && even_share > fitting;
        let is_stated = options.split_size.is_some() || options.split_rows.is_some();
        Self {
            row_bytes,
            piece_bytes: options.split_size.unwrap_or(fitting),
            stated_rows: options.split_rows,
            batch_rows: match even_share > fitting * 2 && !is_stated {
                true => options.batch_size.unwrap_or(LARGEST_BATCH).into(),
                false => 1,
            },
            is_compressed,
            steps: if decodes_much && !is_stated {
                connections as u64
            } else {
                1
            },
            pieces_cut: 0,
        }
    }

    pub fn piece_rows(&self) -> u64 {
        let fitting = (self.piece_bytes / self.row_bytes).clamp(1, u32::MAX.into());
        let whole = match fitting > self.batch_rows {
            true => (fitting + self.batch_rows / 2) / self.batch_rows * self.batch_rows,
            false => fitting,
        };
        self.stated_rows.unwrap_or(whole.min(u32::MAX.into()))
    }

    /// What `piece` is taken to have on the wire, until a reply has been seen.
    pub fn guess_bytes(&self, piece: &Piece) -> u64 {
        let bytes = match piece {
            Piece::Rows(rows) => (rows.end - rows.start).saturating_mul(self.row_bytes),
            Piece::Split(_) | Piece::Whole => PIECE_BYTES,
        };
        if self.is_compressed { bytes / 2 } else { bytes }
    }

    /// Equal pieces would all arrive at once, and leave the cores idle until then.
    pub fn next_rows(&mut self) -> u64 {
        self.pieces_cut += 1;
        let step = self.pieces_cut.max(self.steps / 8).min(self.steps);
        (self.piece_rows() * step).div_ceil(self.steps)
    }

    /// Takes the measured size of a row, if the estimate was far off.
    pub fn correct(&mut self, measured: u64) {
        if measured > 0 && measured.max(self.row_bytes) / measured.min(self.row_bytes) >= 3 {
            if measured > self.row_bytes {
                self.piece_bytes = self
                    .piece_bytes
                    .max(PIECE_BYTES.min(self.piece_rows() * measured));
            }
            self.row_bytes = measured;
        }
    }
}
