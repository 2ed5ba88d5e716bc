"""Turn a file's bytes into lines of text."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from afield.data.limits import MAX_LINE_CHARACTERS
from afield.errors import AfieldError

# Left to choose among all code pages, the detector takes Western text for Baltic or Polish.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_BLOCK = 2**16


@dataclass(frozen=True)
class TextFile:
    """A text file in any supported encoding."""

    path: Path
    name: str

    def lines(self, limit: int = MAX_LINE_CHARACTERS) -> Iterator[str]:
        """Yield the lines with their endings; only CR and LF end one."""
        try:
            with self.path.open(encoding=self._encoding, newline="") as file:
                while line := file.readline(limit + 1):
                    if len(line) > limit:
                        raise AfieldError(
                            f"{self.name} has a line of more than {limit:,} characters. Put each "
                            "input on a line of its own, and shorten the longest."
                        )
                    yield line.removeprefix("\ufeff")
        except UnicodeError:
            raise self._unreadable() from None

    @cached_property
    def _encoding(self) -> str:
        from charset_normalizer import from_bytes

        match = from_bytes(self._telling_bytes(), cp_isolation=_ENCODINGS).best()
        if match is None:
            raise self._unreadable()
        return match.encoding

    def _telling_bytes(self) -> bytes:
        """Return the first block that is not plain ASCII, so that memory stays flat."""
        with self.path.open("rb") as file:
            while block := file.read(_BLOCK):
                if b"\0" in block:
                    return block
                if not block.isascii():
                    return block + file.readline(4 * MAX_LINE_CHARACTERS)
        return b""

    def _unreadable(self) -> AfieldError:
        return AfieldError(
            f"{self.name} is not text in UTF-8, UTF-16 or Windows-1252, or it mixes them. "
            "Save it as UTF-8."
        )
