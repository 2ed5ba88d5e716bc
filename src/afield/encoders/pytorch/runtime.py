"""The PyTorch runtime: any transformers or timm encoder, on the CPU, CUDA or MPS."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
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


class TorchRuntime:
    """Runs batches of like length. It cannot resume a row, so one pass fills in every tap."""

    def __init__(self, checkpoint: Checkpoint, device: str, *, exact: bool) -> None:
        self._device = torch.device(device)
        self.is_quantized = self._device.type == "cuda" and not exact
        self._network = TorchNetwork(checkpoint).to(self._device)
        self._images = ImagePreprocessor(checkpoint) if checkpoint.takes_images else None
        self._batch_tokens = 2048 if self._device.type == "cpu" else 16384
        self.name = f"torch {self._device.type} {'float16' if self.is_quantized else 'float32'}"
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
                    self._run([row for row in batch if not row.problems], feed, taps)

    def _feed(self, rows: list[Row]) -> Feed:
        """Broken images are left out, so it may be empty."""
        if self._images is None:
            return padded(rows)
        decoded = in_parallel(partial(Row.pixels, read=self._images), rows)
        if not (whole := [pixels for pixels in decoded if pixels is not None]):
            return {}
        return {"pixel_values": torch.from_numpy(np.stack(whole)).permute(0, 3, 1, 2)}

    def _run(self, rows: list[Row], feed: Feed, taps: Readout) -> None:
        feed = {name: tensor.to(self._device) for name, tensor in feed.items()}
        mask_at = torch.tensor([row.mask_at for row in rows], device=self._device)
        with torch.inference_mode():
            with (
                torch.autocast(self._device.type, torch.float16)
                if self.is_quantized
                else nullcontext()
            ):
                features = self._network(feed, taps, mask_at)
            if self.is_quantized and not all(matrix.isfinite().all() for matrix in features):
                features = self._network(feed, taps, mask_at)  # some encoders overflow float16
        for tap, matrix in zip(taps, features, strict=True):
            for row, vector in zip(rows, matrix.cpu().numpy().copy(), strict=True):
                row.features[tap] = vector


def usable_device(device: str) -> str:
    """For `auto`: CUDA, else Apple's MPS, else the CPU. A device that is missing is refused."""
    if device == "auto":
        if torch.cuda.is_available():
            return "cuda"
        return "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise AfieldError(
            f"The device {device!r} is not available here. Use auto, cpu, cuda, cuda:N or mps."
        ) from error
    return device
