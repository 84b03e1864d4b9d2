"""The tables that Spark wrote for hudi-rs's tests, with Spark's own answers for them.

They are in the source distribution of `hudi` (Apache-2.0), which pip fetches once into the cache.
"""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import polars as pl

VERSION = "0.5.0"
SHA256 = "dc8e1f3405d262491b97e8f009bcae2cbd66279dd2a8300b738ecdc3d9cba51d"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "polars-maxstorage"

# pip asks a source distribution's build backend for its metadata. This stands in for the backend,
# and answers from PKG-INFO, so that nothing is built and no downloaded code runs.
BACKEND = """
import pathlib, shutil

def prepare_metadata_for_build_wheel(metadata_directory, config_settings=None):
    info = pathlib.Path(metadata_directory, "hudi.dist-info")
    info.mkdir()
    shutil.copy("PKG-INFO", info / "METADATA")
    return info.name
"""


def folder():
    """Holds a folder for each table, such as `cow/v6_nonpartitioned` or `mor/v6_trips_8i1u`."""
    target = CACHE / f"hudi-tables-{SHA256[:12]}"
    if not target.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            _unpack(_download(Path(scratch)), Path(scratch, "tables"))
            if not target.exists():
                Path(scratch, "tables").rename(target)
    return target


def names(having="*"):
    """The tables' names; with `gold_data` or `gold_options`, those that have such answers."""
    found = folder().glob(f"*/*/{having}")
    return sorted({path.parent.relative_to(folder()).as_posix() for path in found})


def table(name):
    """The path to scan. Do not change what is in it; see `copy`."""
    (properties,) = (folder() / name).glob("*/.hoodie/hoodie.properties")
    return properties.parents[1]


def copy(name, target):
    return shutil.copytree(table(name), target)


def answer(name, case="gold_data"):
    """What Spark read, without the meta columns."""
    frame = pl.read_parquet(sorted((folder() / name / case).glob("*.parquet")), glob=False)
    return frame.drop(pl.selectors.starts_with("_hoodie_"))


def _download(scratch):
    (scratch / "maturin.py").write_text(BACKEND)
    (scratch / "pinned.txt").write_text(f"hudi=={VERSION} --hash=sha256:{SHA256}")
    options = "--quiet --no-deps --no-binary hudi --no-build-isolation --requirement pinned.txt"
    command = [sys.executable, "-m", "pip", "download", *options.split()]
    subprocess.run(command, cwd=scratch, env=os.environ | {"PYTHONPATH": str(scratch)}, check=True)
    return scratch / f"hudi-{VERSION}.tar.gz"


def _unpack(source_distribution, target):
    with tarfile.open(source_distribution) as archive:
        for member in archive:
            path = Path(member.name)
            if path.suffix == ".zip" and "/crates/test/data/" in member.name:
                with zipfile.ZipFile(io.BytesIO(archive.extractfile(member).read())) as zipped:
                    files = [name for name in zipped.namelist() if "__MACOSX" not in name]
                    kind = "cow" if "cow" in path.parts else "mor"
                    zipped.extractall(target / kind / path.stem, files)
