"""Layers that methods share, and their conversion to NumPy, so that no code is saved."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from afield.encoders.readout import Floats
from afield.errors import AfieldError
from afield.heads.network import Layer, run_layers


def mlp(*widths: int, normalise: bool = False, dropout: float = 0) -> nn.Sequential:
    """Linear layers of these widths, with ReLU between them, after any batch norm or dropout."""
    parts: list[nn.Module] = []
    for before, after in pairwise(widths):
        if parts:
            parts += [nn.Dropout(dropout)] if dropout else []
            parts += [nn.BatchNorm1d(before), nn.ReLU()] if normalise else [nn.ReLU()]
        parts.append(nn.Linear(before, after))
    return nn.Sequential(*parts)


def reverse_gradient(rows: Tensor, strength: float) -> Tensor:
    """The same values, whose gradient is multiplied by `-strength`."""
    return rows.detach() - strength * (rows - rows.detach())


def sample_beta(shape: float, count: int = 1) -> Tensor:
    """Draws from Beta(shape, shape)."""
    return torch.distributions.Beta(shape, shape).sample((count,))


class L2Normalize(nn.Module):
    """Scales each row to length 1."""

    def forward(self, rows: Tensor) -> Tensor:
        """Each row at length 1."""
        return nn.functional.normalize(rows)


class Queue(nn.Module):
    """The latest rows that it was given, without their gradients."""

    rows: Tensor
    count: Tensor

    def __init__(self, size: int, *shape: int) -> None:
        super().__init__()
        self.register_buffer("rows", torch.zeros(size, *shape))
        self.register_buffer("count", torch.tensor(0))

    def add(self, rows: Tensor) -> None:
        """Drop the oldest to make room."""
        self.rows = torch.cat([self.rows, rows.detach().to(self.rows)])[-len(self.rows) :]
        self.count = (self.count + len(rows)).clamp(max=len(self.rows))

    def forward(self) -> Tensor:
        """What it holds, oldest first."""
        return self.rows[len(self.rows) - int(self.count) :]


_ACTIVATIONS = {nn.ReLU: "relu", nn.Tanh: "tanh", nn.GELU: "gelu", L2Normalize: "unit"}
_SUPPORTED = (
    "Build the adapter and the head from Sequential, Linear, ReLU, Tanh, GELU, BatchNorm1d, "
    "LayerNorm and Dropout."
)
_MAX_ERROR = 0.02  # as a share of the largest output
Affine = tuple[Tensor, Tensor]
"""A weight and a bias. A weight with one dimension scales each feature."""


def as_array(tensor: Tensor) -> Floats:
    """A copy in float32."""
    return np.array(tensor.numpy(force=True), dtype=np.float32, order="C")


@torch.no_grad()
def to_numpy_layers(
    parts: Iterable[nn.Module], width: int, scaling: tuple[Tensor, Tensor] | None
) -> tuple[Layer, ...]:
    """Linear maps in a row become one. `scaling` is a mean and a deviation that come first."""
    layers: list[Layer] = []
    pending = None if scaling is None else _standardising(*scaling)
    for step in (step for part in parts for step in _steps(part)):
        if not isinstance(step, str):
            pending = step if pending is None else _composed(pending, step)
            continue
        if pending or not layers:
            layers.append(_layer(pending or (torch.ones(width), torch.zeros(width))))
        layers[-1], pending = replace(layers[-1], activations=(*layers[-1].activations, step)), None
    return (*layers, _layer(pending)) if pending else tuple(layers)


@torch.no_grad()
def check_convertible(parts: Sequence[nn.Module], width: int, device: torch.device) -> None:
    """Refuse parts that compute something else than their NumPy layers would."""
    rows = torch.randn(8, width, generator=torch.Generator().manual_seed(0))
    to_numpy_layers(parts, width, None)  # It refuses a layer of another kind.
    trained = nn.Sequential(*parts)(rows.to(device)).cpu()  # A hook may refresh the weights.
    converted = torch.tensor(run_layers(to_numpy_layers(parts, width, None), rows.numpy()))
    if not (converted.isfinite().all() and trained.isfinite().all()):
        return  # which is reported as a run that diverged
    tolerance = _MAX_ERROR * float(trained.abs().max()) + 1e-4
    if converted.shape != trained.shape or (converted - trained).abs().max() > tolerance:
        raise AfieldError(
            f"A saved model cannot hold a layer with a forward or a hook of its own. {_SUPPORTED}"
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
        raise AfieldError(f"A saved model cannot hold a {type(part).__name__}. {_SUPPORTED}")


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
