"""A model's answers to a domain's rows, with and without its correction."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from afield.encoders.readout import Floats, joined, readable, taps_of
from afield.heads.head import Logits
from afield.model import Model, NoInputError
from afield.report.domain_sample import DomainSample

NOTHING_TO_READ = "No row has a readable input. Check the column, and the paths of any images."


@dataclass(frozen=True, eq=False)
class Answers:
    """The probabilities are those of `predict`, early exits and all."""

    sample: DomainSample
    features: Floats  # as the final head reads them
    before: Logits
    after: Logits

    def __getitem__(self, rows: Any) -> "Answers":
        return Answers(self.sample[rows], self.features[rows], self.before[rows], self.after[rows])

    @property
    def changed(self) -> np.ndarray:
        """Whether the correction changed each row's prediction."""
        return np.asarray(self.before.argmax(axis=1) != self.after.argmax(axis=1))


def answer(predictor: Model, sample: DomainSample) -> tuple[Answers, Answers, int]:
    """The rows to examine, the labelled rows to score, and how many of the former are broken."""
    examined, scored = sample.examined, sample.scored
    rows, final = np.union1d(examined, scored), predictor.final
    # Every depth in one pass; the probabilities then find it in the cache.
    taps = taps_of(stage.readout for stage in predictor.stages)
    features = predictor.features(sample.inputs[rows], taps)
    whole = readable(features)
    rows = rows[whole]
    if not (kept := np.isin(rows, examined)).any():
        raise NoInputError(NOTHING_TO_READ)
    answers = Answers(
        sample[rows],
        final.embed(joined(features, final.readout, whole)),
        replace(predictor, adaptation=None).predict(sample.inputs[rows]).probabilities,
        predictor.predict(sample.inputs[rows]).probabilities,
    )
    return answers[kept], answers[np.isin(rows, scored)], len(examined) - int(kept.sum())
