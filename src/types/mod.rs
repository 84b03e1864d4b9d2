//! MaxCompute types, and the checked conversions between them and Arrow.

mod column;
pub(crate) mod column_type;
pub(crate) mod fault;
mod ffi;
pub(crate) mod from_wire;
pub(crate) mod inference;
pub(crate) mod nested;
mod numbers;
pub(crate) mod size;
mod strings;
pub(crate) mod time;
pub(crate) mod to_wire;
mod type_info;

pub use column::Column;
pub(crate) use column::find_name;
pub use column_type::ColumnType;
pub use ffi::import_polars_array;
