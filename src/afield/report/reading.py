"""A sample's rows as the model reads and answers them, with and without its correction."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from afield.encoders.readout import Floats, joined, readable, taps_of
from afield.methods.head import Scores
from afield.predictor import NoInputError, Predictor
from afield.report.sample import Sample

NOTHING_TO_READ = "No row has a readable input. Check the column, and the paths of any images."


@dataclass(frozen=True, eq=False)
class Reading:
    """The probabilities are those of `predict`, early exits and all."""

    sample: Sample
    features: Floats  # as the final head reads them
    before: Scores
    after: Scores

    def __getitem__(self, rows: Any) -> "Reading":
        return Reading(self.sample[rows], self.features[rows], self.before[rows], self.after[rows])


def read_sample(predictor: Predictor, sample: Sample) -> tuple[Reading, Reading, int]:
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
    reading = Reading(
        sample[rows],
        final.embed(joined(features, final.readout, whole)),
        replace(predictor, adaptation=None).probabilities(sample.inputs[rows]),
        predictor.probabilities(sample.inputs[rows]),
    )
    return reading[kept], reading[np.isin(rows, scored)], len(examined) - int(kept.sum())
