//! The `maxstorage-emulator` command.

fn main() {
    std::process::exit(polars_maxstorage::emulator::run_cli(std::env::args()));
}
