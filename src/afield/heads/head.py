"""A head maps features to logits; a stage is a head with the encoder layers that it reads."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.encoders.readout import Features, Floats, Readout, joined
from afield.heads.network import Context, Layer, run_layers, unit
from afield.heads.ngrams import NGRAM_LOGITS

Logits = NDArray[np.float64]
"""A row for each input and a column for each class: log-probabilities, up to a constant."""
Probabilities = NDArray[np.float64]

IMPOSSIBLE = -1e12
"""The logit of a class that a head never saw is below this."""
MIN_PROBABILITY = 1e-30
_BATCH_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Experts:
    """DDN's linear classifier for each source, gated by a row's cosine with its prototype."""

    weights: Floats  # sources x features x classes
    biases: Floats
    prototypes: Floats  # each of length 1 / temperature
    shift: Floats  # added to every row
    projections: tuple[tuple[Layer, ...], ...] = ()  # of a row, which replace the prototypes
    temperature: float = 1.0  # of the cosines with those projections

    def shares(self, features: NDArray[Any]) -> Probabilities:
        """Each row's weight on each expert."""
        rows = features.astype(np.float64) + self.shift
        if not self.projections:
            return softmax(unit(rows) @ self.prototypes.T)
        projected = (unit(run_layers(layers, rows)) for layers in self.projections)
        cosines = [(unit(rows) * each).sum(axis=-1) for each in projected]
        return softmax(np.stack(cosines, axis=-1) / self.temperature)

    def logits(self, features: NDArray[Any]) -> Logits:
        """The log of the mixed probabilities."""
        rows, shares = features.astype(np.float64) + self.shift, self.shares(features)
        mixed = sum(
            shares[..., source, None] * softmax(rows @ weight + self.biases[source])
            for source, weight in enumerate(self.weights)
        )
        return np.asarray(np.log(mixed + MIN_PROBABILITY))


@dataclass(frozen=True, eq=False)
class Head:
    """Features to logits: a linear map, features x classes, plus any experts' logits."""

    weight: Floats
    bias: Floats
    experts: Experts | None = None

    @classmethod
    def of(cls, weight: Any, bias: Any, experts: Experts | None = None) -> "Head":
        """A head in float32, as it is saved, so that saving changes no answer."""
        weight, bias = (np.ascontiguousarray(part, np.float32) for part in (weight, bias))
        return cls(weight, bias, experts)

    def logits(self, features: NDArray[Any]) -> Logits:
        """In float64, where the order of summing, which varies with the batch, leaves no trace."""
        linear = features.astype(np.float64) @ self.weight + self.bias
        return np.asarray(linear + self.experts.logits(features) if self.experts else linear)

    def rescaled(self, scale: Any, offset: Any = 0.0) -> "Head":
        """The head whose linear logits are `scale` times these, plus `offset`."""
        return Head.of(self.weight * scale, self.bias * scale + offset, self.experts)

    def shifted(self, shift: Any) -> "Head":
        """The head that adds this vector to every row first."""
        experts = self.experts and replace(
            self.experts, shift=(self.experts.shift + shift).astype(np.float32)
        )
        return Head.of(self.weight, self.bias + shift @ self.weight, experts)


@dataclass(frozen=True, eq=False)
class Stage:
    """A head at one depth. A row exits here if its top-2 margin is over `margin`."""

    readout: Readout
    head: Head
    margin: float = 0.0
    margin_factor: float = 0.0  # `margin` over the error with which it predicts the final margin
    adapter: tuple[Layer, ...] = ()
    context: Context | None = None
    ngram_columns: int = 0  # how many of its last features are the n-gram head's logits

    @property
    def width(self) -> int:
        """How many features it reads."""
        return len((self.adapter[0] if self.adapter else self.head).weight)

    def join(self, features: Features, rows: Any = slice(None)) -> Floats:
        """What it reads of these rows, as one matrix."""
        taps = (*self.readout, NGRAM_LOGITS) if self.ngram_columns else self.readout
        return joined(features, taps, rows)

    def embed(self, features: Floats) -> Floats:
        """The head's input, which is what a correction works on."""
        if not self.adapter:
            return features
        blocks = np.array_split(features, len(features) // _BATCH_ROWS + 1)
        return np.vstack([run_layers(self.adapter, rows).astype(np.float32) for rows in blocks])

    def logits(self, features: Floats) -> Logits:
        """From the encoder's features."""
        return self.head.logits(run_layers(self.adapter, features) if self.adapter else features)

    def with_context(self, features: Floats) -> "Stage":
        """The stage for the domain of these rows. Only one with a context differs."""
        if self.context is None:
            return self
        return replace(
            self.add_bias(self.context.into, self.context.change(features)), context=None
        )

    def add_bias(self, layer: int, change: Any) -> "Stage":
        """With this added to the bias of an adapter's layer; one past the last is the head."""
        parts: list[Any] = [*self.adapter, self.head]
        parts[layer] = replace(parts[layer], bias=(parts[layer].bias + change).astype(np.float32))
        return replace(self, adapter=tuple(parts[:-1]), head=parts[-1])

    def scaled(self, scale: float) -> "Stage":
        """The stage whose linear logits are `scale` times these, in every domain."""
        context = self.context
        if context and context.into == len(self.adapter):
            context = replace(context, weight=context.weight * np.float32(scale))
        return replace(self, head=self.head.rescaled(scale), context=context)


def softmax(logits: NDArray[Any]) -> Probabilities:
    """Along the last axis."""
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=-1, keepdims=True))


def sigmoid(logits: NDArray[Any]) -> Probabilities:
    """Each label's own probability, where a row may have several."""
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * logits))


def top2_margin(logits: Logits) -> Logits:
    """How far each row's largest logit is above its second."""
    best = np.partition(logits, -2, axis=1)
    return np.asarray(best[:, -1] - best[:, -2])
