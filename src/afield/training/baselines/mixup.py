"""Mixup between domains."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from afield.methods.objective import Objective
from afield.methods.settings import positive, powers
from afield.training.model import TrainableModel
from afield.training.parts import beta
from afield.training.sources import Batch


@dataclass(frozen=True, kw_only=True)
class Mixup(Objective):
    """Trains on blends of two domains' rows (Yan et al. 2020).

    It blends pixels when an image encoder is tuned, and otherwise features. A lone domain is
    blended with itself.
    """

    alpha: float = positive(0.2, search=powers(10, -1, 1))

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """Each domain meets the next in a random cycle."""
        cycle = torch.randperm(batch.sources)
        following = cycle.roll(-1)[cycle.argsort()]
        partners = batch.by_domain(torch.arange(len(batch.labels)))[following].roll(1, 1).flatten()
        shares = beta(self.alpha, batch.sources).to(batch.labels.device)[batch.domains]
        scores = model.head(model.embed_mixed(batch.inputs, partners, shares))
        own, other = (
            cross_entropy(scores, labels, reduction="none")
            for labels in (batch.labels, batch.labels[partners])
        )
        return other.lerp(own, shares).mean()
