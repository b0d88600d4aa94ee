"""The benchmarks: trionode beside bare trio, Ray and Dask. See ``python -m tools.bench --help``."""
