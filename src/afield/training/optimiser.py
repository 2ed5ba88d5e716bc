"""Adam, with the few moves that methods make."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from afield.errors import AfieldError, DivergedError
from afield.methods.objective import Objective
from afield.training.model import TrainableModel


class Optimiser:
    """Adam leaves a weight with no gradient alone, so one serves both sides of a game."""

    def __init__(self, method: Objective, model: TrainableModel) -> None:
        new_rate = method.learning_rate or model.encoder.usual.learning_rate
        encoder_rate = method.encoder_rate or min(new_rate, model.encoder.usual.encoder_rate)
        tuned = set(model.encoder.parameters())
        self._rates: dict[Tensor, float] = {
            weight: encoder_rate if weight in tuned else new_rate
            for weight in model.parameters()
            if weight.requires_grad
        }
        self._clip = method.clip
        self.adam = torch.optim.Adam(
            [
                {"params": [w for w, own in self._rates.items() if own == rate], "lr": rate}
                for rate in dict.fromkeys(self._rates.values())
            ],
            betas=method.betas,
            weight_decay=method.weight_decay,
            decoupled_weight_decay=method.decoupled_decay,
            fused=True,
        )

    def minimise(self, loss: Tensor, *parts: nn.Module) -> None:
        """Take a step on a loss, with these parts of the model or else all of it."""
        self.accumulate(loss, *parts)
        self.step()

    def accumulate(self, loss: Tensor, *parts: nn.Module) -> None:
        """Add a loss's gradient to those of the next step."""
        if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
            raise AfieldError(
                "A loss is a tensor of one number that has a gradient, such as "
                f"batch.risk(scores), not {loss!r:.60}."
            )
        torch.autograd.backward(loss, inputs=self.weights(*parts) if parts else None)
        if not loss.isfinite():
            raise DivergedError("the loss is not finite")

    def step(self) -> None:
        """Follow the gradients that have been added."""
        if self._clip:
            nn.utils.clip_grad_norm_(list(self._rates), self._clip)
        self.adam.step()
        for weight in self._rates:
            weight.grad = None

    def reset(self) -> None:
        """Forget the gradients' sizes, which a new penalty outdates."""
        self.adam.state.clear()

    def weights(self, *parts: nn.Module) -> list[Tensor]:
        """The weights of these parts that are trained."""
        return [weight for part in parts for weight in part.parameters() if weight in self._rates]

    @contextmanager
    def looking_ahead(
        self, weights: Sequence[Tensor], gradients: Iterable[Tensor | None]
    ) -> Iterator[None]:
        """For a while, move the weights as a fresh Adam's first step would."""
        own = [weight.data for weight in weights]
        for weight, gradient in zip(weights, gradients, strict=True):
            if gradient is not None:
                size = gradient.abs().add_(1e-8)
                weight.data = weight.data.addcdiv(gradient, size, value=-self._rates[weight])
        try:
            yield
        finally:
            for weight, data in zip(weights, own, strict=True):
                weight.data = data
