//! Tables in memory.

pub(super) mod blobs;
pub(super) mod catalog;
pub(super) mod cells;
pub(super) mod changes;
mod checks;
pub(super) mod chunk;
pub(super) mod definition;
pub(super) mod keys;
pub(super) mod partition;
pub(super) mod relation;
pub(super) mod table;
pub(super) mod upload;
