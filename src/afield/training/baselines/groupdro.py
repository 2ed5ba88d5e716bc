"""Group distributionally robust optimisation."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from afield.heads.method import Needs
from afield.methods.objective import Objective
from afield.methods.settings import powers, setting
from afield.training.model import TrainableModel
from afield.training.sources import Batch


@dataclass(frozen=True, kw_only=True)
class GroupDRO(Objective):
    """Weighs the domains toward the worst one (Sagawa et al. 2020).

    `eta` is DomainBed's step size for 5,000 steps. A shorter run takes larger ones, to get as far.
    """

    needs: ClassVar[Needs] = Needs(sources=2)

    eta: float = setting(0.01, search=powers(10, -3, -1))

    def build(self, model: TrainableModel) -> None:
        """Start from equal weights."""
        model.register_buffer("log_weights", torch.zeros(model.domains))

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """The weighted risk."""
        risks = batch.risks(model(batch.inputs))
        model.log_weights += self.eta * max(1, 5000 / model.steps) * risks.detach()
        return risks @ torch.softmax(model.log_weights, dim=0)

    def warm_up_steps(self, steps: int) -> int:
        """Until the weights have moved it is ERM, which mean accuracy would always prefer."""
        return int(0.3 * steps)
