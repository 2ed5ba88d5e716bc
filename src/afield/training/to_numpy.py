"""PyTorch layers to NumPy ones, so that a saved model holds numbers and no code."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from afield.encoders.readout import Floats
from afield.errors import AfieldError
from afield.heads.network import Layer, run_layers
from afield.training.parts import Unit

_ACTIVATIONS = {nn.ReLU: "relu", nn.Tanh: "tanh", nn.GELU: "gelu", Unit: "unit"}
_HELD = (
    "Build the adapter and the head from Sequential, Linear, ReLU, Tanh, GELU, BatchNorm1d, "
    "LayerNorm and Dropout."
)
_MOST_ERROR = 0.02  # as a share of the largest output
Affine = tuple[Tensor, Tensor]
"""A weight and a bias. A weight with one dimension scales each feature."""


def as_array(tensor: Tensor) -> Floats:
    """A copy in float32."""
    return np.array(tensor.numpy(force=True), dtype=np.float32, order="C")


@torch.no_grad()
def frozen_layers(
    parts: Iterable[nn.Module], width: int, scaling: tuple[Tensor, Tensor] | None
) -> tuple[Layer, ...]:
    """Linear maps in a row become one. `scaling` is a mean and a deviation that come first."""
    layers: list[Layer] = []
    waiting = None if scaling is None else _standardising(*scaling)
    for step in (step for part in parts for step in _steps(part)):
        if not isinstance(step, str):
            waiting = step if waiting is None else _composed(waiting, step)
            continue
        if waiting or not layers:
            layers.append(_layer(waiting or (torch.ones(width), torch.zeros(width))))
        layers[-1], waiting = replace(layers[-1], activations=(*layers[-1].activations, step)), None
    return (*layers, _layer(waiting)) if waiting else tuple(layers)


@torch.no_grad()
def check_freezable(parts: Sequence[nn.Module], width: int, device: torch.device) -> None:
    """Refuse parts that compute something else than their frozen layers would."""
    rows = torch.randn(8, width, generator=torch.Generator().manual_seed(0))
    frozen_layers(parts, width, None)  # It refuses a layer of another kind.
    trained = nn.Sequential(*parts)(rows.to(device)).cpu()  # A hook may refresh the weights.
    frozen = torch.tensor(run_layers(frozen_layers(parts, width, None), rows.numpy()))
    if not (frozen.isfinite().all() and trained.isfinite().all()):
        return  # which is reported as a run that diverged
    tolerance = _MOST_ERROR * float(trained.abs().max()) + 1e-4
    if frozen.shape != trained.shape or (frozen - trained).abs().max() > tolerance:
        raise AfieldError(
            f"A saved model cannot hold a layer with a forward or a hook of its own. {_HELD}"
        )


def _steps(part: nn.Module) -> Iterator[Affine | str]:
    if isinstance(part, nn.Sequential):
        for inner in part:
            yield from _steps(inner)
    elif isinstance(part, nn.Linear):
        bias = torch.zeros(part.out_features) if part.bias is None else part.bias
        yield _double(part.weight.T), _double(bias)
    elif isinstance(part, nn.BatchNorm1d | nn.LayerNorm):
        yield _normalising(part)
        if part.weight is not None:
            yield _double(part.weight), _double(0 * part.weight if part.bias is None else part.bias)
    elif type(part) in _ACTIVATIONS:
        yield _ACTIVATIONS[type(part)]
    elif not isinstance(part, nn.Dropout | nn.Identity):
        raise AfieldError(f"A saved model cannot hold a {type(part).__name__}. {_HELD}")


def _normalising(norm: nn.BatchNorm1d | nn.LayerNorm) -> Affine | str:
    if isinstance(norm, nn.LayerNorm):
        return "standardise"
    assert norm.running_mean is not None and norm.running_var is not None
    return _standardising(norm.running_mean, (norm.running_var + norm.eps).sqrt())


def _standardising(mean: Tensor, deviation: Tensor) -> Affine:
    return 1 / _double(deviation), -_double(mean) / _double(deviation)


def _double(tensor: Tensor) -> Tensor:
    return tensor.cpu().double()


def _composed(first: Affine, second: Affine) -> Affine:
    (weight, bias), (next_weight, next_bias) = first, second
    if next_weight.ndim == 1:
        return weight * next_weight, bias * next_weight + next_bias
    product = weight[:, None] * next_weight if weight.ndim == 1 else weight @ next_weight
    return product, bias @ next_weight + next_bias


def _layer(affine: Affine) -> Layer:
    weight, bias = affine
    return Layer(as_array(weight.diag() if weight.ndim == 1 else weight), as_array(bias))
