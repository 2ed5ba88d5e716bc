"""ERM under a loss that is itself learnt, in the style of ITL-Net."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import factorial

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from afield.errors import AfieldError
from afield.methods.objective import Objective
from afield.methods.settings import setting
from afield.training.model import TrainableModel
from afield.training.sources import Batch

_TERMS = [(i, j) for i in range(1, 5) for j in range(5 - i)]
_COMPONENTS = 16
_INNER_STEPS, _INNER_RATE, _RIDGE = 10, 0.5, 0.05
_NEUMANN_TERMS = 15


@dataclass(frozen=True, kw_only=True)
class ITL(Objective):
    """After Gao et al. 2022, whose code and learnt coefficients could not be checked.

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
        """Settle the loss."""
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
                (slope,) = torch.autograd.grad(inner(~held, head, coefficients), head)
                head.data -= _INNER_RATE * slope
            heads[domain] = head.detach()
            problem = partial(inner, ~held), partial(outer, held)
            coefficients.grad = implicit_gradient(*problem, head, coefficients, _INNER_RATE)
            outer_optimiser.step()
        return coefficients.detach()


def taylor_loss(coefficients: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
    """Less the mean, over rows and classes, of the polynomial in probability and truth."""
    (a, b), factors = coefficients[:2], coefficients[2:]
    truth = torch.stack([-b, 1 - b])  # it has only these two values
    by_power = [truth.new_zeros(2) for _ in range(4)]
    for (i, j), factor in zip(_TERMS, factors, strict=True):
        by_power[i - 1] = by_power[i - 1] + factor * truth**j / (factorial(i) * factorial(j))
    probability, total = scores.softmax(dim=1) - a, scores.new_zeros(())
    for factor in torch.stack(by_power[::-1])[:, one_hot(labels, scores.shape[1])]:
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
    (slope,) = torch.autograd.grad(inner(best, coefficients), best, create_graph=True)
    (term,) = torch.autograd.grad(outer(best), best)
    total = term
    for _ in range(terms):  # a Neumann series for the inverse Hessian
        term = term - rate * torch.autograd.grad(slope, best, term, retain_graph=True)[0]
        total = total + term
    return -torch.autograd.grad(slope, coefficients, rate * total)[0]


def _like_cross_entropy() -> Tensor:
    """The least-squares fit of the polynomial's slope to that of truth * log(probability)."""
    probability, truth = torch.cartesian_prod(torch.linspace(0.15, 1, 50), torch.arange(2.0)).T
    slopes = [
        probability ** (i - 1) * truth**j / (factorial(i - 1) * factorial(j)) for i, j in _TERMS
    ]
    fit = torch.stack(slopes, dim=1).double().pinverse(1e-7) @ (truth / probability).double()
    return nn.functional.pad(fit.float(), (2, 0))


def _leading_components(features: Tensor) -> Tensor:
    """With a variance of at most 1, so that the inner steps are stable, and a constant."""
    components, _, _ = torch.pca_lowrank(features, min(_COMPONENTS, *features.shape))
    return nn.functional.pad(components * len(features) ** 0.5, (0, 1), value=1)
