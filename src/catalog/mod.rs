//! Table metadata, partitions, DDL and SQL.

pub(crate) mod ddl;
pub(crate) mod partition;
pub(crate) mod sql;
mod table;

pub use ddl::TableOptions;
pub use partition::{Partition, PartitionList, PartitionSpec, Partitions};
pub(crate) use table::time_zone;
pub use table::{Table, TableInfo};
