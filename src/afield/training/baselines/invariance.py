"""Penalties on what differs between the domains' risks or gradients."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from afield.heads.method import Needs
from afield.methods.objective import Objective
from afield.methods.settings import between, powers, setting
from afield.training.model import TrainableModel
from afield.training.optimiser import Optimiser
from afield.training.sources import Batch


@dataclass(frozen=True, kw_only=True)
class _Invariance(Objective):
    """The penalty takes its full weight after `warm_up`, a share of the run, and Adam restarts."""

    needs: ClassVar[Needs] = Needs(sources=2)
    early_penalty: ClassVar[float] = 1.0

    penalty: float = setting(1.0)
    warm_up: float = setting(0.1, most=1, search=powers(10, -3.7, 0))

    def difference(
        self, model: TrainableModel, batch: Batch, features: Tensor, scores: Tensor
    ) -> Tensor:
        """What is penalised."""
        raise NotImplementedError

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """The risk and the penalty."""
        features = model.embed(batch.inputs)
        scores = model.head(features)
        early = batch.step < self.warm_up_steps(model.steps)
        weight = min(self.early_penalty, self.penalty) if early else self.penalty
        return batch.risk(scores) + weight * self.difference(model, batch, features, scores)

    def update(self, model: TrainableModel, batch: Batch, optimiser: Optimiser) -> None:
        """Take one step."""
        if batch.step == self.warm_up_steps(model.steps):
            optimiser.reset()
        super().update(model, batch, optimiser)

    def warm_up_steps(self, steps: int) -> int:
        """DomainBed counts steps, of 5,000. A share lets a short run reach its penalty."""
        return round(self.warm_up * steps)


@dataclass(frozen=True, kw_only=True)
class IRM(_Invariance):
    """Invariant risk minimisation (Arjovsky et al. 2019), in DomainBed's form.

    DomainBed's penalty is 100. At that weight the estimate's noise drowns the risk.
    """

    needs: ClassVar[Needs] = Needs()

    penalty: float = setting(10.0, search=powers(10, -1, 5))

    def difference(
        self, model: TrainableModel, batch: Batch, features: Tensor, scores: Tensor
    ) -> Tensor:
        """The risk's slope in a scale on the scores, squared without bias from two half batches."""
        slopes = batch.by_domain((_errors(scores, batch.labels) * scores).sum(dim=1))
        return (slopes[:, ::2].mean(dim=1) * slopes[:, 1::2].mean(dim=1)).mean()


@dataclass(frozen=True, kw_only=True)
class VREx(_Invariance):
    """Risk extrapolation (Krueger et al. 2021)."""

    penalty: float = setting(10.0, search=powers(10, -1, 5))

    def difference(
        self, model: TrainableModel, batch: Batch, features: Tensor, scores: Tensor
    ) -> Tensor:
        """The variance of the domains' risks."""
        return batch.risks(scores).var(correction=0)


@dataclass(frozen=True, kw_only=True)
class Fishr(_Invariance):
    """Matches the domains' variances of the head's gradients (Rame et al. 2022)."""

    early_penalty: ClassVar[float] = 0.0

    penalty: float = setting(1000.0, search=powers(10, 1, 4))
    warm_up: float = setting(0.3, most=1, search=between(0, 1))
    smoothing: float = setting(0.95, most=0.999, search=between(0.9, 0.99))

    def build(self, model: TrainableModel) -> None:
        """Keep a moving average of each domain's variances."""
        shape = (model.domains, model.classes, model.width + 1)
        model.register_buffer("variances", torch.zeros(shape))

    def difference(
        self, model: TrainableModel, batch: Batch, features: Tensor, scores: Tensor
    ) -> Tensor:
        """The spread of the smoothed variances between the domains."""
        smoothed = gradient_variances(batch, features, scores).lerp(model.variances, self.smoothing)
        model.variances = smoothed.detach()
        return (smoothed - smoothed.mean(dim=0)).square().mean() / (1 - self.smoothing) ** 2


def gradient_variances(batch: Batch, features: Tensor, scores: Tensor) -> Tensor:
    """For each domain, of a linear head's gradient over the rows, without forming each row's."""
    errors = batch.by_domain(_errors(scores, batch.labels)).mT
    inputs = batch.by_domain(nn.functional.pad(features, (0, 1), value=1))
    rows = inputs.shape[1]
    return errors.square() @ inputs.square() / rows - (errors @ inputs / rows).square()


def _errors(scores: Tensor, labels: Tensor) -> Tensor:
    """The gradient of each row's cross-entropy in its scores."""
    return scores.softmax(dim=1) - one_hot(labels, scores.shape[1])
