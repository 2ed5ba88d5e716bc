"""A linear map that is added to a head, fitted on some of a domain's rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from afield.adaptation.source import SourceStatistics
from afield.encoders.readout import Floats
from afield.heads.head import Head, Logits, Probabilities, softmax

Link = Callable[[Logits], Probabilities]


@dataclass(frozen=True, eq=False)
class TargetSpace:
    """Standardised coordinates about the target's mean."""

    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, features: Floats, source: SourceStatistics) -> "TargetSpace":
        """Those in which a source row has a length of about 1."""
        return cls(features.mean(axis=0), source.deviations * np.float32(features.shape[1] ** 0.5))

    def points(self, features: Floats) -> Floats:
        """These rows' coordinates."""
        return np.asarray((features - self.centre) / self.scale)

    def add_to(self, head: Head, update: Floats) -> Head:
        """The head plus a linear map of these coordinates, whose last row is its bias."""
        weight = update[:-1] / self.scale[:, None]
        bias = head.bias + update[-1] - self.centre @ weight
        return Head.of(head.weight + weight, bias, head.experts)


class LogisticUpdate:
    """L2-penalised logistic regression on given logits, by repeated ridge fits (Böhning 1992)."""

    def __init__(self, points: Floats, penalty: float, link: Link = softmax) -> None:
        self.design = design = np.pad(points, ((0, 0), (0, 1)), constant_values=1)
        self.link, self.penalty = link, penalty
        self._dual = len(design) < design.shape[1]
        gram = (self.kernel if self._dual else design.T @ design).astype(np.float64)
        self._inverse = np.linalg.inv(gram + penalty * np.eye(len(gram))).astype(np.float32)

    @cached_property
    def kernel(self) -> Floats:
        """The rows' inner products."""
        return np.asarray(self.design @ self.design.T)

    def fit(
        self, logits: Logits, labels: Probabilities, start: Logits, steps: int, noise: float = 0.0
    ) -> Floats:
        """The linear map to add to the logits. `start` is a first guess at what it adds.

        If a share `noise` of the labels is random, a row counts by the chance that its own is not.
        """
        rounded: list[Any] = [each.astype(np.float32) for each in (start, logits, labels)]
        change, logits, labels = rounded
        for _ in range(steps):
            probabilities = self.link(logits + change)
            gradient = labels - probabilities
            if noise:
                genuine = (1 - noise) * (labels * probabilities).sum(axis=1, keepdims=True)
                gradient *= genuine / (genuine + noise / labels.shape[1])
            goal = change + 2 * gradient
            solved = self._inverse @ (goal if self._dual else self.design.T @ goal)
            change = goal - self.penalty * solved if self._dual else self.design @ solved
        return np.asarray(self.design.T @ solved if self._dual else solved, np.float32)
