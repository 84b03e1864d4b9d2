//! From a query to a read session, and from its pieces to an ordered stream of Arrow batches.

mod batches;
mod blobs;
mod body;
mod changes;
mod counts;
mod decode;
mod download;
mod fetch;
mod head_start;
mod ipc;
mod nanoseconds;
mod options;
mod plan;
mod preview;
mod query_result;
mod run;
mod scan;
mod scope;
mod session;
mod sizing;
mod slice;

pub use batches::Batches;
pub use changes::Changes;
pub use options::{ScanOptions, SplitMode};
pub use plan::ScanPlan;
pub use scan::{Query, Scan, ScanDefinition};
pub use slice::Slice;
