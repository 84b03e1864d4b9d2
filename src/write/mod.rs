//! From a frame's rows, through many streams, to one commit.

mod blobs;
pub(crate) mod chunker;
mod commit;
mod create;
mod layout;
pub(crate) mod mapping;
mod options;
mod pipeline;
mod router;
mod sessions;
mod shared_session;
mod sizing;
mod stream;
mod stream_writer;
mod target;
mod upload;
mod writer;

pub use options::{
    ExtraColumns, MissingColumns, PartitionOverwrite, SinkOptions, WriteMode, WriteResult,
};
pub use shared_session::{Receipt, WriteHandle, WriteSession};
pub use stream_writer::{StreamOptions, StreamWriter};
pub use writer::TableWriter;
