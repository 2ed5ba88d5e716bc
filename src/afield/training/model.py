"""What a method trains."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from afield.errors import AfieldError
from afield.heads.head import Head, Stage
from afield.heads.method import TrainingData
from afield.heads.network import Layer
from afield.training.sources import Sources
from afield.training.to_numpy import check_freezable, frozen_layers

USUAL_WIDTH = 256


class TrainableModel(nn.Module):
    """An encoder, an adapter and a head. A method adds its own parts as attributes.

    Attributes:
        classes: How many classes there are.
        domains: How many source domains there are.
        width: How many features the head reads.
        steps: How many steps the run has.

    """

    def __init__(
        self, data: TrainingData, sources: Sources, steps: int, width: int, dropout: float
    ) -> None:
        super().__init__()
        self.encoder, self.data, self.sources, self.steps = sources.backbone, data, sources, steps
        self.classes, self.domains = data.classes, len(sources.domains)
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

    def embed_mixed(self, inputs: Tensor, partners: Tensor, shares: Tensor) -> Tensor:
        """Embed a share of each row with the rest from its partner. Texts mix once encoded."""
        numeric = inputs.is_floating_point()
        rows = inputs if numeric else self.encoder(inputs)
        mixed = rows[partners].lerp(rows, shares.to(rows).view(-1, *[1] * (rows.ndim - 1)))
        features: Tensor = self.adapter(self.encoder(mixed) if numeric else mixed)
        return features

    def forward(self, inputs: Tensor) -> Tensor:
        """Each row's score for each class."""
        scores: Tensor = self.head(self.embed(inputs))
        return scores

    def layers(self, *parts: nn.Module) -> tuple[Layer, ...]:
        """These parts in a row, in NumPy, reading the encoder's features as they come."""
        encoder = self.encoder
        check_freezable(parts, encoder.width, encoder.device)
        scaling = None if encoder.mean is None else (encoder.mean, encoder.deviation)
        return frozen_layers(parts, encoder.width, scaling)

    def stage(self, *parts: nn.Module) -> Stage:
        """The stage that runs these parts in a row, of which the last is linear."""
        *adapter, last = self.layers(*parts)
        if last.activations:
            raise AfieldError("The head must end in a Linear layer, whose outputs are the scores.")
        return Stage(
            self.data.default_readout, Head(last.weight, last.bias), adapter=tuple(adapter)
        )

    def state(self) -> dict[str, Tensor]:
        """All that training changes, not copied."""
        return {
            name: tensor.detach()
            for name, tensor in self.state_dict(keep_vars=True).items()
            if tensor.requires_grad or not isinstance(tensor, nn.Parameter)
        }

    @torch.no_grad()
    def restore(self, state: dict[str, Tensor]) -> None:
        """Take on a state."""
        self.load_state_dict(state, strict=False)
