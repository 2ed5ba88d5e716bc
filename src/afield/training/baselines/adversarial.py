"""Features from which a critic cannot tell the domain."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from afield.heads.method import Needs
from afield.methods.objective import Objective
from afield.methods.settings import powers, setting
from afield.training.model import TrainableModel
from afield.training.optimiser import Optimiser
from afield.training.parts import mlp
from afield.training.sources import Batch


@dataclass(frozen=True, kw_only=True)
class DANN(Objective):
    """Domain-adversarial training (Ganin et al. 2016), taking turns as DomainBed does."""

    needs: ClassVar[Needs] = Needs(sources=2, adapter=True)
    betas: ClassVar[tuple[float, float]] = (0.5, 0.9)

    penalty: float = setting(1.0, search=powers(10, -2, 2))
    critic_steps: int = setting(1, least=1, search=powers(2, 0, 3))
    critic_width: int = setting(256, least=1, most=16_384)
    gradient_penalty: float = setting(0.0, search=powers(10, -2, 1))

    def build(self, model: TrainableModel) -> None:
        """Add the critic."""
        layers = mlp(model.width, self.critic_width, self.critic_width, model.domains)
        model.critic = nn.ModuleDict({"layers": layers})

    def update(self, model: TrainableModel, batch: Batch, optimiser: Optimiser) -> None:
        """Both sides' turns count as steps."""
        if batch.step % (self.critic_steps + 1) < self.critic_steps:
            with torch.no_grad():
                features = model.embed(batch.inputs)
            optimiser.minimise(self.critic_loss(model, batch, features), model.critic)
        else:
            optimiser.minimise(self.loss(model, batch), model.encoder, model.adapter, model.head)

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """The risk, less the critic's loss."""
        features = model.embed(batch.inputs)
        fooled = self.critic_loss(model, batch, features)
        return batch.risk(model.head(features)) - self.penalty * fooled

    def critic_loss(self, model: TrainableModel, batch: Batch, features: Tensor) -> Tensor:
        """Its cross-entropy, and a penalty on its steepness."""
        shown = self.shown(model, batch, features).requires_grad_()
        scores = model.critic.layers(shown)
        losses = cross_entropy(scores, self.targets(model, batch), reduction="none")
        loss = losses @ self.weights(model, batch)
        if self.gradient_penalty:
            (slopes,) = torch.autograd.grad(losses.sum(), shown, create_graph=True)
            loss = loss + self.gradient_penalty * slopes.square().sum(dim=1).mean()
        return loss

    def shown(self, model: TrainableModel, batch: Batch, features: Tensor) -> Tensor:
        """What the critic reads."""
        return features

    def targets(self, model: TrainableModel, batch: Batch) -> Tensor:
        """What it should answer."""
        return batch.domains

    def weights(self, model: TrainableModel, batch: Batch) -> Tensor:
        """How much each row counts."""
        return torch.ones_like(batch.labels) / len(batch.labels)


@dataclass(frozen=True, kw_only=True)
class CDANN(DANN):
    """DANN within each class (Li et al. 2018), in DomainBed's form."""

    def build(self, model: TrainableModel) -> None:
        """The critic is also told the class."""
        super().build(model)
        model.critic["classes"] = nn.Embedding(model.classes, model.width)

    def shown(self, model: TrainableModel, batch: Batch, features: Tensor) -> Tensor:
        """The features plus their class's embedding."""
        return features.add(model.critic.classes(batch.labels))

    def weights(self, model: TrainableModel, batch: Batch) -> Tensor:
        """Every class counts the same."""
        return (model.classes * batch.labels.bincount()[batch.labels]).reciprocal()


@dataclass(frozen=True, kw_only=True)
class ELS(DANN):
    """DANN with smoothed domain labels (Zhang et al. 2023).

    Unless `smoothing` is set, it grows over the run from none until all domains are alike.
    """

    smoothing: float | None = setting(None, most=1)

    def targets(self, model: TrainableModel, batch: Batch) -> Tensor:
        """The true domain gives up the smoothing, which the others share."""
        others = model.domains - 1
        grown = others / model.domains * batch.step / model.steps
        given_up = grown if self.smoothing is None else self.smoothing
        true = one_hot(batch.domains, model.domains)
        return true * (1 - given_up) + (1 - true) * given_up / others
