"""Methods that meta-learn on a held-out source domain: MLDG, mDSDI and ITL-Net."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from math import factorial
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from afield.errors import AfieldError
from afield.heads.head import Stage
from afield.heads.method import Needs
from afield.methods.objective import Objective
from afield.methods.settings import powers, setting
from afield.training.layers import mlp, reverse_gradient
from afield.training.model import ADAPTER_WIDTH, Optimiser, TrainableModel
from afield.training.sources import Batch


@dataclass(frozen=True, kw_only=True)
class MLDG(Objective):
    """First-order MLDG (Li et al. 2018). At least one domain stays for meta-training."""

    needs: ClassVar[Needs] = Needs(sources=2)

    penalty: float = setting(1.0, search=powers(10, -1, 1))  # the paper's beta
    meta_test_domains: int = setting(1, least=1)

    def update(self, model: TrainableModel, batch: Batch, optimiser: Optimiser) -> None:
        """A step on each other domain should also help one that is held out."""
        order = torch.randperm(batch.sources).tolist()
        count = min(self.meta_test_domains, batch.sources - 1)

        def risk(domain: int, weight: float = 1) -> Tensor:
            own = batch.of([domain])
            return weight * own.risk(model(own.inputs))

        for domain, test in zip(order[count:], cycle(order[:count]), strict=False):
            inner, outer = risk(domain), partial(risk, test, self.penalty)
            add_meta_gradients(optimiser, inner, outer, 1 / batch.sources, model)
        optimiser.step()


def add_meta_gradients(
    optimiser: Optimiser,
    inner: Tensor,
    outer: Callable[[], Tensor],
    scale: float,
    *parts: nn.Module,
) -> None:
    """Add the gradient of `inner`, and that of `outer` after a step on `inner`, times `scale`."""
    weights = optimiser.weights(*parts)
    gradients = torch.autograd.grad(inner, weights, allow_unused=True)
    optimiser.record(scale * inner)
    with optimiser.looking_ahead(weights, gradients):
        optimiser.accumulate(scale * outer(), *parts)
    for weight, gradient in zip(weights, gradients, strict=True):
        if weight.grad is not None and gradient is not None:
            weight.grad += scale * gradient


@dataclass(frozen=True, kw_only=True)
class MDSDI(Objective):
    """mDSDI (Bui et al. 2021). Its two backbones are two adapters here, on one encoder."""

    needs: ClassVar[Needs] = Needs(sources=2)

    def build(self, model: TrainableModel) -> None:
        """The head reads both kinds of features. Each is half as wide as other methods' adapter."""
        width = max((self.adapter_width or ADAPTER_WIDTH) // 2, 1)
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
            + cross_entropy(model.critic(reverse_gradient(invariant, 1)), batch.domains)
            + cross_entropy(model.domain_head(specific), batch.domains)
            + disentanglement_loss(invariant, specific)
        )
        self.meta_update(model, replace(batch, inputs=given.detach()), optimiser)

    def meta_update(self, model: TrainableModel, encoded: Batch, optimiser: Optimiser) -> None:
        """MLDG on the specific features and the head, with each source held back in turn."""
        with torch.no_grad():
            invariant = model.adapter(model.invariant(encoded.inputs))

        def risk(rows: Tensor) -> Tensor:
            specific = model.adapter(model.specific(encoded.inputs[rows]))
            logits = model.head(torch.cat([invariant[rows], specific], dim=1))
            return cross_entropy(logits, encoded.labels[rows])

        parts = model.specific, model.head
        for held in one_hot(encoded.domains).bool().T:
            inner, outer = risk(~held), partial(risk, held)
            add_meta_gradients(optimiser, inner, outer, 1 / model.domains, *parts)
        optimiser.step()

    def freeze(self, model: TrainableModel) -> Stage:
        """The two adapters, side by side, are one."""
        both = copy.deepcopy(model.invariant)
        both.weight.data = torch.cat([both.weight, model.specific.weight])
        both.bias.data = torch.cat([both.bias, model.specific.bias])
        return model.stage(both, model.adapter, model.head)


def disentanglement_loss(first: Tensor, second: Tensor) -> Tensor:
    """The mean squared product of each row's centred features, as in the authors' code."""
    one, other = ((rows - rows.mean(dim=0)).square().mean(dim=1) for rows in (first, second))
    return (one * other).mean()


_TERMS = [(i, j) for i in range(1, 5) for j in range(5 - i)]
_COMPONENTS = 16
_INNER_STEPS, _INNER_RATE, _RIDGE = 10, 0.5, 0.05
_NEUMANN_TERMS = 15


