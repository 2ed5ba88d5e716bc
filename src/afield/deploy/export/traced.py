"""An encoder that runs on PyTorch in an export, through PyTorch's own exporter."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from torch import Tensor

from afield.deploy.export.builder import GraphBuilder
from afield.encoders.compiled.graphs import OPSET
from afield.encoders.encoder import Encoder
from afield.encoders.pixels import ImagePreprocessor
from afield.encoders.pytorch.network import TorchNetwork
from afield.encoders.readout import Readout, Tap
from afield.errors import AfieldError


class _OneRow(torch.nn.Module):
    """A row's ids and types, or its pixels, in; the token states of some layers out."""

    def __init__(self, network: TorchNetwork, layers: list[int]) -> None:
        super().__init__()
        self.network, self._layers = network, layers

    def forward(self, row: Tensor, types: Tensor | None = None) -> list[Tensor]:
        if types is None:
            feed = {"pixel_values": row.permute(2, 0, 1)[None]}
        else:
            mask = torch.ones_like(row)[None]
            feed = {"input_ids": row[None], "token_type_ids": types[None], "attention_mask": mask}
        # A pass that stops early cannot be traced. The exporter drops the layers that go unread.
        states = self.network.states(feed, {*self._layers, self.network.layers})
        return [states[layer][0] for layer in self._layers]


def traced_layers(
    graph: GraphBuilder, encoder: Encoder, row: list[str], taps: Readout
) -> Callable[[Tap], str]:
    """Gives the token states that a tap pools. As in the library, one pass serves every tap."""
    layers = sorted({tap.layer for tap in taps})
    states = dict(zip(layers, graph.inline(_trace(encoder, layers), *row), strict=True))
    return lambda tap: states[tap.layer]


def _trace(encoder: Encoder, layers: list[int]) -> onnx.ModelProto:
    network = _OneRow(TorchNetwork(encoder.checkpoint), layers).eval()
    example: tuple[Tensor, ...]
    if encoder.spec.kind == "image":
        example, shapes = (torch.zeros(*ImagePreprocessor(encoder.checkpoint).size, 3),), None
    else:
        example = torch.zeros(7, dtype=torch.int64), torch.zeros(7, dtype=torch.int64)
        shapes = [{0: torch.export.Dim.DYNAMIC}] * 2
    try:
        with _quiet(), torch.no_grad():
            traced: Any = torch.onnx.export(
                network, example, dynamic_shapes=shapes, opset_version=OPSET, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise AfieldError(
            f"PyTorch cannot export the encoder {encoder.spec.name} ({cause:.200}). Fit with "
            "another `encoder=`, or use afield serve."
        ) from error
    model: onnx.ModelProto = traced.model_proto
    return model


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's remarks are for a network's author; the result is checked in any case."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
