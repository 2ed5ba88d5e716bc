"""What a method is handed to train: the model and its optimiser."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from afield.errors import AfieldError, DivergedError
from afield.heads.head import Head, Stage
from afield.heads.method import TrainingData
from afield.heads.network import Layer
from afield.training.layers import check_convertible, to_numpy_layers
from afield.training.sources import Sources

ADAPTER_WIDTH = 256


class TrainableModel(nn.Module):
    """An encoder, an adapter and a head. A method adds its own parts as attributes.

    Attributes:
        classes: How many classes there are.
        domains: How many source domains there are.
        width: How many features the head reads.
        steps: How many steps the run has.
        metrics: The numbers of this step that a callback gets. A method may add its own.

    """

    def __init__(
        self, data: TrainingData, sources: Sources, steps: int, width: int, dropout: float
    ) -> None:
        super().__init__()
        self.encoder, self.data, self.sources, self.steps = sources.backbone, data, sources, steps
        self.classes, self.domains = data.classes, len(sources.domains)
        self.metrics: dict[str, Any] = {}
        self.width = width or self.encoder.width
        hidden = [nn.Linear(self.encoder.width, width), nn.ReLU()] if width else []
        self.adapter: Any = nn.Sequential(*hidden, *([nn.Dropout(dropout)] if dropout else []))
        self.head: Any = nn.Linear(self.width, self.classes)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def embed(self, inputs: Tensor) -> Tensor:
        """The features that the head reads."""
        features: Tensor = self.adapter(self.encoder(inputs))
        return features

    def embed_mixed(self, inputs: Tensor, partners: Tensor, ratios: Tensor) -> Tensor:
        """Embed a share of each row with the rest from its partner. Texts mix once encoded."""
        numeric = inputs.is_floating_point()
        rows = inputs if numeric else self.encoder(inputs)
        mixed = rows[partners].lerp(rows, ratios.to(rows).view(-1, *[1] * (rows.ndim - 1)))
        features: Tensor = self.adapter(self.encoder(mixed) if numeric else mixed)
        return features

    def forward(self, inputs: Tensor) -> Tensor:
        """Each row's logits."""
        logits: Tensor = self.head(self.embed(inputs))
        return logits

    def layers(self, *parts: nn.Module) -> tuple[Layer, ...]:
        """These parts in a row, in NumPy, reading the encoder's features as they come."""
        encoder = self.encoder
        check_convertible(parts, encoder.width, encoder.device)
        scaling = None if encoder.mean is None else (encoder.mean, encoder.deviation)
        return to_numpy_layers(parts, encoder.width, scaling)

    def stage(self, *parts: nn.Module) -> Stage:
        """The stage that runs these parts in a row, of which the last is linear."""
        *adapter, last = self.layers(*parts)
        if last.activations:
            raise AfieldError("The head must end in a Linear layer, whose outputs are the logits.")
        head = Head(last.weight, last.bias)
        return Stage(self.data.default_readout, head, adapter=tuple(adapter))

    def state(self) -> dict[str, Tensor]:
        """All that training changes, not copied."""
        return {
            name: tensor.detach()
            for name, tensor in self.state_dict(keep_vars=True).items()
            if tensor.requires_grad or not isinstance(tensor, nn.Parameter)
        }

    def snapshot(self) -> dict[str, Tensor]:
        """A copy of the state."""
        return {name: tensor.clone() for name, tensor in self.state().items()}

    @torch.no_grad()
    def restore(self, state: dict[str, Tensor]) -> None:
        """Take on a state."""
        self.load_state_dict(state, strict=False)


class Optimiser:
    """Adam leaves a weight with no gradient alone, so one serves both adversaries."""

    def __init__(
        self, model: TrainableModel, options: Mapping[Tensor, dict[str, Any]], clip: float | None
    ) -> None:
        self._model, self._options, self._clip = model, options, clip
        groups: dict[str, dict[str, Any]] = {}
        for weight, own in options.items():
            groups.setdefault(repr(own), own | {"params": []})["params"].append(weight)
        self.adam = torch.optim.Adam(list(groups.values()), fused=True)

    def minimise(self, loss: Tensor, *parts: nn.Module) -> None:
        """Take a step on a loss, with these parts of the model or else all of it."""
        self.accumulate(loss, *parts)
        self.step()

    def accumulate(self, loss: Tensor, *parts: nn.Module) -> None:
        """Add a loss's gradient to those of the next step."""
        if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
            raise AfieldError(
                "A loss is a tensor of one number that has a gradient, such as "
                f"batch.risk(logits), not {loss!r:.60}."
            )
        torch.autograd.backward(loss, inputs=self.weights(*parts) if parts else None)
        self.record(loss)

    def record(self, loss: Tensor) -> None:
        """Count a loss among the step's metrics."""
        if not loss.isfinite():
            raise DivergedError("the loss is not finite")
        self._model.metrics["loss"] = self._model.metrics.get("loss", 0) + loss.item()

    def step(self) -> None:
        """Follow the gradients that have been added."""
        if self._clip:
            nn.utils.clip_grad_norm_(list(self._options), self._clip)
        self.adam.step()
        for weight in self._options:
            weight.grad = None

    def reset(self) -> None:
        """Reset Adam's moments, which a new penalty outdates."""
        self.adam.state.clear()

    def weights(self, *parts: nn.Module) -> list[Tensor]:
        """The weights of these parts that are trained."""
        return [weight for part in parts for weight in part.parameters() if weight in self._options]

    @contextmanager
    def looking_ahead(
        self, weights: Sequence[Tensor], gradients: Iterable[Tensor | None]
    ) -> Iterator[None]:
        """For a while, move the weights as a fresh Adam's first step would."""
        own = [weight.data for weight in weights]
        for weight, gradient in zip(weights, gradients, strict=True):
            if gradient is not None:
                options = self._options[weight]
                decayed = gradient + options["weight_decay"] * weight.data
                weight.data = weight.data - options["lr"] * decayed / (decayed.abs() + 1e-8)
        try:
            yield
        finally:
            for weight, data in zip(weights, own, strict=True):
                weight.data = data