@dataclass(frozen=True, kw_only=True)
class ITL(Objective):
    """After ITL-Net (Gao et al. 2022), whose code and learnt coefficients could not be checked.

    The loss is a polynomial of order four with 12 coefficients: `a`, `b`, then each `c[i][j]` by
    `i` and `j`. Unless `coefficients` lists them, they start as a fit to cross-entropy, and are
    learnt by implicit gradients so that a linear head does well on a source that it has not seen.
    """

    coefficients: str | None = None
    outer_steps: int = setting(20)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._given()

    def build(self, model: TrainableModel) -> None:
        """Fix the loss's coefficients."""
        coefficients = self._given()
        if coefficients is None:
            coefficients = _like_cross_entropy()
            if model.domains > 1:
                coefficients = self._learnt(coefficients, model.sources.sample(), model.classes)
        model.register_buffer("coefficients", coefficients)

    def loss(self, model: TrainableModel, batch: Batch) -> Tensor:
        """The polynomial."""
        return taylor_loss(model.coefficients, model(batch.inputs), batch.labels)

    def _given(self) -> Tensor | None:
        if self.coefficients is None:
            return None
        try:
            return torch.tensor([float(text) for text in self.coefficients.split(",")]).view(12)
        except (ValueError, RuntimeError):
            raise AfieldError("The setting coefficients takes 12 numbers, with commas.") from None

    def _learnt(self, coefficients: Tensor, sample: Batch, classes: int) -> Tensor:
        features, labels = _leading_components(sample.inputs.cpu()), sample.labels.cpu()
        outer_optimiser = torch.optim.Adam([coefficients.requires_grad_()], lr=0.01)
        heads = torch.zeros(sample.sources, features.shape[1], classes)

        def inner(rows: Tensor, head: Tensor, coefficients: Tensor) -> Tensor:
            loss = taylor_loss(coefficients, features[rows] @ head, labels[rows])
            return classes * loss + _RIDGE * head.square().sum() / 2

        def outer(rows: Tensor, head: Tensor) -> Tensor:
            return cross_entropy(features[rows] @ head, labels[rows])

        for step in range(self.outer_steps):
            domain = step % sample.sources
            held, head = sample.domains.cpu() == domain, heads[domain].clone().requires_grad_()
            for _ in range(_INNER_STEPS):
                (gradient,) = torch.autograd.grad(inner(~held, head, coefficients), head)
                head.data -= _INNER_RATE * gradient
            heads[domain] = head.detach()
            problem = partial(inner, ~held), partial(outer, held)
            coefficients.grad = implicit_gradient(*problem, head, coefficients, _INNER_RATE)
            outer_optimiser.step()
        return coefficients.detach()


def taylor_loss(coefficients: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    """Less the mean, over rows and classes, of the polynomial in probability and truth."""
    (a, b), factors = coefficients[:2], coefficients[2:]
    truth = torch.stack([-b, 1 - b])  # it has only these two values
    by_power = [truth.new_zeros(2) for _ in range(4)]
    for (i, j), factor in zip(_TERMS, factors, strict=True):
        by_power[i - 1] = by_power[i - 1] + factor * truth**j / (factorial(i) * factorial(j))
    probability, total = logits.softmax(dim=1) - a, logits.new_zeros(())
    for factor in torch.stack(by_power[::-1])[:, one_hot(labels, logits.shape[1])]:
        total = (total + factor) * probability
    return -total.mean()


def implicit_gradient(
    inner: Callable[[Tensor, Tensor], Tensor],
    outer: Callable[[Tensor], Tensor],
    best: Tensor,
    coefficients: Tensor,
    rate: float,
    terms: int = _NEUMANN_TERMS,
) -> Tensor:
    """Of `outer(best)` in the coefficients, where `best` minimises `inner` under them."""
    (gradient,) = torch.autograd.grad(inner(best, coefficients), best, create_graph=True)
    (term,) = torch.autograd.grad(outer(best), best)
    total = term
    for _ in range(terms):  # a Neumann series for the inverse Hessian
        term = term - rate * torch.autograd.grad(gradient, best, term, retain_graph=True)[0]
        total = total + term
    return -torch.autograd.grad(gradient, coefficients, rate * total)[0]


def _like_cross_entropy() -> Tensor:
    """The least-squares fit of the polynomial's gradient to that of truth * log(probability)."""
    probability, truth = torch.cartesian_prod(torch.linspace(0.15, 1, 50), torch.arange(2.0)).T
    gradients = [
        probability ** (i - 1) * truth**j / (factorial(i - 1) * factorial(j)) for i, j in _TERMS
    ]
    fit = torch.stack(gradients, dim=1).double().pinverse(1e-7) @ (truth / probability).double()
    return nn.functional.pad(fit.float(), (2, 0))


def _leading_components(features: Tensor) -> Tensor:
    """With a variance of at most 1, so that the inner steps are stable, and a constant."""
    components, _, _ = torch.pca_lowrank(features, min(_COMPONENTS, *features.shape))
    return nn.functional.pad(components * len(features) ** 0.5, (0, 1), value=1)
