"""Can this model be trusted on that data? All that a report says, as Python values."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from afield.classifier import Classifier
from afield.encoders.readout import Floats
from afield.errors import AfieldError, listing
from afield.heads.head import Logits
from afield.io.classes import as_column
from afield.model import NoInputError
from afield.report import distance
from afield.report.diagnostics import MeanAgainstMedian, mean_against_median
from afield.report.distance import DomainMap, draw_map
from afield.report.estimate import Estimate, Evidence, SourceBaseline, gather_evidence
from afield.report.labelled import Measured, measure
from afield.report.ood import OodSigns, measure_ood
from afield.report.page import write_page
from afield.report.rows import Row, RowLists
from afield.report.sample import NOTHING_TO_READ, DomainSample, answer
from afield.report.verdict import Verdict, judge, judge_unrelated, lowest_accuracy
from afield.report.worksheet import write_worksheet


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
    keep = model.adapted_ and balance is None
    given = model.model_.inputs(inputs)
    column = None if labels is None else as_column(labels, len(given), "labels")
    return Diagnosis(
        model, DomainSample.whole(given, np.arange(len(given)), column), balance, keep=keep
    )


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
        self,
        model: Classifier,
        sample: DomainSample,
        balance: Mapping[Any, Any] | None,
        *,
        keep: bool,
    ) -> None:
        sample = sample.narrowed(model, balance)
        if not len(sample.inputs):
            raise NoInputError(NOTHING_TO_READ)
        self.model = model if keep else model.adapt(sample.inputs, balance=balance)
        self.kept = keep
        self._predictor = predictor = self.model.model_
        self._answers, self._labelled, broken = answer(predictor, sample)
        self.rows, self.empty = sample.rows, sample.empty + broken
        self.examined = len(self._answers.features)

    def __repr__(self) -> str:
        return f"<Diagnosis: {self.summary}>"

    @property
    def summary(self) -> str:
        """The verdict and the expected accuracy, in a line."""
        if self.verdict.unrelated:
            return f"{self.verdict.headline}. {self.verdict.reasons[0]}"
        expected, low, high = vars(self.accuracy).values()
        return (
            f"{self.verdict.headline}. Expected accuracy {expected:.0%} ({low:.0%} to {high:.0%})."
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one HTML file, whole or not at all."""
        write_page(path, {"": self})

    def save_to_label(self, path: str | os.PathLike[str]) -> None:
        """Write `to_label` as a table with an empty label column, for `adapt --labels`."""
        write_worksheet(path, {"": self})

    @cached_property
    def verdict(self) -> Verdict:
        """Whether to trust the model, and why."""
        if unrelated := judge_unrelated(self.likeness, self.examined):
            return unrelated
        classes, basis = len(self.model.classes_), self.baseline.basis
        return judge(self.accuracy, self.likeness, rows=self.examined, classes=classes, basis=basis)

    @cached_property
    def accuracy(self) -> Estimate:
        """The expected accuracy and its range."""
        return self.evidence.estimate()

    @cached_property
    def evidence(self) -> Evidence:
        """What the expected accuracy rests on."""
        classes, basis = len(self.model.classes_), self.baseline.basis
        floor = lowest_accuracy(self.likeness, rows=self.examined, classes=classes, basis=basis)
        return gather_evidence(*self._scores, self._predictor.source, self.baseline, floor)

    @cached_property
    def baseline(self) -> SourceBaseline:
        """How the model did on source rows."""
        return SourceBaseline.of(self._predictor)

    @cached_property
    def likeness(self) -> OodSigns:
        """The signs by which unrelated data is told."""
        scores, _ = self._scores
        return measure_ood(self._predictor, self.baseline, self._answers, scores)

    @cached_property
    def distances(self) -> dict[str, distance.Distance]:
        """The MMD to each source domain, nearest first."""
        return distance.source_distances(
            self._predictor, self._answers.features, self._shift, *self._scores
        )

    @cached_property
    def between_sources(self) -> float | None:
        """The usual MMD from one source domain to another; None if there is only one."""
        return distance.between_sources(self._predictor)

    @cached_property
    def map(self) -> DomainMap:
        """A t-SNE map of the sources and this domain."""
        return draw_map(self._predictor, self._answers, self._shift)

    @property
    def class_shares(self) -> dict[Any, float]:
        """Each class's estimated share of the domain, as in `Classifier.class_shares_`.

        A model that came adapted may have seen other rows, so its predictions are counted.
        """
        if not self.kept and (shares := self.model.class_shares_):
            return shares
        counts = np.bincount(self._answers.after.argmax(axis=1), minlength=len(self.model.classes_))
        return self._by_class(counts / self.examined)

    @property
    def source_shares(self) -> dict[Any, float]:
        """Each class's share of the training rows."""
        return self._by_class(self._predictor.source.shares)

    @property
    def changes(self) -> dict[tuple[Any, Any], int]:
        """How often the correction changed one prediction to another, commonest first."""
        return self._lists.changes()

    @cached_property
    def changed(self) -> list[Row]:
        """The rows whose prediction the correction changed most firmly."""
        return self._lists.changed()

    @cached_property
    def least_certain(self) -> list[Row]:
        """The rows with the lowest confidence."""
        return self._lists.least_certain()

    @cached_property
    def most_unusual(self) -> list[Row]:
        """The rows that are farthest from every source row."""
        return self._lists.most_unusual()

    @cached_property
    def to_label(self) -> list[Row]:
        """Rows that stand for the domain, and so are the ones to label."""
        return self._lists.to_label()

    @cached_property
    def expert_weights(self) -> dict[str, float] | None:
        """DDN's mean weight on each source's expert; None for a model with no experts."""
        if (experts := self._predictor.final.head.experts) is None:
            return None
        weights = experts.shares(self._answers.features).mean(axis=0).tolist()
        return dict(zip(self.model.domains_, weights, strict=False))

    @cached_property
    def mean_against_median(self) -> dict[str, MeanAgainstMedian]:
        """The statistics of the "source" and of the "target"."""
        head = self._predictor.stages[-1].head
        weight = head.experts.weights.mean(axis=0) if head.experts else head.weight
        sides = {"source": self._predictor.source.sample, "target": self._answers.features}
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
        source, features = self._predictor.source, self._answers.features
        if self.kept or self.correction not in ("mean", "median"):
            return None
        if self.correction == "mean":
            return np.asarray(source.centroid - features.mean(axis=0), np.float32)
        return np.asarray(source.median - np.median(features, axis=0))

    @cached_property
    def _scores(self) -> tuple[Logits, Logits]:
        """The final head's, before and after the correction."""
        before, after = self._predictor.stages[-1].head, self._predictor.final.head
        return before.logits(self._answers.features), after.logits(self._answers.features)

    @cached_property
    def _lists(self) -> RowLists:
        return RowLists(self._predictor, self._answers)

    def _by_class(self, values: Logits) -> dict[Any, float]:
        return dict(zip(self.model.classes_.tolist(), values.tolist(), strict=True))


log = logging.getLogger(__name__)

_MOST_DOMAINS = 8


def diagnose_domains(
    model: Classifier,
    samples: Mapping[str, DomainSample],
    balance: Mapping[Any, Any] | None,
    *,
    keep: bool,
) -> dict[str, Diagnosis]:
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
