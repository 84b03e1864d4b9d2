//! The front for Rust Polars.

mod blobs;
mod filter;
mod frames;
mod interop;
mod scan;
mod sink;

use std::sync::Arc;

use polars::prelude::PolarsError;

pub use self::blobs::fetch_blobs;
pub use self::frames::{FrameQuery, Frames};
pub use self::interop::{batch_to_frame, frame_to_batches};
pub use self::scan::{scan_maxstorage, scan_maxstorage_batches, scan_maxstorage_query};
pub use self::sink::SinkMaxStorage;
use crate::error::Error;
use crate::report::Progress;

impl From<Error> for PolarsError {
    fn from(error: Error) -> Self {
        Self::IO {
            error: Arc::new(std::io::Error::other(error)),
            msg: None,
        }
    }
}

/// Gives back the typed error of a scan that failed inside `collect`.
impl From<PolarsError> for Error {
    fn from(error: PolarsError) -> Self {
        let outermost: &dyn std::error::Error = &error;
        let mut causes = std::iter::successors(Some(outermost), |cause| cause.source());
        let ours = causes.find_map(|cause| {
            cause
                .downcast_ref::<std::io::Error>()?
                .get_ref()?
                .downcast_ref::<Self>()
        });
        ours.cloned().unwrap_or_else(|| Self::local(&error))
    }
}

fn draw(progress: Option<&Progress>, finished: bool) {
    if let Some(line) = progress.and_then(|progress| progress.redraw(finished)) {
        eprint!("{line}");
    }
}
