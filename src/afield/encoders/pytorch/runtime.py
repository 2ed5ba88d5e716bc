"""The PyTorch runtime: any transformers or timm encoder, on the CPU, CUDA or MPS."""

import logging
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import zip_longest

import numpy as np
import torch

from afield.encoders.checkpoint import Checkpoint
from afield.encoders.pixels import ImagePreprocessor
from afield.encoders.pytorch.network import Feed, TorchNetwork, padded
from afield.encoders.readout import Readout
from afield.encoders.runtime import Row, batches
from afield.encoders.threads import in_parallel
from afield.errors import AfieldError

log = logging.getLogger(__name__)

_VERSION = 2  # raise it with any change to the numbers that a network gives


class TorchRuntime:
    """Runs batches of like length. It cannot resume a row, so one pass fills in every tap."""

    def __init__(self, checkpoint: Checkpoint, device: str, *, exact: bool) -> None:
        self._device = torch.device(device)
        self.is_quantized = self._device.type == "cuda" and not exact
        with clear_memory_error():
            self._network = TorchNetwork(checkpoint).to(self._device)
        self._running = threading.Lock()  # the network's forward hooks are shared
        self._images = ImagePreprocessor(checkpoint) if checkpoint.takes_images else None
        self._batch_tokens = 2048 if self._device.type == "cpu" else 16384
        precision = "float16" if self.is_quantized else "float32"
        self.name = f"torch {_VERSION} {self._device.type} {precision} {checkpoint.legacy}"
        self.layers = self._network.layers
        self.batch_rows = self._batch_tokens // 4

    def advance(self, rows: Sequence[Row], taps: Readout, depth: int) -> None:
        """Fill in all the taps. Later images are decoded while earlier ones are encoded."""
        groups = batches(rows, self._batch_tokens)
        with ThreadPoolExecutor(1) as ahead:
            coming = ahead.submit(self._feed, groups[0])
            for batch, following in zip_longest(groups, groups[1:]):
                feed = coming.result()
                if following:
                    coming = ahead.submit(self._feed, following)
                if feed:
                    with self._running, clear_memory_error():
                        self._run_or_halve([row for row in batch if not row.problems], feed, taps)

    def _feed(self, rows: list[Row]) -> Feed:
        """Broken images are left out, so it may be empty."""
        if self._images is None:
            return padded(rows)
        decoded = in_parallel(partial(Row.pixels, read=self._images), rows)
        if not (whole := [pixels for pixels in decoded if pixels is not None]):
            return {}
        return {"pixel_values": torch.from_numpy(np.stack(whole)).permute(0, 3, 1, 2)}

    def _run_or_halve(self, rows: list[Row], feed: Feed, taps: Readout) -> None:
        """A batch that the device has no memory for is halved, and later ones are smaller."""
        try:
            self._run(rows, feed, taps)
            return
        except (RuntimeError, ValueError, TypeError, AttributeError) as error:
            if not _is_out_of_memory(error):
                raise AfieldError(
                    f"This encoder fails on these inputs ({error}). Name another with `encoder=`."
                ) from error
            if len(rows) == 1:
                raise
        middle = len(rows) // 2
        self._batch_tokens = min(self._batch_tokens, middle * rows[0].length)
        for half in (slice(middle), slice(middle, None)):
            self._run_or_halve(rows[half], {name: part[half] for name, part in feed.items()}, taps)

    def _run(self, rows: list[Row], feed: Feed, taps: Readout) -> None:
        feed = {name: tensor.to(self._device) for name, tensor in feed.items()}
        marker = torch.tensor([row.marker for row in rows], device=self._device)
        with torch.inference_mode():
            with (
                torch.autocast(self._device.type, torch.float16)
                if self.is_quantized
                else nullcontext()
            ):
                features = self._network(feed, taps, marker)
            if self.is_quantized and not all(matrix.isfinite().all() for matrix in features):
                features = self._network(feed, taps, marker)  # some encoders overflow float16
        for tap, matrix in zip(taps, features, strict=True):
            for row, vector in zip(rows, matrix.cpu().numpy().copy(), strict=True):
                row.features[tap] = vector


def usable_device(device: str) -> str:
    """For `auto`: CUDA, else Apple's MPS, else the CPU. A device that does not work is refused."""
    if device != "auto":
        if cause := _failure_on(device):
            raise AfieldError(
                f"The device {device!r} is not available here ({cause}). "
                "Use auto, cpu, cuda, cuda:N or mps."
            )
        return device
    for name, backend in (("cuda", torch.cuda), ("mps", torch.backends.mps)):
        if backend.is_available():
            if not (cause := _failure_on(name)):
                return name
            log.warning("Running on the CPU, as PyTorch cannot use this GPU (%s).", cause)
    return "cpu"


@contextmanager
def clear_memory_error() -> Iterator[None]:
    """Give the remedy when a GPU's memory runs out."""
    try:
        yield
    except RuntimeError as error:
        if not _is_out_of_memory(error):
            raise
        raise AfieldError(
            "The GPU ran out of memory. Close other programs that use it, or use `device=cpu`."
        ) from error


def _is_out_of_memory(error: Exception) -> bool:
    return "out of memory" in str(error)  # MPS has no exception class for it


def _failure_on(device: str) -> str | None:
    """A GPU can be available although this build of PyTorch has no kernels for it."""
    try:
        ones = torch.ones(2, 2, device=device)
        (ones @ ones + 1).cpu()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        return str(error).partition("\n")[0][:100] or type(error).__name__
    return None
