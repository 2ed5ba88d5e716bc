"""Style-agnostic networks."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from afield.heads.method import Needs
from afield.methods.objective import Objective
from afield.methods.settings import powers, setting
from afield.training.model import TrainableModel
from afield.training.optimiser import Optimiser
from afield.training.sources import Batch


@dataclass(frozen=True, kw_only=True)
class SagNet(Objective):
    """SagNet (Nam et al. 2021) in DomainBed's form: a row's style is its features' mean and spread.

    The original restyles the channels of feature maps inside the network.
    """

    needs: ClassVar[Needs] = Needs(adapter=True)

    penalty: float = setting(0.1, search=powers(10, -2, 1))

    def build(self, model: TrainableModel) -> None:
        """Add a head that classifies by style alone."""
        model.style_head = nn.Linear(model.width, model.classes)

    def update(self, model: TrainableModel, batch: Batch, optimiser: Optimiser) -> None:
        """Learn from content; let the style head learn from style; then leave it nothing."""
        features, count = model.embed(batch.inputs), len(batch.labels)
        shares = torch.rand(count, 1).to(features)
        restyled = restyle(features, features[torch.randperm(count)], shares)
        optimiser.minimise(batch.risk(model.head(restyled)))

        def by_style(features: Tensor) -> Tensor:
            scores: Tensor = model.style_head(
                restyle(features[torch.randperm(count)].detach(), features, 1.0)
            )
            return scores

        optimiser.minimise(batch.risk(by_style(features.detach())))
        confusion = -by_style(model.embed(batch.inputs)).log_softmax(dim=1).mean()
        optimiser.minimise(self.penalty * confusion, model.encoder, model.adapter)


def restyle(rows: Tensor, others: Tensor, share: Tensor | float) -> Tensor:
    """The rows' content, in a style that is this share of the way to the others'."""
    variance, mean = torch.var_mean(rows, dim=1, keepdim=True, correction=0)
    other_variance, other_mean = torch.var_mean(others, dim=1, keepdim=True, correction=0)
    content = (rows - mean) / (variance + 1e-5).sqrt()
    return content * (variance.lerp(other_variance, share) + 1e-5).sqrt() + mean.lerp(
        other_mean, share
    )
