"""Tables to inputs, labels and domains: in chunks, or all at once."""

from afield.io.names import FEATURES_BY
from afield.io.reading.opening import domain_names, open_source, read, read_with
from afield.io.reading.source import Chunk, Source

__all__ = ["FEATURES_BY", "Chunk", "Source", "domain_names", "open_source", "read", "read_with"]
