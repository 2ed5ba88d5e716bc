"""Tables to inputs, labels and domains: in chunks, or all at once."""

from afield.data.names import FEATURES_BY
from afield.data.reading.opening import domain_names, open_source
from afield.data.reading.source import Chunk, Source
from afield.data.reading.whole import read, read_with

__all__ = ["FEATURES_BY", "Chunk", "Source", "domain_names", "open_source", "read", "read_with"]
