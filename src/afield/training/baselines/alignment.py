"""Methods that align the domains' features, by a distance or against a critic."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from afield.heads.method import Needs
from afield.methods.objective import Objective
from afield.methods.settings import positive, powers, setting
from afield.training.layers import mlp
from afield.training.model import Optimiser, TrainableModel
from afield.training.sources import Batch

_KERNEL_SCALES = (0.001, 0.01, 0.1, 1, 10, 100, 1000)


@dataclass(frozen=True, kw_only=True)
class CORAL(Objective):
    """Matches means and covariances (Sun and Saenko 2016), in DomainBed's form."""

    needs: ClassVar[Needs] = Needs(sources=2, adapter=True)

    penalty: float = setting(1.0, search=powers(10, -1, 1))

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """The risk and the distance."""
        features = model.embed(batch.inputs)
        distance = self.distance(batch.by_domain(features))
        return batch.risk(model.head(features)) + self.penalty * distance

    @staticmethod
    def distance(features: Tensor) -> Tensor:
        """The mean over pairs of domains. `features` is domains x rows x width."""
        count, rows, width = features.shape
        means = features.mean(dim=1)
        centred = (features - means[:, None]).flatten(0, 1)
        # Covariances are compared through the rows' inner products, which are far fewer.
        products = (centred @ centred.T).square().view(count, rows, count, rows).sum(dim=(1, 3))
        covariances = products / ((rows - 1) * width) ** 2
        return _mean_squared_distance(means @ means.T / width + covariances)


@dataclass(frozen=True, kw_only=True)
class MMD(CORAL):
    """Maximum mean discrepancy under a sum of Gaussian kernels (Li et al. 2018)."""

    @staticmethod
    def distance(features: Tensor) -> Tensor:
        """The biased estimate, which counts the kernel's diagonal, as in DomainBed."""
        count, rows, _ = features.shape
        flat = features.flatten(0, 1)
        products = flat @ flat.T
        lengths = products.diagonal()
        squared = (lengths[:, None] + lengths - 2 * products).clamp(min=0)
        # Past this bound a kernel is next to 0, and its tiny gradients are slow to multiply.
        exponents = squared[..., None] * squared.new_tensor(_KERNEL_SCALES)
        kernel = exponents.clamp(max=30).neg().exp().sum(dim=-1)
        return _mean_squared_distance(kernel.view(count, rows, count, rows).mean(dim=(1, 3)))


def _mean_squared_distance(products: Tensor) -> Tensor:
    """Over pairs of points, from their inner products."""
    count = len(products)
    return 2 * (count * products.trace() - products.sum()) / (count * (count - 1))


@dataclass(frozen=True, kw_only=True)
class DANN(Objective):
    """Domain-adversarial training (Ganin et al. 2016), taking turns as DomainBed does."""

    needs: ClassVar[Needs] = Needs(sources=2, adapter=True)

    penalty: float = setting(1.0, search=powers(10, -2, 2))
    critic_steps: int = setting(1, least=1, search=powers(2, 0, 3))
    critic_width: int = setting(256, least=1, most=16_384)
    critic_depth: int = setting(3, least=2, most=100)
    critic_dropout: float = setting(0.0, most=0.95)
    critic_rate: float | None = positive(None)  # if not `learning_rate`
    critic_weight_decay: float | None = setting(None)  # if not `weight_decay`
    beta1: float = setting(0.5, most=0.999)
    gradient_penalty: float = setting(0.0, search=powers(10, -2, 1))

    def build(self, model: TrainableModel) -> None:
        """Add the critic."""
        hidden = [self.critic_width] * (self.critic_depth - 1)
        layers = mlp(model.width, *hidden, model.domains, dropout=self.critic_dropout)
        model.critic = nn.ModuleDict({"layers": layers})

    def adam_options(self, model: TrainableModel) -> dict[nn.Module, dict[str, Any]]:
        """The critic may have a rate and a weight decay of its own."""
        own = {"lr": self.critic_rate, "weight_decay": self.critic_weight_decay}
        given = {name: value for name, value in own.items() if value is not None}
        return {model: {"betas": (self.beta1, 0.9)}, model.critic: given}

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
        critic_loss = self.critic_loss(model, batch, features)
        return batch.risk(model.head(features)) - self.penalty * critic_loss

    def critic_loss(self, model: TrainableModel, batch: Batch, features: Tensor) -> Tensor:
        """Its cross-entropy, and the gradient penalty."""
        inputs = self.critic_inputs(model, batch, features).requires_grad_()
        logits = model.critic.layers(inputs)
        losses = cross_entropy(logits, self.targets(model, batch), reduction="none")
        loss = losses @ self.weights(model, batch)
        if self.gradient_penalty:
            (gradients,) = torch.autograd.grad(losses.sum(), inputs, create_graph=True)
            loss = loss + self.gradient_penalty * gradients.square().sum(dim=1).mean()
        return loss

    def critic_inputs(self, model: TrainableModel, batch: Batch, features: Tensor) -> Tensor:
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

    def critic_inputs(self, model: TrainableModel, batch: Batch, features: Tensor) -> Tensor:
        """The features plus their class's embedding."""
        return features.add(model.critic.classes(batch.labels))

    def weights(self, model: TrainableModel, batch: Batch) -> Tensor:
        """Every class counts the same."""
        counts = batch.labels.bincount()  # up to the batch's last class, as in DomainBed
        return (len(counts) * counts[batch.labels]).reciprocal()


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
