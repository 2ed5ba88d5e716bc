"""Self-supervised contrastive regularisation."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from afield.methods.objective import Objective
from afield.training.model import TrainableModel
from afield.training.parts import beta, mlp
from afield.training.sources import Batch

_FEATURE_WEIGHT = 0.3


@dataclass(frozen=True, kw_only=True)
class SelfReg(Objective):
    """Draws each row's features and scores toward those of its class (Kim et al. 2021).

    DomainBed leaves the projection out of the optimiser; we train it.
    """

    def build(self, model: TrainableModel) -> None:
        """Add the projection."""
        model.project = mlp(*[model.width] * 4, normalise=True)

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """The risk, and the distance to one classmate and to a blend of two."""
        features = model.embed(batch.inputs)
        scores, projected = model.head(features), model.project(features)
        first, second = classmates(batch.labels), classmates(batch.labels)
        share = float(beta(0.5))

        def distance(share_of_first: float) -> Tensor:
            near_scores, near_features = (
                rows[second].lerp(rows[first], share_of_first) for rows in (scores, projected)
            )
            return mse_loss(scores, near_scores) + _FEATURE_WEIGHT * mse_loss(
                features, near_features
            )

        risk = batch.risk(scores)
        return risk + risk.detach().clamp(max=1) * distance(share).lerp(distance(1), share)


def classmates(labels: Tensor) -> Tensor:
    """A shuffle of the rows within each class."""
    order = torch.randperm(len(labels), device=labels.device)
    return order[labels[order].argsort(stable=True)][labels.argsort(stable=True).argsort()]
