"""A transformers or timm encoder in PyTorch, read at any of its layers."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor

from afield.encoders.checkpoint import Checkpoint
from afield.encoders.readout import Readout
from afield.encoders.runtime import Row
from afield.errors import AfieldError

Feed = dict[str, Tensor]
"""`pixel_values`; or `input_ids`, `token_type_ids` and `attention_mask`, padded on the right."""


class _DeepEnoughError(Exception):
    """Ends a forward pass at the deepest layer that is read."""


class TorchNetwork(torch.nn.Module):
    """`blocks` is its stack of like layers; a network without one is read at its output alone."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.model: Any = _load(checkpoint).eval()
        if checkpoint.tuned:
            weights = {name: torch.tensor(a) for name, a in checkpoint.tuned.weights.items()}
            if unknown := self.model.load_state_dict(weights, strict=False).unexpected_keys:
                raise AfieldError(
                    f"The encoder has no place for the tuned weight {unknown[0]}. Use the version "
                    "of transformers or timm that the model was fitted with."
                )
        self._is_timm, self._takes_images = checkpoint.is_timm, checkpoint.takes_images
        resizable = "interpolate_pos_encoding" in signature(self.model.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resizable else {}
        self.blocks = _find_blocks(self.model)
        self.layers = len(self.blocks) or 1

    def forward(self, feed: Feed, taps: Readout, mask_at: Tensor | None = None) -> list[Tensor]:
        """The features at each tap."""
        states, mask = self.states(feed, {tap.layer for tap in taps}), feed.get("attention_mask")
        return [_pool(states[tap.layer].float(), tap.pooling, mask, mask_at) for tap in taps]

    def states(self, feed: Feed, layers: set[int]) -> dict[int, Tensor]:
        """The token states of these layers: batch x tokens x width."""
        states: dict[int, Tensor] = {}

        def keep(layer: int, _module: Any, _inputs: Any, output: Any) -> None:
            states[layer] = output[0] if isinstance(output, tuple | list) else output
            if layer == max(layers):
                raise _DeepEnoughError

        with ExitStack() as stack, suppress(_DeepEnoughError):
            for layer in layers - {self.layers}:
                hook = self.blocks[layer - 1].register_forward_hook(partial(keep, layer))
                stack.callback(hook.remove)
            states[self.layers] = self._final_states(feed)
        return states

    def _final_states(self, feed: Feed) -> Any:
        """A network without a class token gets its pooled output as one."""
        if self._is_timm:
            states = self.model.forward_features(feed["pixel_values"])
            if getattr(self.model, "cls_token", None) is None:
                states = self.model.forward_head(states, pre_logits=True)[:, None]
            return states
        if getattr(self.model.config, "type_vocab_size", 0) < 2:
            feed = {name: tensor for name, tensor in feed.items() if name != "token_type_ids"}
        output = self.model(**feed, **self._options)
        states = output.last_hidden_state
        if self._takes_images and (states.ndim == 4 or not self.blocks):
            states = output.pooler_output.flatten(1)[:, None]
        return states


def padded(rows: Sequence[Row]) -> Feed:
    """Padding goes on the right, whatever the tokenizer prefers, so that no position moves."""
    ids, types, mask = np.zeros((3, len(rows), max(row.length for row in rows)), dtype=np.int64)
    for place, row in enumerate(rows):
        ids[place, : row.length] = row.content.ids
        types[place, : row.length] = row.content.types
        mask[place, : row.length] = 1
    named = {"input_ids": ids, "token_type_ids": types, "attention_mask": mask}
    return {name: torch.from_numpy(array) for name, array in named.items()}


def _pool(states: Tensor, pooling: str, mask: Tensor | None, mask_at: Tensor | None) -> Tensor:
    if pooling == "first":
        return states[:, 0]
    mask = torch.ones_like(states[..., 0]) if mask is None else mask
    if pooling == "mean":
        return states.masked_fill(mask[..., None] == 0, 0).sum(1) / mask.sum(1, keepdim=True)
    places = mask_at if pooling == "mask" and mask_at is not None else mask.sum(1).long() - 1
    return states.gather(1, places[:, None, None].expand(-1, 1, states.shape[2]))[:, 0]


def _find_blocks(model: Any) -> list[torch.nn.Module]:
    if getattr(model, "cls_token", None) is not None:
        return list(getattr(model, "blocks", []))
    count = getattr(getattr(model, "config", None), "num_hidden_layers", None)
    stacks = (part for part in model.modules() if isinstance(part, torch.nn.ModuleList))
    return next((list(stack) for stack in stacks if len(stack) == count), [])


def _load(checkpoint: Checkpoint) -> Any:
    try:
        if checkpoint.is_timm:
            import timm

            model: Any = timm.create_model(f"local-dir:{checkpoint.folder}", pretrained=True)
            if checkpoint.image_size and hasattr(model, "set_input_size"):
                model.set_input_size(img_size=(checkpoint.image_size,) * 2)
            return model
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

    with quiet_loading():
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
def quiet_loading() -> Iterator[None]:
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
