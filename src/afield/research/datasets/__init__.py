"""The named benchmarks, and any other set in `AFIELD_DATA`."""

from afield.research.datasets.opening import benchmark_table
from afield.research.datasets.places import close_name, is_benchmark

__all__ = ["benchmark_table", "close_name", "is_benchmark"]
