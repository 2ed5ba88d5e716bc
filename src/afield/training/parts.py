"""Parts that several methods share."""

from itertools import pairwise

import torch
from torch import Tensor, nn


def mlp(*widths: int, normalise: bool = False) -> nn.Sequential:
    """Linear layers between these widths, with ReLU between them, after any batch norm."""
    parts: list[nn.Module] = []
    for before, after in pairwise(widths):
        if parts:
            parts += [nn.BatchNorm1d(before), nn.ReLU()] if normalise else [nn.ReLU()]
        parts.append(nn.Linear(before, after))
    return nn.Sequential(*parts)


def unit(rows: Tensor) -> Tensor:
    """Each row at length 1."""
    return nn.functional.normalize(rows, dim=-1)


def reversed_gradient(rows: Tensor, strength: float) -> Tensor:
    """The same values, whose gradient is multiplied by `-strength`."""
    return rows.detach() - strength * (rows - rows.detach())


def beta(shape: float, count: int = 1) -> Tensor:
    """Draws from Beta(shape, shape)."""
    return torch.distributions.Beta(shape, shape).sample((count,))


class Unit(nn.Module):
    """`unit`, as a layer."""

    def forward(self, rows: Tensor) -> Tensor:
        """Each row at length 1."""
        return unit(rows)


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
