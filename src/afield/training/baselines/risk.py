"""ERM, and the methods that reweight the domains' risks or penalise their differences."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from afield.heads.method import Needs
from afield.methods.objective import Objective
from afield.methods.settings import between, powers, setting
from afield.training.model import Optimiser, TrainableModel
from afield.training.sources import Batch


@dataclass(frozen=True, kw_only=True)
class ERM(Objective):
    """Empirical risk minimisation (Vapnik 1998): cross-entropy on as many rows of each source."""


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


@dataclass(frozen=True, kw_only=True)
class _Invariance(Objective):
    """The penalty takes its full weight after `warm_up`, a share of the run, and Adam restarts."""

    needs: ClassVar[Needs] = Needs(sources=2)
    early_penalty: ClassVar[float] = 1.0

    penalty: float = setting(1.0)
    warm_up: float = setting(0.1, most=2, search=powers(10, -3.7, 0))

    def regularizer(
        self, model: TrainableModel, batch: Batch, features: Tensor, logits: Tensor
    ) -> Tensor:
        """What is penalised."""
        raise NotImplementedError

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """The risk and the penalty."""
        features = model.embed(batch.inputs)
        logits = model.head(features)
        early = batch.step < self.warm_up_steps(model.steps)
        weight = self.early_penalty if early else self.penalty
        return batch.risk(logits) + weight * self.regularizer(model, batch, features, logits)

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

    def regularizer(
        self, model: TrainableModel, batch: Batch, features: Tensor, logits: Tensor
    ) -> Tensor:
        """The squared gradient of the risk in a scale on the logits, from two half batches."""
        gradients = batch.by_domain((_logit_gradients(logits, batch.labels) * logits).sum(dim=1))
        return (gradients[:, ::2].mean(dim=1) * gradients[:, 1::2].mean(dim=1)).mean()


@dataclass(frozen=True, kw_only=True)
class VREx(_Invariance):
    """Risk extrapolation (Krueger et al. 2021)."""

    penalty: float = setting(10.0, search=powers(10, -1, 5))

    def regularizer(
        self, model: TrainableModel, batch: Batch, features: Tensor, logits: Tensor
    ) -> Tensor:
        """The variance of the domains' risks."""
        return batch.risks(logits).var(correction=0)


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

    def regularizer(
        self, model: TrainableModel, batch: Batch, features: Tensor, logits: Tensor
    ) -> Tensor:
        """The spread of the smoothed variances between the domains."""
        smoothed = gradient_variances(batch, features, logits).lerp(model.variances, self.smoothing)
        model.variances = smoothed.detach()
        return (smoothed - smoothed.mean(dim=0)).square().mean() / (1 - self.smoothing) ** 2


def gradient_variances(batch: Batch, features: Tensor, logits: Tensor) -> Tensor:
    """For each domain, of a linear head's gradient over the rows, without forming each row's."""
    errors = batch.by_domain(_logit_gradients(logits, batch.labels)).mT
    inputs = batch.by_domain(nn.functional.pad(features, (0, 1), value=1))
    rows = inputs.shape[1]
    return errors.square() @ inputs.square() / rows - (errors @ inputs / rows).square()


def _logit_gradients(logits: Tensor, labels: Tensor) -> Tensor:
    """The gradient of each row's cross-entropy in its logits."""
    return logits.softmax(dim=1) - one_hot(labels, logits.shape[1])
