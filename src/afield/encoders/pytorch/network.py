"""A transformers or timm encoder in PyTorch, read at any of its layers."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor

from afield.encoders.checkpoint import Checkpoint
from afield.encoders.pixels import ImagePreprocessor
from afield.encoders.readout import Readout
from afield.encoders.runtime import Row
from afield.errors import AfieldError

Feed = dict[str, Tensor]
"""`pixel_values`; or `input_ids`, `token_type_ids` and `attention_mask`, padded on the right."""


_CLASS_TOKENS = ("cls_token", "class_token", "class_embedding")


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
        names = [name for name, _ in self.model.named_parameters()]
        has_class_token = any(kind in name for name in names for kind in _CLASS_TOKENS)
        self._adds_class_token = self._takes_images and not (has_class_token or checkpoint.legacy)
        self._options: dict[str, Any] = {}
        if "interpolate_pos_encoding" in signature(self.model.forward).parameters:
            size = np.array(ImagePreprocessor(checkpoint).size)
            self._options["interpolate_pos_encoding"] = any(
                size != getattr(self.model.config, "image_size", 0)
            )
        self._type = checkpoint.config.get("model_type")
        self._is_causal = bool(checkpoint.config.get("is_causal"))
        self.blocks = _find_blocks(self.model)
        self.layers = len(self.blocks) or 1

    def forward(self, feed: Feed, taps: Readout, marker: Tensor | None = None) -> list[Tensor]:
        """The features at each tap."""
        states, mask = self.states(feed, {tap.layer for tap in taps}), feed.get("attention_mask")
        return [_pool(states[tap.layer].float(), tap.pooling, mask, marker) for tap in taps]

    def states(self, feed: Feed, layers: set[int]) -> dict[int, Tensor]:
        """The token states of these layers: batch x tokens x width. One thread at a time."""
        states: dict[int, Tensor] = {}

        def keep(layer: int, _module: Any, _inputs: Any, output: Any) -> None:
            tokens = output[0] if isinstance(output, tuple | list) else output
            if self._takes_images:
                states[layer] = self._with_class_token(tokens)
            else:  # XLNet's layers put the batch second, and Longformer adds padding of its own
                tokens = tokens.transpose(0, 1) if self._type == "xlnet" else tokens
                states[layer] = tokens[:, : feed["input_ids"].shape[1]]
            if layer == max(layers):
                raise _DeepEnoughError

        with ExitStack() as stack, suppress(_DeepEnoughError):
            for layer in layers - {self.layers}:
                hook = self.blocks[layer - 1].register_forward_hook(partial(keep, layer))
                stack.callback(hook.remove)
            run = self._image_states if self._takes_images else self._text_states
            states[self.layers] = run(feed)
        return states

    def _text_states(self, feed: Feed) -> Any:
        unused = (
            {"token_type_ids"} if getattr(self.model.config, "type_vocab_size", 0) < 2 else set()
        )
        if self._is_causal:  # transformers would let a padding mask replace the causal one
            unused.add("attention_mask")
        return self.model(**{k: v for k, v in feed.items() if k not in unused}).last_hidden_state

    def _image_states(self, feed: Feed) -> Any:
        pixels = feed["pixel_values"]
        if self._is_timm:
            states = self.model.forward_features(pixels)
            if getattr(self.model, "cls_token", None) is None:
                states = self.model.forward_head(states, pre_logits=True)[:, None]
            return states
        options = dict(self._options)
        if self._type == "vit_mae":  # its noise would shuffle the patches
            patches = math.prod(side // self.model.config.patch_size for side in pixels.shape[2:])
            options["noise"] = torch.arange(patches, device=pixels.device).expand(len(pixels), -1)
        output = self.model(pixels, **options)
        states, pooled = output.last_hidden_state, getattr(output, "pooler_output", None)
        if pooled is not None and (states.ndim == 4 or not self.blocks):
            return pooled.flatten(1)[:, None]
        return self._with_class_token(states, pooled)

    def _with_class_token(self, states: Tensor, pooled: Tensor | None = None) -> Tensor:
        """A network without a class token gets its pooled output as one, or its patches' mean."""
        states = states.flatten(2).transpose(1, 2) if states.ndim == 4 else states
        if not self._adds_class_token:
            return states
        summary = states.mean(1) if pooled is None else pooled
        return torch.cat([summary[:, None], states], dim=1)


def padded(rows: Sequence[Row]) -> Feed:
    """Padding goes on the right, whatever the tokenizer prefers, so that no position moves."""
    ids, types, mask = np.zeros((3, len(rows), max(row.length for row in rows)), dtype=np.int64)
    for place, row in enumerate(rows):
        ids[place, : row.length] = row.content.ids
        types[place, : row.length] = row.content.types
        mask[place, : row.length] = 1
    named = {"input_ids": ids, "token_type_ids": types, "attention_mask": mask}
    return {name: torch.from_numpy(array) for name, array in named.items()}


def _pool(states: Tensor, pooling: str, mask: Tensor | None, marker: Tensor | None) -> Tensor:
    if pooling == "first":
        return states[:, 0]
    mask = torch.ones_like(states[..., 0]) if mask is None else mask
    if pooling == "title" and marker is not None:
        mask = mask * ((mask.cumsum(1) <= marker[:, None]) | (marker[:, None] == 0))
    if pooling in ("mean", "title"):
        return states.masked_fill(mask[..., None] == 0, 0).sum(1) / mask.sum(1, keepdim=True)
    places = marker if pooling == "mask" and marker is not None else mask.sum(1).long() - 1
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
            "Name another with `encoder=`; one that ships its own code is never run."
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
    model.config.mask_ratio = 0.0  # ViT-MAE would hide most patches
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
