"""An encoder as the trainer sees it; here, one whose features are cached."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from afield.encoders.checkpoint import TunedWeights
from afield.encoders.readout import Floats

Rows = NDArray[np.intp]
_FEATURE_DROPOUT = 0.1
_REFERENCE_WIDTH = 768
_ROWS_MEASURED = 20_000


class TrainingDefaults(NamedTuple):
    """How a backbone is trained where the settings leave it open."""

    learning_rate: float
    encoder_rate: float
    batch_size: int
    min_steps: int


class Backbone(nn.Module):
    """Turns source rows, by their numbers, into features. Calling it takes what `prepare` gave."""

    defaults: TrainingDefaults
    device: torch.device
    width: int
    content_hashes: NDArray[np.uint64]
    identity: str  # with the hashes, all that sets its features apart
    mean: Tensor | None = None  # with `deviation`, what standardises its features
    deviation: Tensor

    def prepare(self, rows: Rows, seed: Sequence[int], *, second: bool = False) -> Tensor:
        """The inputs of one step, or a second view of them. On the CPU, from any thread."""
        raise NotImplementedError

    def features(self, rows: Rows) -> Floats:
        """These rows' features as prediction will compute them."""
        raise NotImplementedError

    def tuned(self) -> TunedWeights | None:
        """The weights that training has changed."""
        return None

    def standardised(self, features: Floats) -> Tensor:
        """Features as a method's layers read them."""
        rows = torch.tensor(features, device=self.device)
        return rows if self.mean is None else rows.sub_(self.mean).div_(self.deviation)


class FrozenBackbone(Backbone):
    """Cached features. Without encoded `views`, a second view loses a tenth of its features."""

    device = torch.device("cpu")  # a step is too small to repay a GPU

    def __init__(
        self,
        features: Floats,
        views: Floats | None,
        content_hashes: NDArray[np.uint64],
        *,
        standardise: bool,
    ) -> None:
        super().__init__()
        self._features, self._views, self.content_hashes = features, views, content_hashes
        self.width, self.identity = features.shape[1], f"frozen {views is None}"
        # Adam moves each weight alike, so a step moves a layer's output more, the wider its input.
        rate = 1e-3 * min(1.0, _REFERENCE_WIDTH / self.width) ** 1.5
        self.defaults = TrainingDefaults(rate, encoder_rate=0.0, batch_size=32, min_steps=500)
        measured = features[:: len(features) // _ROWS_MEASURED + 1]
        self._centre = measured.mean(axis=0, dtype=np.float64).astype(np.float32)
        if standardise:
            spread = measured.std(axis=0, dtype=np.float64)
            # A constant feature's spread is rounding error, which must not be blown up.
            spread[spread <= 1e-6 * np.abs(self._centre)] = np.inf
            self.mean, self.deviation = torch.tensor(self._centre), torch.tensor(spread).float()

    def prepare(self, rows: Rows, seed: Sequence[int], *, second: bool = False) -> Tensor:
        """The features themselves."""
        features = (self._views if second and self._views is not None else self._features)[rows]
        if second and self._views is None:
            dropped = np.random.default_rng(seed).random(features.shape) < _FEATURE_DROPOUT
            features = np.where(dropped, self._centre, features)
        return self.standardised(features)

    def forward(self, inputs: Tensor) -> Tensor:
        """There is nothing left to compute."""
        return inputs

    def features(self, rows: Rows) -> Floats:
        """As they were cached."""
        return self._features[rows]
