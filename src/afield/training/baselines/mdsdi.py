"""Meta-learned domain-specific and domain-invariant features."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from afield.heads.head import Stage
from afield.heads.method import Needs
from afield.methods.objective import Objective
from afield.training.baselines.mldg import add_meta_gradients
from afield.training.model import USUAL_WIDTH, TrainableModel
from afield.training.optimiser import Optimiser
from afield.training.parts import mlp, reversed_gradient
from afield.training.sources import Batch


@dataclass(frozen=True, kw_only=True)
class MDSDI(Objective):
    """mDSDI (Bui et al. 2021). Its two backbones are two adapters here, on one encoder."""

    needs: ClassVar[Needs] = Needs(sources=2)

    def build(self, model: TrainableModel) -> None:
        """The head reads both kinds of features. Each is half as wide as other methods' adapter."""
        width = max((self.adapter_width or USUAL_WIDTH) // 2, 1)
        model.adapter = nn.Sequential(nn.ReLU(), nn.Dropout(self.dropout))
        model.invariant = nn.Linear(model.encoder.width, width)
        model.specific = nn.Linear(model.encoder.width, width)
        model.head = nn.Linear(2 * width, model.classes)
        model.critic = mlp(width, width, width, model.domains)
        model.domain_head = nn.Linear(width, model.domains)

    def update(self, model: TrainableModel, batch: Batch, optimiser: Optimiser) -> None:
        """A step on the loss, then a meta-learning step."""
        given = model.encoder(batch.inputs)
        invariant = model.adapter(model.invariant(given))
        specific = model.adapter(model.specific(given))
        optimiser.minimise(
            batch.risk(model.head(torch.cat([invariant, specific], dim=1)))
            + cross_entropy(model.critic(reversed_gradient(invariant, 1)), batch.domains)
            + cross_entropy(model.domain_head(specific), batch.domains)
            + entanglement(invariant, specific)
        )
        self.meta_update(model, replace(batch, inputs=given.detach()), optimiser)

    def meta_update(self, model: TrainableModel, encoded: Batch, optimiser: Optimiser) -> None:
        """MLDG on the specific features and the head, with each source held back in turn."""
        with torch.no_grad():
            invariant = model.adapter(model.invariant(encoded.inputs))

        def risk(rows: Tensor) -> Tensor:
            specific = model.adapter(model.specific(encoded.inputs[rows]))
            scores = model.head(torch.cat([invariant[rows], specific], dim=1))
            return cross_entropy(scores, encoded.labels[rows]) / encoded.sources

        for held in one_hot(encoded.domains).bool().T:
            inner, outer = risk(~held), partial(risk, held)
            add_meta_gradients(optimiser, inner, outer, model.specific, model.head)
        optimiser.step()

    def freeze(self, model: TrainableModel) -> Stage:
        """The two adapters, side by side, are one."""
        both = copy.deepcopy(model.invariant)
        both.weight.data = torch.cat([both.weight, model.specific.weight])
        both.bias.data = torch.cat([both.bias, model.specific.bias])
        return model.stage(both, model.adapter, model.head)


def entanglement(first: Tensor, second: Tensor) -> Tensor:
    """The mean squared product of each row's centred features, as in the authors' code."""
    one, other = ((rows - rows.mean(dim=0)).square().mean(dim=1) for rows in (first, second))
    return (one * other).mean()
