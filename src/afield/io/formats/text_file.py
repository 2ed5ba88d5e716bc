"""Turn a file's bytes into lines of text."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from afield.errors import AfieldError
from afield.io.limits import MAX_LINE_CHARACTERS

logger = logging.getLogger(__name__)

_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
# What Windows saves in each region. With older ones to choose from, the detector errs more often.
_WESTERN_ODDS = 2.5  # a lone accent fits many code pages, and this one is the commonest
_CODE_PAGES = ["cp874", "cp932", "cp949", "gb18030", "big5hkscs", *(f"cp125{n}" for n in range(9))]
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
                if file.read(1) != "\ufeff":
                    file.seek(0)
                while line := file.readline(limit + 1):
                    if len(line) > limit:
                        raise AfieldError(
                            f"{self.name} has a line of more than {limit:,} characters. Put each "
                            "input on a line of its own, and shorten the longest."
                        )
                    yield line
        except UnicodeError:
            raise self._unreadable() from None

    @cached_property
    def _encoding(self) -> str:
        import chardet

        sample = self._telling_bytes()
        known = _UNICODE + _CODE_PAGES
        guesses = chardet.detect_all(
            sample, ignore_threshold=True, include_encodings=known, compat_names=False
        )
        if (found := guesses[0]["encoding"]) is None:
            raise self._unreadable()
        western = max((g["confidence"] for g in guesses if g["encoding"] == "cp1252"), default=0)
        if found in _CODE_PAGES and western * _WESTERN_ODDS > guesses[0]["confidence"]:
            found = "cp1252"
        if found in _CODE_PAGES:
            words = (word for word in sample.decode(found, "replace").split() if not word.isascii())
            logger.warning(
                "%s: read as %s. If %r looks wrong, save the file as UTF-8.",
                self.name,
                found,
                next(words, "")[:40],
            )
        return found

    def _telling_bytes(self) -> bytes:
        """Return the first stretch that is not plain ASCII, however far into the file."""
        with self.path.open("rb") as file:
            while block := file.read(_BLOCK):
                if b"\0" in block or not block.isascii():
                    return block + file.read(_BLOCK)
        return b""

    def _unreadable(self) -> AfieldError:
        return AfieldError(
            f"{self.name} is not text in UTF-8, UTF-16 or a Windows code page, or it mixes them. "
            "Save it as UTF-8."
        )
