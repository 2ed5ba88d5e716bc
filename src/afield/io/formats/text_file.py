"""Turn a file's bytes into lines of text."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from afield.errors import AfieldError
from afield.io.limits import MAX_LINE_CHARACTERS

logger = logging.getLogger(__name__)

_BLOCK = 2**16


@dataclass(frozen=True)
class TextFile:
    """A text file in Unicode or a Windows code page."""

    path: Path
    name: str

    def lines(self, limit: int = MAX_LINE_CHARACTERS) -> Iterator[str]:
        """Yield the lines with their endings; only CR and LF end one."""
        try:
            with self.path.open(encoding=self.encoding, newline="") as file:
                while line := file.readline(limit + 1):
                    if len(line) > limit:
                        raise AfieldError(
                            f"{self.name} has a line of more than {limit:,} characters. Put each "
                            "input on a line of its own, and shorten the longest."
                        )
                    yield line
        except UnicodeError:
            raise AfieldError(
                f"{self.name} is not text in UTF-8, UTF-16 or a Windows code page, or it mixes "
                "them. Save it as UTF-8."
            ) from None

    def first_lines(self, characters: int) -> Iterator[str]:
        """Yield the lines, up to the one that passes so many characters."""
        for line in self.lines():
            yield line
            if (characters := characters - len(line)) < 0:
                return

    @property
    def needs_bom(self) -> bool:
        """Output is UTF-8, which a program that wrote anything else must be told."""
        return self.encoding != "utf-8"

    @cached_property
    def encoding(self) -> str:
        """The codec, as chardet tells it from the first part that is not plain ASCII."""
        import chardet

        with self.path.open("rb") as file:
            blocks = iter(lambda: file.read(_BLOCK), b"")
            sample = next((b for b in blocks if b"\0" in b or not b.isascii()), b"")
            sample += file.read(_BLOCK)
        era = chardet.EncodingEra.MODERN_WEB  # With all eras, short Western files pass for others.
        found = chardet.detect(sample, encoding_era=era, compat_names=False)["encoding"]
        if found is None:
            raise UnicodeError
        if not found.startswith("utf"):
            words = (word for word in sample.decode(found, "replace").split() if not word.isascii())
            note = "%s: read as %s. If %r looks wrong, save the file as UTF-8."
            logger.warning(note, self.name, found, next(words, "")[:40])
        return found
