"""The parts of `polars_maxstorage.hudi`."""
