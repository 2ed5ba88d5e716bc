"""Can this model be trusted on that data? All that a report says, as Python values."""

import logging
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from afield.classifier import Classifier
from afield.corrections.registry import find_correction
from afield.data.classes import Codes, as_column
from afield.data.inputs import Inputs, as_inputs
from afield.data.languages import languages_of
from afield.encoders.readout import Floats
from afield.errors import AfieldError, listing
from afield.methods.head import Scores
from afield.predictor import NoInputError
from afield.report import distance
from afield.report.diagnostics import MeanAgainstMedian, mean_against_median
from afield.report.domain_map import DomainMap, draw_map
from afield.report.estimate import Estimate, Evidence, gather_evidence
from afield.report.labelled import Measured, measure
from afield.report.page import write_page
from afield.report.reading import NOTHING_TO_READ, read_sample
from afield.report.reference import Reference
from afield.report.rows import Row, highest, worth_labelling
from afield.report.sample import Sample
from afield.report.verdict import Verdict, judge, judge_unrelated
from afield.report.worksheet import write_worksheet

log = logging.getLogger(__name__)

_MOST_DOMAINS = 8


def diagnose(
    model: Classifier,
    inputs: Any,
    labels: Any = None,
    *,
    balance: Mapping[Any, float] | None = None,
) -> "Diagnosis":
    """Judge a model on the inputs of one new domain.

    The model is adapted to them first, as by `adapt`, unless it is adapted already and no
    `balance` is given. `labels` may have gaps; they feed `Diagnosis.measured` and nothing else.
    """
    if not isinstance(model, Classifier):
        raise AfieldError("diagnose takes a Classifier. Open a saved one with afield.load.")
    keep = model.class_shares_ is not None and balance is None
    given = as_inputs(inputs, model.predictor_.encoder.spec.kind)
    column = None if labels is None else as_column(labels, len(given), "labels")
    return Diagnosis(model, Sample.whole(given, np.arange(len(given)), column), balance, keep=keep)


def diagnose_domains(
    model: Classifier,
    samples: Mapping[str, Sample],
    balance: Mapping[Any, Any] | None,
    *,
    keep: bool,
) -> dict[str, "Diagnosis"]:
    """Judge the largest domains that have inputs. `keep` takes an adapted model as it is."""
    found: dict[str, Diagnosis] = {}
    for name in sorted(samples, key=lambda name: -samples[name].rows):
        if len(found) < _MOST_DOMAINS:
            with suppress(NoInputError):
                found[name] = Diagnosis(model, samples[name], balance, keep=keep)
    if not found:
        raise NoInputError(NOTHING_TO_READ)
    if left_out := [name for name in samples if name not in found]:
        log.warning(
            "A report covers the %d largest domains that have inputs, so it leaves out %s.",
            _MOST_DOMAINS,
            listing(left_out, 5),
        )
    return found


def rows_to_adapt(model: Classifier, balance: Mapping[Any, Any] | None, inputs: Inputs) -> Codes:
    """The rows that `adapt` would read, which a sample must keep."""
    predictor = model.predictor_
    name = find_correction(model.correction, predictor.summary.correction, balance is not None)
    return predictor.rows_to_read(inputs, name)


