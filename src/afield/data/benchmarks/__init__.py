"""The named benchmarks, and any other set in `AFIELD_DATA`."""

from afield.data.benchmarks.opening import benchmark_table
from afield.data.benchmarks.places import close_name, is_benchmark

__all__ = ["benchmark_table", "close_name", "is_benchmark"]
