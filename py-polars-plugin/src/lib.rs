//! The native part of the Python package. It only converts: all logic is in the core crate.

mod arrow_data;
mod clickzetta;
mod client;
mod convert;
mod emulator;
mod read;
mod waiting;
mod write;

/// A scan touches gigabytes of fresh memory, and this allocator asks for huge pages.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use super::arrow_data::Batch;
    #[pymodule_export]
    use super::clickzetta::ClickZettaLoader;
    #[pymodule_export]
    use super::client::{Client, Table, set_process_connections};
    #[pymodule_export]
    use super::emulator::{Emulator, run_emulator};
    #[pymodule_export]
    use super::read::{Batches, Listing, PartitionList, Scan, ScanPlan};
    #[pymodule_export]
    use super::waiting::ProgressLine;
    #[pymodule_export]
    use super::write::{StreamWriter, WriteSession, Writer};

    #[pymodule_export]
    #[allow(non_upper_case_globals, reason = "Python's name for it")]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
