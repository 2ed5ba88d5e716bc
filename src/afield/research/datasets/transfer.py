"""Fetch files over HTTP, going on from where an earlier try stopped."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from afield.errors import AfieldError
from afield.progress import progress_bar

logger = logging.getLogger(__name__)

_MEGABYTE = 10**6
_PATIENCE_SECONDS = 30
_WEB_PAGE = re.compile(rb"\s*<(!doctype html|html)", re.IGNORECASE)


class TransferError(AfieldError):
    """The network or the server failed. What has come so far is sound."""


def fetch(address: str, file: Path, most_bytes: int) -> None:
    """Save what is at an address, unless it is here already. A failed write is an OSError."""
    part, version = (file.with_name(file.name + end) for end in (".part", ".version"))
    while not file.exists():
        before = _resumable_bytes(part, version)
        try:
            _fetch_rest(address, part, version, most_bytes)
            part.replace(file)
        except TransferError:
            if _resumable_bytes(part, version) <= before:  # Another try would get no further.
                raise
    version.unlink(missing_ok=True)


def hub_files(repository: str, patterns: Sequence[str]) -> dict[str, str]:
    """Return the names and addresses of a Hugging Face dataset's files."""
    from huggingface_hub import HfApi, hf_hub_url

    hub = HfApi(token=False)
    with _network(hub.endpoint):
        listed = hub.dataset_info(repository, timeout=_PATIENCE_SECONDS).siblings or []
    return {
        Path(file.rfilename).name: hf_hub_url(repository, file.rfilename, repo_type="dataset")
        for file in listed
        if any(fnmatchcase(file.rfilename, pattern) for pattern in patterns)
    }


def _resumable_bytes(part: Path, version: Path) -> int:
    """With no word from the server on which version a part is of, it cannot be continued."""
    return part.stat().st_size if part.exists() and version.read_text() else 0


def _fetch_rest(address: str, part: Path, version: Path, most_bytes: int) -> None:
    from urllib.request import Request, urlopen

    name = part.stem
    headers = {"User-Agent": "afield"}  # Some hosts turn away Python's own.
    # The last byte is asked for again, because a range that starts at the end is an error.
    if start := max(_resumable_bytes(part, version) - 1, 0):
        headers |= {"Range": f"bytes={start}-", "If-Range": version.read_text()}
    with _network(address):
        response = urlopen(Request(address, headers=headers), timeout=_PATIENCE_SECONDS)
    with response:
        block = _read(response, address)
        if response.status != HTTPStatus.PARTIAL_CONTENT:
            if _WEB_PAGE.match(block):
                raise TransferError(
                    f"{urlsplit(address).netloc} sent a web page instead of {name}; it may want a "
                    "browser, or have a download quota"
                )
            start = 0
            part.unlink(missing_ok=True)
            version.write_text(response.headers["ETag"] or response.headers["Last-Modified"] or "")
        left = None if response.length is None else len(block) + response.length
        # A warning, so that a Python user too sees why gigabytes are moving.
        amount = "size unknown" if left is None else f"{left / _MEGABYTE:,.1f} MB"
        logger.warning("Downloading %s (%s%s).", address, amount, " more" * bool(start))
        with (
            part.open("ab") as saved,
            progress_bar(name, left and math.ceil(left / _MEGABYTE), "megabyte") as bar,
        ):
            size = saved.truncate(start)
            while block:
                size += saved.write(block)
                if size + (response.length or 0) > most_bytes:
                    raise AfieldError(f"{name} is larger than {most_bytes / 1e9:g} GB")
                bar.update()
                block = _read(response, address)
        if response.length:
            raise TransferError(
                f"{name} was cut off at {size:,} of {size + response.length:,} bytes"
            )


def _read(response: Any, address: str) -> bytes:
    with _network(address):
        return bytes(response.read(_MEGABYTE))


@contextmanager
def _network(address: str) -> Iterator[None]:
    """Tell the network's errors from the disk's, which are OSErrors too."""
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        raise TransferError("HF_HUB_OFFLINE is set, which forbids downloads")
    try:
        yield
    except Exception as error:  # Sockets, urllib and the hub's client each have their own.
        cause = str(getattr(error, "reason", None) or error).partition("\n")[0]
        raise TransferError(f"no file came from {urlsplit(address).netloc} ({cause})") from None
