"""The state of unfinished runs, kept in the cache folder under all that decides their result."""

import logging
import time
from contextlib import suppress
from typing import Any

import torch

from afield.encoders.cache import content_key
from afield.io.cache_folder import cache_folder
from afield.io.output.atomic import replacing
from afield.methods.objective import Objective
from afield.methods.registry import code_digest

log = logging.getLogger(__name__)

_SECONDS_KEPT = 14 * 24 * 3600


class Checkpoints:
    """They only save time, so one that cannot be read or written never stops a run."""

    def __init__(self, method: Objective, *identity: bytes | str) -> None:
        self._folder = cache_folder() / "checkpoints"
        self._seconds, self._last = method.checkpoint_seconds, time.monotonic()
        code = map(code_digest, type(method).__mro__[:-1])
        self._key = content_key(repr(method), *code, torch.__version__, *identity).hex()

    def load(self, run: str, device: torch.device) -> dict[str, Any] | None:
        """The state that this run last saved."""
        with suppress(Exception):  # a damaged file raises one of many errors
            path = self._folder / f"{self._key}-{run}"
            return dict(torch.load(path, map_location=device, weights_only=True))
        return None

    @property
    def due(self) -> bool:
        """Whether enough work has been done since the last one."""
        return time.monotonic() - self._last >= self._seconds

    def save(self, run: str, state: dict[str, Any]) -> None:
        """Replace this run's state."""
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(self._folder / f"{self._key}-{run}") as path:
                torch.save(state, path)
        except (OSError, RuntimeError) as error:
            log.warning("No checkpoint was written (%s), so this run cannot be resumed.", error)
        self._last = time.monotonic()

    def remove(self) -> None:
        """Remove these, and any that were given up long ago."""
        for path in self._folder.glob("[!.]*"):
            with suppress(OSError):
                old = time.time() - path.stat().st_mtime > _SECONDS_KEPT
                if old or path.name.startswith(self._key):
                    path.unlink()
