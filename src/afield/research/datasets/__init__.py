"""The named benchmarks, and any other set in `AFIELD_DATA`."""

from afield.research.datasets.locations import close_name, is_benchmark
from afield.research.datasets.opening import benchmark_table

__all__ = ["benchmark_table", "close_name", "is_benchmark"]