class Diagnosis:
    """What can be said of a model on one domain, from at most 2,000 of its rows.

    Each part is worked out when it is first asked for. `diagnose` makes one.

    Attributes:
        model: The adapted model that is judged.
        kept: Whether it came adapted, perhaps to other rows.
        rows: How many rows the domain has.
        empty: How many of them have no input, with the broken images that were met.
        examined: How many were looked at.

    """

    def __init__(
        self, model: Classifier, sample: Sample, balance: Mapping[Any, Any] | None, *, keep: bool
    ) -> None:
        sample = sample.narrowed(partial(rows_to_adapt, model, balance))
        if not len(sample.inputs):
            raise NoInputError(NOTHING_TO_READ)
        self.model = model if keep else model.adapt(sample.inputs, balance=balance)
        self.kept = keep
        self._predictor = predictor = self.model.predictor_
        self._reading, self._labelled, broken = read_sample(predictor, sample)
        self.rows, self.empty = sample.rows, sample.empty + broken
        self.examined = len(self._reading.features)

    def __repr__(self) -> str:
        return f"<Diagnosis: {self.summary}>"

    @property
    def summary(self) -> str:
        """The verdict and the expected accuracy, in a line."""
        if self.verdict.unrelated:
            return f"{self.verdict.headline}: it looks unrelated to the training data."
        expected, low, high = vars(self.accuracy).values()
        return (
            f"{self.verdict.headline}. Expected accuracy {expected:.0%} ({low:.0%} to {high:.0%})."
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one HTML file, whole or not at all."""
        write_page(path, {"": self})

    def save_to_label(self, path: str | os.PathLike[str]) -> None:
        """Write `to_label` as a table with an empty label column, for `adapt --use-labels`."""
        write_worksheet(path, {"": self})

    @cached_property
    def verdict(self) -> Verdict:
        """Whether to trust the model, and why."""
        if unrelated := judge_unrelated(self.likeness, self.examined):
            return unrelated
        known = self._predictor.summary.languages
        spoken = languages_of(self._reading.sample.inputs) if known else []
        return judge(
            self.accuracy,
            self.likeness,
            rows=self.examined,
            classes=len(self.model.classes_),
            basis=self.reference.basis,
            new_languages=[code for code in spoken if code not in known],
        )

    @cached_property
    def accuracy(self) -> Estimate:
        """The expected accuracy and its range, which for unrelated data starts at 0."""
        estimate = self.evidence.estimate()
        return (
            replace(estimate, low=0.0)
            if judge_unrelated(self.likeness, self.examined)
            else estimate
        )

    @cached_property
    def evidence(self) -> Evidence:
        """What the expected accuracy rests on."""
        before, after = self._scores
        return gather_evidence(before, after, self._predictor.source, self.reference)

    @cached_property
    def reference(self) -> Reference:
        """How the model did on source rows."""
        return Reference.of(self._predictor)

    @cached_property
    def likeness(self) -> distance.Likeness:
        """The signs by which unrelated data is told."""
        scores, _ = self._scores
        return distance.measure_likeness(
            self._predictor, self.reference, self._reading.features, scores
        )

    @cached_property
    def distances(self) -> dict[str, distance.Distance]:
        """The MMD to each source domain, nearest first."""
        return distance.source_distances(
            self._predictor, self._reading.features, self._shift, *self._scores
        )

    @cached_property
    def between_sources(self) -> float | None:
        """The usual MMD from one source domain to another; None if there is only one."""
        return distance.between_sources(self._predictor)

    @cached_property
    def map(self) -> DomainMap:
        """A t-SNE map of the sources and this domain."""
        return draw_map(
            self._predictor,
            self._reading.features,
            self._shift,
            self._reading.before,
            self._reading.after,
        )

    @property
    def class_shares(self) -> dict[Any, float]:
        """Each class's estimated share of the domain: its share of the corrected predictions."""
        counts = np.bincount(self._reading.after.argmax(axis=1), minlength=len(self.model.classes_))
        return self._by_class(counts / self.examined)

    @property
    def source_shares(self) -> dict[Any, float]:
        """Each class's share of the training rows."""
        return self._by_class(self._predictor.source.shares)

    @property
    def changes(self) -> dict[tuple[Any, Any], int]:
        """How often the correction changed one prediction to another, commonest first."""
        old, new = (self._labels(either) for either in (self._reading.before, self._reading.after))
        return dict(Counter(p for p in zip(old, new, strict=True) if p[0] != p[1]).most_common())

    @cached_property
    def changed(self) -> list[Row]:
        """The rows whose prediction the correction changed most firmly."""
        changed = self._reading.before.argmax(axis=1) != self._reading.after.argmax(axis=1)
        return self._listed(
            highest(self._reading.after.max(axis=1), self._distinct[changed[self._distinct]])
        )

    @cached_property
    def least_certain(self) -> list[Row]:
        """The rows with the lowest confidence."""
        return self._listed(highest(-self._reading.after.max(axis=1), self._distinct))

    @cached_property
    def most_unusual(self) -> list[Row]:
        """The rows that are farthest from every source row."""
        return self._listed(highest(self._unusualness, self._distinct))

    @cached_property
    def to_label(self) -> list[Row]:
        """The rows whose labels would teach the model most."""
        points = self._predictor.source.standardised(self._reading.features[self._distinct])
        doubts = 1 - self._reading.after[self._distinct].max(axis=1)
        return self._listed(self._distinct[worth_labelling(points, doubts)])

    @cached_property
    def expert_weights(self) -> dict[str, float] | None:
        """DDN's mean weight on each source's expert; None for a model with no experts."""
        if (experts := self._predictor.final.head.experts) is None:
            return None
        weights = experts.shares(self._reading.features).mean(axis=0).tolist()
        return dict(zip(self.model.domains_, weights, strict=False))

    @cached_property
    def mean_against_median(self) -> dict[str, MeanAgainstMedian]:
        """The statistics of the "source" and of the "target"."""
        head = self._predictor.stages[-1].head
        weight = head.experts.weights.mean(axis=0) if head.experts else head.weight
        sides = {"source": self._predictor.source.sample, "target": self._reading.features}
        return {name: mean_against_median(rows, weight) for name, rows in sides.items()}

    @cached_property
    def measured(self) -> Measured | None:
        """The scores, confusion matrix and calibration; None if no row has a label."""
        known = self._labelled
        if not len(known.after):
            return None
        return measure(known.sample.labels, known.before, known.after, self.model.classes_)

    @property
    def correction(self) -> str:
        """The name of the correction that the model has."""
        assert self._predictor.adaptation is not None
        return self._predictor.adaptation.correction

    @property
    def _shift(self) -> Floats | None:
        """What a shift adds to these rows. A saved model keeps only its effect on the head."""
        source, features = self._predictor.source, self._reading.features
        if self.kept or self.correction not in ("mean", "median"):
            return None
        if self.correction == "mean":
            return np.asarray(source.centroid - features.mean(axis=0), np.float32)
        return np.asarray(source.median - np.median(features, axis=0))

    @cached_property
    def _scores(self) -> tuple[Scores, Scores]:
        """The final head's, before and after the correction."""
        before, after = self._predictor.stages[-1].head, self._predictor.final.head
        return before.scores(self._reading.features), after.scores(self._reading.features)

    @cached_property
    def _distinct(self) -> Codes:
        """The first of each input's copies, so that no list repeats a row."""
        lots = Inputs("features", self._reading.features).lots()
        return np.sort(np.unique(lots, return_index=True)[1])

    @cached_property
    def _unusualness(self) -> Scores:
        return distance.unusualness(self._predictor, self._reading.features)

    def _labels(self, probabilities: Scores) -> list[Any]:
        return list(self.model.classes_[probabilities.argmax(axis=1)].tolist())

    def _by_class(self, values: Scores) -> dict[Any, float]:
        return dict(zip(self.model.classes_.tolist(), values.tolist(), strict=True))

    def _listed(self, rows: Codes) -> list[Row]:
        sample = self._reading.sample[rows]
        columns = (
            sample.numbers.tolist(),
            sample.inputs.items,
            self._labels(self._reading.after[rows]),
            self._reading.after[rows].max(axis=1).tolist(),
            self._labels(self._reading.before[rows]),
            self._unusualness[rows].tolist(),
            sample.captions,
        )
        return [Row(*values) for values in zip(*columns, strict=True)]
