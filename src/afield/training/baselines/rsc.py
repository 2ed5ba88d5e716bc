"""Representation self-challenging."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from afield.methods.objective import Objective
from afield.methods.settings import between, setting
from afield.training.model import TrainableModel
from afield.training.sources import Batch


@dataclass(frozen=True, kw_only=True)
class RSC(Objective):
    """Hides the features that the head leans on most (Huang et al. 2020).

    As in DomainBed, it hides pooled features; the original also hides places in feature maps.
    """

    feature_share: float = setting(1 / 3, most=1, search=between(0, 0.5))
    row_share: float = setting(1 / 3, most=1, search=between(0, 0.5))

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """The risk without those features."""
        features = model.embed(batch.inputs)
        hidden = self.hidden(model.head, features, batch.labels)
        return batch.risk(model.head(features.masked_fill(hidden, 0)))

    @torch.no_grad()
    def hidden(self, head: nn.Linear, features: Tensor, labels: Tensor) -> Tensor:
        """Each row's most telling features, in the rows that miss them most."""
        # The gradient of the true class's score is that class's weights.
        telling = _largest(head.weight, self.feature_share)[labels]
        before, after = (
            head(rows).softmax(dim=1).gather(1, labels[:, None])[:, 0]
            for rows in (features, features.masked_fill(telling, 0))
        )
        return telling & _largest(before - after, self.row_share)[:, None]


def _largest(values: Tensor, share: float) -> Tensor:
    places = values.topk(round(share * values.shape[-1])).indices
    return torch.zeros_like(values, dtype=torch.bool).scatter(-1, places, True)
