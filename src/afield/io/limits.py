"""Bounds on input, far above real use, so that a wrong file fails fast."""

from pathlib import Path

from afield.errors import AfieldError

MAX_TEXT_CHARACTERS = 1_000_000
MAX_LINE_CHARACTERS = 10_000_000
MAX_COLUMNS = 10_000
MAX_CLASSES = 10_000
MAX_FEATURES = 10_000
MAX_NESTING = 32
MAX_SHEET_CELLS = 100_000_000
# A compressed file may unpack to the larger of these two.
MAX_UNPACKED_BYTES = 256 * 2**20
MAX_UNPACKED_RATIO = 200


def check_columns(count: int, name: str) -> None:
    """Refuse a table that is too wide."""
    if count > MAX_COLUMNS:
        raise AfieldError(
            f"{name} has more than {MAX_COLUMNS:,} columns. Keep the ones you need, one row for "
            "each input."
        )


def check_unpacked(size: int, packed: Path, name: str) -> None:
    """Refuse a decompression bomb."""
    if size > MAX_UNPACKED_BYTES and size > MAX_UNPACKED_RATIO * packed.stat().st_size:
        raise AfieldError(
            f"{name} unpacks to more than {MAX_UNPACKED_RATIO} times its size. If you trust it, "
            "give what it holds uncompressed."
        )
