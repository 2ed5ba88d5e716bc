"""Methods that ask two views of an input to agree."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from afield.heads.method import Needs
from afield.methods.objective import Objective
from afield.methods.settings import positive, setting
from afield.training.model import TrainableModel
from afield.training.parts import mlp, reversed_gradient, unit
from afield.training.sources import Batch

PROJECTED_WIDTH = 128


@dataclass(frozen=True, kw_only=True)
class EAGLE(Objective):
    """Contrastive and domain-adversarial training (Bhattacharjee et al. 2024).

    Its second view of a text drops words, where the original swaps in synonyms.
    """

    needs: ClassVar[Needs] = Needs(views=True, adapter=True)

    penalty: float = setting(0.5)
    temperature: float = positive(0.5)
    reversal: float = setting(0.02)

    def build(self, model: TrainableModel) -> None:
        """Add a projection and a linear critic."""
        model.project = mlp(model.width, model.width, 300)
        model.critic = nn.Linear(model.width, model.domains)

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """The risk on both views, their contrast, and the critic's loss."""
        features = embed_views(model, batch)
        guesses = model.critic(reversed_gradient(features[: len(batch.labels)], self.reversal))
        return (
            cross_entropy(model.head(features), batch.labels.repeat(2))
            + self.penalty * view_contrast(unit(model.project(features)), self.temperature)
            + cross_entropy(guesses, batch.domains)
        )


@dataclass(frozen=True, kw_only=True)
class SwAV(Objective):
    """Swapped assignments between views (Caron et al. 2020), added to the risk.

    The original is for images and has no labels. It has 3,000 prototypes, which it holds still at
    first, and a queue for small batches; we have neither the pause nor the queue.
    """

    needs: ClassVar[Needs] = Needs(views=True, adapter=True)

    penalty: float = setting(1.0)
    prototypes: int = setting(30, least=2, most=100_000)
    temperature: float = positive(0.1)

    def build(self, model: TrainableModel) -> None:
        """Add a projection and the prototypes."""
        model.project = mlp(model.width, model.width, PROJECTED_WIDTH)
        model.prototypes = nn.Parameter(unit(torch.randn(self.prototypes, PROJECTED_WIDTH)))

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """Each view predicts the other's assignment."""
        features = embed_views(model, batch)
        likeness = unit(model.project(features)) @ unit(model.prototypes).T
        codes = torch.cat([assignments(view) for view in likeness.chunk(2)[::-1]])
        swapped = cross_entropy(likeness / self.temperature, codes)
        return batch.risk(model.head(features[: len(batch.labels)])) + self.penalty * swapped


def embed_views(model: TrainableModel, batch: Batch) -> Tensor:
    """The rows' features, then those of their second views."""
    return model.embed(torch.cat([batch.inputs, batch.second_view]))


def view_contrast(views: Tensor, temperature: float, groups: Tensor | None = None) -> Tensor:
    """Each view must pick its twin from all others, or from those of its group."""
    places = torch.arange(len(views), device=views.device)
    barred = places[:, None] == places
    if groups is not None:
        barred |= groups[:, None] != groups
    likeness = (views @ views.T / temperature).masked_fill(barred, -torch.inf)
    return cross_entropy(likeness, places.roll(len(views) // 2))


@torch.no_grad()
def assignments(likeness: Tensor, is_quantized: int = 3) -> Tensor:
    """Each row's shares of the prototypes, with all prototypes used alike (Sinkhorn-Knopp)."""
    codes = (likeness / 0.05).exp()
    for _ in range(is_quantized):
        codes = codes / codes.sum(dim=0)
        codes = codes / codes.sum(dim=1, keepdim=True)
    return codes
