"""Fetch files over HTTP."""

import json
import logging
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from afield.errors import AfieldError
from afield.progress import progress_bar

logger = logging.getLogger(__name__)

_MEGABYTE = 10**6
_PATIENCE_SECONDS = 30
_WEB_PAGE = re.compile(rb"\s*<(!doctype html|html)", re.IGNORECASE)


def fetch(address: str, file: Path, most_bytes: int) -> None:
    """Save what is at an address. A failed write is an OSError; all else is an AfieldError."""
    with _open(address) as response, file.open("wb") as saved:
        size = response.length
        too_large = AfieldError(f"{file.name} is larger than {most_bytes / 1e9:g} GB")
        if size is not None and size > most_bytes:
            raise too_large
        # A warning, so that a Python user too sees why gigabytes are moving.
        amount = "size unknown" if size is None else f"{size / _MEGABYTE:,.1f} MB"
        logger.warning("Downloading %s (%s).", address, amount)
        with progress_bar(file.name, size and math.ceil(size / _MEGABYTE), "megabyte") as bar:
            while block := _read(response, address):
                if saved.tell() == 0 and _WEB_PAGE.match(block):
                    raise AfieldError(
                        f"{urlsplit(address).netloc} sent a web page instead of {file.name}; it "
                        "may want a browser, or have a download quota"
                    )
                saved.write(block)
                if saved.tell() > most_bytes:
                    raise too_large
                bar.update()
        if size is not None and saved.tell() < size:
            raise AfieldError(f"{file.name} was cut off at {saved.tell():,} of {size:,} bytes")


def hub_files(repository: str, patterns: Iterable[str]) -> dict[str, str]:
    """Return the names and addresses of a Hugging Face dataset's files."""
    from huggingface_hub.constants import ENDPOINT

    paths = []
    for pattern in patterns:
        if "*" in pattern:
            folder = f"{ENDPOINT}/api/datasets/{repository}/tree/main/{pattern.rpartition('/')[0]}"
            paths += [path for path in _listed(folder) if fnmatchcase(path, pattern)]
        else:
            paths.append(pattern)
    root = f"{ENDPOINT}/datasets/{repository}/resolve/main/"
    return {Path(path).name: root + quote(path) for path in paths}


def _listed(address: str) -> list[str]:
    with _open(address) as response:
        reply = _read(response, address)
    try:
        return [str(entry["path"]) for entry in json.loads(reply)]
    except (LookupError, TypeError, ValueError):
        raise AfieldError(f"{urlsplit(address).netloc} sent no list of its files") from None


def _open(address: str) -> Any:
    from urllib.request import Request, urlopen

    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        raise AfieldError("HF_HUB_OFFLINE is set, which forbids downloads")
    with _network(address):
        # Some hosts turn away Python's own user agent.
        request = Request(address, headers={"User-Agent": "afield"})
        return urlopen(request, timeout=_PATIENCE_SECONDS)


def _read(response: Any, address: str) -> bytes:
    with _network(address):
        return bytes(response.read(_MEGABYTE))


@contextmanager
def _network(address: str) -> Iterator[None]:
    """Tell the network's errors from the disk's, which are OSErrors too."""
    from http.client import HTTPException

    try:
        yield
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "reason", None) or error
        raise AfieldError(f"no file came from {urlsplit(address).netloc} ({cause})") from None
