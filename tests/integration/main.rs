//! The crate through its public API, against the emulator. One binary, since each links Polars.

mod agreement;
mod asynchronous;
mod blobs;
mod changes;
mod commits;
mod read_controls;
mod read_faults;
mod scanning;
mod shared_sessions;
mod simulation;
mod sql_results;
mod streaming;
mod support;
mod types;
mod writing;
