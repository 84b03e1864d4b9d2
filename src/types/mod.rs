//! MaxCompute types, and the checked conversions between them and Arrow.

pub(crate) mod column_type;

pub use column_type::ColumnType;
