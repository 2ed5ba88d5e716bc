"""The PyTorch runtime: any transformers or timm encoder, on the CPU, CUDA or MPS."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from afield.encoders.checkpoint import Checkpoint
from afield.encoders.pixels import ImageReader
from afield.encoders.readout import Readout, depth_of
from afield.encoders.runtime import Row, batches, thread_count
from afield.errors import AfieldError


class _DeepEnoughError(Exception):
    """Ends a forward pass at the deepest layer that is read."""


class TorchRuntime:
    """Runs batches of like length. It cannot resume a row, so one pass fills in every tap."""

    def __init__(self, checkpoint: Checkpoint, device: str, *, exact: bool) -> None:
        self._device = torch.device(device)
        self.rounds = self._device.type == "cuda" and not exact
        self._model = _load(checkpoint).eval().to(self._device)
        self._images = ImageReader(checkpoint) if checkpoint.takes_images else None
        self._is_timm = checkpoint.is_timm
        self._blocks = _find_blocks(self._model)
        self._batch_tokens = 2048 if self._device.type == "cpu" else 16384
        self.name = f"torch {self._device.type} {'float16' if self.rounds else 'float32'}"
        self.layers = len(self._blocks) or 1
        self.rows_at_once = self._batch_tokens // 4

    def advance(self, rows: Sequence[Row], taps: Readout, depth: int) -> None:
        """Fill in all the taps. Later images are decoded while earlier ones are encoded."""
        with ThreadPoolExecutor(thread_count()) as pool:
            prepared = _one_ahead(pool, self._prepare, batches(rows, self._batch_tokens))
            for batch, feed in prepared:
                if batch:
                    self._run(batch, feed, taps)

    def _prepare(self, pool: ThreadPoolExecutor, rows: list[Row]) -> Any:
        if self._images is None:
            return lambda: (rows, _padded(rows))
        decoding = [pool.submit(row.pixels, self._images) for row in rows]

        def collect() -> tuple[list[Row], dict[str, torch.Tensor]]:
            pixels = [image for job in decoding if (image := job.result()) is not None]
            whole = [row for row in rows if row.problem is None]
            stacked = torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2) if whole else None
            return whole, {} if stacked is None else {"pixel_values": stacked}

        return collect

    def _run(self, rows: list[Row], feed: dict[str, torch.Tensor], taps: Readout) -> None:
        feed = {name: tensor.to(self._device) for name, tensor in feed.items()}
        states = self._states(feed, taps, self.rounds)
        if self.rounds and not all(state.isfinite().all() for state in states.values()):
            states = self._states(feed, taps, half=False)  # some encoders overflow float16
        for tap in taps:
            pooled = _pool(states[tap.layer].float(), tap.pooling, rows, feed.get("attention_mask"))
            for row, vector in zip(rows, pooled.cpu().numpy(), strict=True):
                row.features[tap] = vector

    def _states(
        self, feed: dict[str, torch.Tensor], taps: Readout, half: bool
    ) -> dict[int, torch.Tensor]:
        """Token states of each layer that is read: batch x tokens x width."""
        states: dict[int, torch.Tensor] = {}

        def keep(layer: int, _module: Any, _inputs: Any, output: Any) -> None:
            states[layer] = output[0] if isinstance(output, tuple | list) else output
            if layer == depth_of(taps):
                raise _DeepEnoughError

        with ExitStack() as stack:
            for layer in {tap.layer for tap in taps} - {self.layers}:
                block = self._blocks[layer - 1]
                stack.enter_context(block.register_forward_hook(partial(keep, layer)))
            if half:
                stack.enter_context(torch.autocast(self._device.type, torch.float16))
            with torch.inference_mode(), suppress(_DeepEnoughError):
                states[self.layers] = self._forward(feed)
        return states

    def _forward(self, feed: dict[str, torch.Tensor]) -> Any:
        """The final states. A network without a class token gets its pooled output as one."""
        if self._is_timm:
            states = self._model.forward_features(feed["pixel_values"])
            if getattr(self._model, "cls_token", None) is None:
                states = self._model.forward_head(states, pre_logits=True)[:, None]
            return states
        if getattr(self._model.config, "type_vocab_size", 0) < 2:
            feed = {name: tensor for name, tensor in feed.items() if name != "token_type_ids"}
        output = self._model(**feed)
        states = output.last_hidden_state
        if self._images and (states.ndim == 4 or not self._blocks):
            states = output.pooler_output.flatten(1)[:, None]
        return states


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


def _one_ahead(pool: ThreadPoolExecutor, prepare: Any, groups: list[list[Row]]) -> Iterator[Any]:
    waiting = None
    for group in groups:
        ready, waiting = waiting, prepare(pool, group)
        if ready:
            yield ready()
    if waiting:
        yield waiting()


def _padded(rows: list[Row]) -> dict[str, torch.Tensor]:
    """Padding goes on the right, whatever the tokenizer prefers, so that no position moves."""
    ids, types, mask = np.zeros((3, len(rows), rows[0].length), dtype=np.int64)
    for place, row in enumerate(rows):
        ids[place, : row.length] = row.content.ids
        types[place, : row.length] = row.content.types
        mask[place, : row.length] = 1
    named = {"input_ids": ids, "token_type_ids": types, "attention_mask": mask}
    return {name: torch.from_numpy(array) for name, array in named.items()}


def _pool(
    states: torch.Tensor, pooling: str, rows: list[Row], mask: torch.Tensor | None
) -> torch.Tensor:
    mask = torch.ones(states.shape[:2], device=states.device) if mask is None else mask
    if pooling == "mean":
        return states.masked_fill(mask[..., None] == 0, 0).sum(1) / mask.sum(1, keepdim=True)
    places: dict[str, Any] = {
        "first": [0] * len(rows),
        "last": mask.sum(1).long() - 1,
        "mask": [row.mask_at for row in rows],
    }
    return states[torch.arange(len(rows)), places[pooling]]


def _find_blocks(model: Any) -> list[torch.nn.Module]:
    """The stack of like layers, if the network is one. Others are read at their output alone."""
    if getattr(model, "cls_token", None) is not None:
        return list(getattr(model, "blocks", []))
    count = getattr(getattr(model, "config", None), "num_hidden_layers", None)
    stacks = (part for part in model.modules() if isinstance(part, torch.nn.ModuleList))
    return next((list(stack) for stack in stacks if len(stack) == count), [])


def _load(checkpoint: Checkpoint) -> Any:
    try:
        if checkpoint.is_timm:
            import timm

            return timm.create_model(f"local-dir:{checkpoint.folder}", pretrained=True)
        return _load_transformers(checkpoint)
    except AfieldError:
        raise
    except Exception as error:  # the loaders' errors share no base class
        raise AfieldError(
            f"The encoder {checkpoint.name} does not load: {str(error).splitlines()[0]} "
            "Choose another --encoder; one that ships its own code is never run."
        ) from error


def _load_transformers(checkpoint: Checkpoint) -> Any:
    import transformers

    with _quiet_loading():
        model, report = transformers.AutoModel.from_pretrained(
            checkpoint.folder,
            dtype=torch.float32,
            trust_remote_code=False,
            output_loading_info=True,
        )
    # A weight that the file lacks would be left random. These two kinds are never used.
    unused = ("pooler.", "mask_token") + (("decoder.",) if model.config.is_encoder_decoder else ())
    missing = [key for key in report["missing_keys"] if not any(part in key for part in unused)]
    if missing:
        raise AfieldError(f"The encoder {checkpoint.name} lacks weights, such as {min(missing)}.")
    if model.config.is_encoder_decoder:
        return model.get_encoder()
    if hasattr(model, "vision_model"):
        return model.vision_model
    model.config.use_cache = False
    return model


@contextmanager
def _quiet_loading() -> Iterator[None]:
    """Hide the report on task heads that an encoder has no use for."""
    from transformers.utils import logging

    tools: Any = logging
    level, bars = tools.get_verbosity(), tools.is_progress_bar_enabled()
    tools.set_verbosity_error()
    tools.disable_progress_bar()
    try:
        yield
    finally:
        tools.set_verbosity(level)
        if bars:
            tools.enable_progress_bar()
