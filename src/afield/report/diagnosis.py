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
from afield.encoders.readout import Floats, readable, taps_of
from afield.errors import AfieldError, listing
from afield.predictor import NoInputError
from afield.report import distance
from afield.report.diagnostics import MeanAgainstMedian, mean_against_median
from afield.report.domain_map import DomainMap, draw_map
from afield.report.estimate import Estimate, Evidence, gather_evidence
from afield.report.labelled import Measured, measure
from afield.report.page import write_page
from afield.report.reference import Reference
from afield.report.rows import Row, highest, worth_labelling
from afield.report.sample import Sample
from afield.report.verdict import Verdict, judge, judge_unrelated
from afield.report.worksheet import write_worksheet

log = logging.getLogger(__name__)

_MOST_DOMAINS = 8
_NOTHING_TO_READ = "No row has a readable input. Check the column, and the paths of any images."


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
        raise NoInputError(_NOTHING_TO_READ)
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
            raise NoInputError(_NOTHING_TO_READ)
        self.model = model if keep else model.adapt(sample.inputs, balance=balance)
        self.kept = keep
        self._predictor = predictor = self.model.predictor_
        self._source_model = replace(predictor, adaptation=None)
        self._labelled, sample = sample[sample.scored], sample[sample.examined]
        # Every depth in one pass; what follows finds it in the cache.
        taps = taps_of(stage.readout for stage in predictor.stages)
        if not (whole := readable(predictor.features(sample.inputs, taps))).any():
            raise NoInputError(_NOTHING_TO_READ)
        self._sample = sample[whole]
        self._features = predictor.head_inputs(self._sample.inputs)
        # With any early exits, so that each row gets the answer that `predict` gives it.
        self._before = self._source_model.probabilities(self._sample.inputs)
        self._after = predictor.probabilities(self._sample.inputs)
        self._scores = tuple(
            either.final.head.scores(self._features) for either in (self._source_model, predictor)
        )
        self.rows, self.examined = sample.rows, int(whole.sum())
        self.empty = sample.empty + len(whole) - self.examined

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
        spoken = languages_of(self._sample.inputs) if known else []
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
        return distance.measure_likeness(self._predictor, self.reference, self._features, scores)

    @cached_property
    def distances(self) -> dict[str, distance.Distance]:
        """The MMD to each source domain, nearest first."""
        return distance.source_distances(
            self._predictor, self._features, self._shift, *self._scores
        )

    @cached_property
    def between_sources(self) -> float | None:
        """The usual MMD from one source domain to another; None if there is only one."""
        return distance.between_sources(self._predictor)

    @cached_property
    def map(self) -> DomainMap:
        """A t-SNE map of the sources and this domain."""
        return draw_map(self._predictor, self._features, self._shift, self._before, self._after)

    @property
    def class_shares(self) -> dict[Any, float]:
        """Each class's estimated share of the domain: its share of the corrected predictions."""
        counts = np.bincount(self._after.argmax(axis=1), minlength=len(self.model.classes_))
        return self._by_class(counts / self.examined)

    @property
    def source_shares(self) -> dict[Any, float]:
        """Each class's share of the training rows."""
        return self._by_class(self._predictor.source.shares)

    @property
    def changes(self) -> dict[tuple[Any, Any], int]:
        """How often the correction changed one prediction to another, commonest first."""
        old, new = (self._labels(either) for either in (self._before, self._after))
        return dict(Counter(p for p in zip(old, new, strict=True) if p[0] != p[1]).most_common())

    @cached_property
    def changed(self) -> list[Row]:
        """The rows whose prediction the correction changed most firmly."""
        changed = self._before.argmax(axis=1) != self._after.argmax(axis=1)
        return self._listed(
            highest(self._after.max(axis=1), self._distinct[changed[self._distinct]])
        )

    @cached_property
    def least_certain(self) -> list[Row]:
        """The rows with the lowest confidence."""
        return self._listed(highest(-self._after.max(axis=1), self._distinct))

    @cached_property
    def most_unusual(self) -> list[Row]:
        """The rows that are farthest from every source row."""
        return self._listed(highest(self._unusualness, self._distinct))

    @cached_property
    def to_label(self) -> list[Row]:
        """The rows whose labels would teach the model most."""
        points = self._predictor.source.standardised(self._features[self._distinct])
        doubts = 1 - self._after[self._distinct].max(axis=1)
        return self._listed(self._distinct[worth_labelling(points, doubts)])

    @cached_property
    def expert_weights(self) -> dict[str, float] | None:
        """DDN's mean weight on each source's expert; None for a model with no experts."""
        if (experts := self._predictor.final.head.experts) is None:
            return None
        weights = experts.shares(self._features).mean(axis=0).tolist()
        return dict(zip(self.model.domains_, weights, strict=False))

    @cached_property
    def mean_against_median(self) -> dict[str, MeanAgainstMedian]:
        """The statistics of the "source" and of the "target"."""
        head = self._source_model.final.head
        weight = head.experts.weights.mean(axis=0) if head.experts else head.weight
        sides = {"source": self._predictor.source.sample, "target": self._features}
        return {name: mean_against_median(rows, weight) for name, rows in sides.items()}

    @cached_property
    def measured(self) -> Measured | None:
        """The scores, confusion matrix and calibration; None if no row has a label."""
        inputs, labels = self._labelled.inputs, self._labelled.labels
        after = self._predictor.probabilities(inputs)
        if not (whole := ~np.isnan(after[:, 0])).any():
            return None
        before = self._source_model.probabilities(inputs[whole])
        return measure(labels[whole], before, after[whole], self.model.classes_)

    @property
    def correction(self) -> str:
        """The name of the correction that the model has."""
        assert self._predictor.adaptation is not None
        return self._predictor.adaptation.correction

    @property
    def _shift(self) -> Floats | None:
        """What a shift adds to these rows. A saved model keeps only its effect on the head."""
        source, features = self._predictor.source, self._features
        if self.kept or self.correction not in ("mean", "median"):
            return None
        if self.correction == "mean":
            return np.asarray(source.centroid - features.mean(axis=0), np.float32)
        return np.asarray(source.median - np.median(features, axis=0))

    @cached_property
    def _distinct(self) -> Codes:
        """The first of each input's copies, so that no list repeats a row."""
        lots = Inputs("features", self._features).lots()
        return np.sort(np.unique(lots, return_index=True)[1])

    @cached_property
    def _unusualness(self) -> Any:
        return distance.unusualness(self._predictor, self._features)

    def _labels(self, probabilities: Any) -> list[Any]:
        return list(self.model.classes_[probabilities.argmax(axis=1)].tolist())

    def _by_class(self, values: Any) -> dict[Any, float]:
        return dict(zip(self.model.classes_.tolist(), values.tolist(), strict=True))

    def _listed(self, rows: Codes) -> list[Row]:
        sample = self._sample[rows]
        columns = (
            sample.numbers.tolist(),
            sample.inputs.items,
            self._labels(self._after[rows]),
            self._after[rows].max(axis=1).tolist(),
            self._labels(self._before[rows]),
            self._unusualness[rows].tolist(),
            sample.captions,
        )
        return [Row(*values) for values in zip(*columns, strict=True)]
