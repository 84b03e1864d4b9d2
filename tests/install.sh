#!/usr/bin/env bash
# Installs the committed project in each way that users can, outside the checkout, and runs a job.
set -euo pipefail
root=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone --quiet "$root" clone

python3 -m venv tools
tools/bin/pip install --quiet maturin
tools/bin/maturin build --quiet --locked --release --manifest-path clone/py-polars-plugin/Cargo.toml --out dist
tools/bin/maturin sdist --manifest-path clone/py-polars-plugin/Cargo.toml --out dist

cat > job.py <<'PYTHON'
import importlib.metadata
import importlib.resources

import polars as pl
import polars_maxstorage as ms
from polars_maxstorage.testing import Emulator

with Emulator() as emulator:
    options = emulator.storage_options
    frame = pl.DataFrame({"id": [1, 2, 3], "ds": ["a", "b", "b"]})
    ms.sink_maxstorage(frame, "t", create_if_not_exists=True, partition_by="ds", storage_options=options)
    total = ms.scan_maxstorage("t", storage_options=options).filter(ds="b").select(pl.sum("id"))
    assert total.collect().item() == 5
assert importlib.resources.files(ms).joinpath("py.typed").is_file()
required = [name for name in importlib.metadata.requires("polars-maxstorage") if "extra" not in name]
assert len(required) == 1 and required[0].startswith("polars"), required
PYTHON

for source in dist/*-abi3-*.whl dist/*.tar.gz "git+file://$work/clone#subdirectory=py-polars-plugin"; do
    python3 -m venv --clear user
    user/bin/pip install --quiet --no-cache-dir "$source"
    user/bin/python job.py
    user/bin/maxstorage-emulator --version
    echo "ok: pip install $source"
done

cargo new --quiet --vcs none user_crate
cat >> user_crate/Cargo.toml <<TOML
polars = { version = "0.55", default-features = false, features = ["lazy"] }
polars-maxstorage = { git = "file://$work/clone", features = ["emulator"] }

[profile.dev]
debug = false
TOML
cat > user_crate/src/main.rs <<'RUST'
use polars::prelude::*;
use polars_maxstorage::emulator::{Emulator, EmulatorOptions};
use polars_maxstorage::{Client, Result, ScanOptions, SinkMaxStorage, SinkOptions, scan_maxstorage};

fn main() -> Result<()> {
    let emulator = Emulator::start(EmulatorOptions::default())?;
    let client = Client::from_options(emulator.storage_options())?;
    let create = SinkOptions { create_if_not_exists: true, ..SinkOptions::default() };
    df!("id" => [1, 2, 3])?.sink_maxstorage(&client, "t", create)?;
    let table = scan_maxstorage(&client, "t", ScanOptions::default())?;
    assert_eq!(table.filter(col("id").gt(lit(1))).collect()?.height(), 2);
    Ok(())
}
RUST
cargo run --quiet --manifest-path user_crate/Cargo.toml
echo "ok: a crate that depends on this one by git"

cargo package --quiet --locked --features emulator --manifest-path clone/Cargo.toml
echo "ok: cargo package"
