"""Meta-learning for domain generalization."""

from collections.abc import Callable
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
class MLDG(Objective):
    """First-order MLDG (Li et al. 2018), with one meta-test domain; DomainBed has two."""

    needs: ClassVar[Needs] = Needs(sources=2)

    penalty: float = setting(1.0, search=powers(10, -1, 1))  # the paper's beta

    def update(self, model: TrainableModel, batch: Batch, optimiser: Optimiser) -> None:
        """A step on each other domain should also help the one that is held back."""
        test, *training = torch.randperm(batch.sources).tolist()

        def risk(domain: int) -> Tensor:
            own = batch.of([domain])
            return own.risk(model(own.inputs)) / batch.sources

        for domain in training:
            add_meta_gradients(optimiser, risk(domain), lambda: self.penalty * risk(test), model)
        optimiser.step()


def add_meta_gradients(
    optimiser: Optimiser, inner: Tensor, outer: Callable[[], Tensor], *parts: nn.Module
) -> None:
    """Add the gradient of `inner`, and that of `outer` after a step on `inner`."""
    weights = optimiser.weights(*parts)
    gradients = torch.autograd.grad(inner, weights, allow_unused=True)
    with optimiser.looking_ahead(weights, gradients):
        optimiser.accumulate(outer(), *parts)
    for weight, gradient in zip(weights, gradients, strict=True):
        if weight.grad is not None and gradient is not None:
            weight.grad += gradient
