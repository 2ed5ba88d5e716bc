"""Can this model be trusted on that data? All that a report says, as Python values."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from afield.adaptation.target import DistinctInputs
from afield.classifier import Classifier
from afield.deploy.batch.reading import LabelTable, assess_domain
from afield.deploy.batch.sampling import Sample
from afield.encoders.readout import Floats
from afield.errors import AfieldError, listing
from afield.io.classes import has_label
from afield.io.inputs import Hashes
from afield.model import NoInputError
from afield.report import distance
from afield.report.diagnostics import MeanAgainstMedian, mean_against_median
from afield.report.labelled import Measured, measure
from afield.report.ood import OodScores, measure_ood
from afield.report.page import write_page
from afield.report.rows import Row, RowLists
from afield.report.sample import (
    NOTHING_TO_READ,
    Answers,
    DomainSample,
    ScoredRows,
    sample_size,
    usable_balance,
)
from afield.report.verdict import Context, Verdict
from afield.report.worksheet import write_worksheet
from afield.uncertainty.accuracy import Basis, SourceBaseline
from afield.uncertainty.checks import checked_run, reserved_for_checks
from afield.uncertainty.intervals import Estimate
from afield.uncertainty.thresholds import Threshold

log = logging.getLogger(__name__)

_MOST_DOMAINS = 8
_ROWS_TO_LABEL, _ROWS_TO_CHECK = 20, 300


def diagnose(
    model: Classifier,
    inputs: Any,
    labels: Any = None,
    *,
    balance: Mapping[Any, float] | None = None,
) -> "Diagnosis":
    """Judge a model on the inputs of one new domain.

    The model is adapted to them first, as by `adapt`, unless it is adapted already and no
    `balance` is given. `labels` may have gaps. Those of a random sample, as `suggest` draws with
    `purpose="check"`, or of all the rows, measure the model. Any others teach it.
    """
    if not isinstance(model, Classifier):
        raise AfieldError("diagnose takes a Classifier. Open a saved one with afield.load.")
    given, table, labelled = model.model_.inputs(inputs), None, np.zeros(0, np.uint64)
    column = None if labels is None else model.model_.label_space.column(labels, len(given))
    if column is not None and (rows := has_label(column) & given.present).any():
        table = LabelTable(given[rows], column[rows].astype(object), np.full(rows.sum(), ""))
        answered = DistinctInputs.of(given, given.present).last_row(rows) >= 0
        if checked_run(answered) < len(answered):  # Else a sample of the checks will do.
            labelled = table.inputs.content_hashes()
    size = sample_size(model, balance, len(labelled))
    sample = DomainSample.whole(given, column).narrowed(size, labelled)
    in_data = given.content_hashes() if table else labelled
    return Diagnosis(
        model, "", sample, table, in_data, balance, keep=model.adapted_ and balance is None
    )


def diagnose_domains(
    model: Classifier,
    samples: Mapping[str, DomainSample],
    table: LabelTable | None,
    balance: Mapping[Any, Any] | None,
    *,
    keep: bool,
) -> dict[str, "Diagnosis"]:
    """Judge the first domains that have inputs. `keep` takes an adapted model as it is."""
    found: dict[str, Diagnosis] = {}
    in_data = np.concatenate([sample.inputs.content_hashes() for sample in samples.values()])
    for name, sample in samples.items():
        if len(found) < _MOST_DOMAINS:
            with suppress(NoInputError):
                found[name] = Diagnosis(model, name, sample, table, in_data, balance, keep=keep)
    if not found:
        raise NoInputError(NOTHING_TO_READ)
    if left_out := [name for name in samples if name not in found]:
        log.warning(
            "A report covers the %d largest domains that have inputs, so it leaves out %s.",
            _MOST_DOMAINS,
            listing(left_out, 5),
        )
    return found


class Diagnosis(RowLists):
    """What can be said of a model on one domain, from a sample of its rows.

    Each part is worked out when it is first asked for. `diagnose` makes one.

    Attributes:
        model: The model that is judged: adapted, and taught with the labels that are no checks.
        kept: Whether it came adapted, perhaps to other rows, and was left as it was.
        rows: How many rows the domain has.
        empty: How many of them have no input, with the broken images that were met.
        examined: How many were looked at.
        taught: How many labels the model has learnt from.

    """

    def __init__(
        self,
        model: Classifier,
        name: str,
        sample: DomainSample,
        table: LabelTable | None,
        in_data: Hashes,
        balance: Mapping[Any, Any] | None,
        *,
        keep: bool,
    ) -> None:
        if not len(sample.inputs):
            raise NoInputError(NOTHING_TO_READ)
        own = Sample(name, sample.inputs, sample.rows - sample.empty)
        assess = partial(assess_domain, model, own, in_data=in_data, keep=keep)
        self._assessment = assess(table, balance=balance)
        self._without_labels = partial(assess, None, balance=usable_balance(model, balance, None))
        self._labels = table.labels_for(own.inputs, name) if table else np.full(len(own), None)
        self.model, self._sample = self._assessment.model, sample
        self.kept, self.taught = self.model is model, self.model.model_.labels_learnt

        local = self.model.model_
        features, after = local.head_inputs(sample.inputs), self._assessment.predictions
        if not (read := after.present).any():
            raise NoInputError(NOTHING_TO_READ)
        before = local.unadapted.predict(sample.inputs[read])
        super().__init__(local, Answers(sample[read], features[read], before, after[read]))
        self.rows, self.examined = sample.rows, int(self._answers.counts.sum())
        self.empty = sample.empty + int((~read).sum())

    def __repr__(self) -> str:
        return f"<Diagnosis: {self.summary}>"

    @property
    def summary(self) -> str:
        """The verdict and the accuracy, in a line."""
        if self.verdict.voids_estimate:
            return f"{self.verdict.headline}. {self.verdict.reasons[0]}"
        expected, low, high = vars(self.accuracy).values()
        how = "Measured" if self.is_measured else "Expected"
        what = "precision" if self._model.label_space.multi_label else "accuracy"
        return f"{self.verdict.headline}. {how} {what} {expected:.0%} ({low:.0%} to {high:.0%})."

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one HTML file, whole or not at all."""
        write_page(path, {"": self})

    def save_to_label(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write `to_label` as a table with an empty label column."""
        write_worksheet(path, {"": self.to_label}, self._model, force=force)

    def save_to_check(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write `to_check` likewise."""
        write_worksheet(path, {"": self.to_check}, self._model, force=force)

    @cached_property
    def verdict(self) -> Verdict:
        """Whether to trust the model, and why."""
        return self._context.judge(self.accuracy, self.measured, overruled=self.is_measured)

    @property
    def accuracy(self) -> Estimate:
        """The accuracy and its range: as measured where there are labels, or else as expected."""
        if self.checked:
            return self._assessment.accuracy
        return self.measured.interval if self.measured and self.is_measured else self.estimate

    @property
    def checked(self) -> bool:
        """Whether there are enough checks for the accuracy, shares and threshold to rest on."""
        return self._assessment.checked and bool(self.measured and self.measured.classes)

    @property
    def is_measured(self) -> bool:
        """Whether `accuracy` and `verdict` come from labels."""
        return self.checked or bool(self.measured and self.measured.overrules(self.estimate))

    @cached_property
    def estimate(self) -> Estimate:
        """The accuracy that is expected without measuring it."""
        return self._context.widened(self._assessment.expected_accuracy, self.measured)

    def threshold(self, goal: float) -> Threshold:
        """The confidence from which the answers reach this accuracy: a promise, if `checked`."""
        cut = self._assessment.threshold(goal)
        # An estimate rests on the model's confidence, which other evidence may have refuted.
        refuted = self.verdict.voids_estimate or self.accuracy.high < self.estimate.low
        return Threshold(np.inf, 0.0, False, goal) if refuted and not cut.checked else cut

    @property
    def shares(self) -> dict[Any, Estimate]:
        """Each class's share of the rows, with its range."""
        return self._assessment.shares

    @property
    def class_shares(self) -> dict[Any, float]:
        """Each class's estimated share of the rows."""
        return {label: share.expected for label, share in self.shares.items()}

    @property
    def share_intervals(self) -> dict[Any, tuple[float, float]]:
        """The ends of each share's 90% interval."""
        return self._assessment.share_intervals

    @property
    def unknown_share(self) -> Estimate:
        """The share of the rows that no class fits."""
        return self._assessment.unknown_share

    @property
    def source_shares(self) -> dict[Any, float]:
        """Each class's share of the training rows."""
        shares = self._model.source.shares.tolist()
        return dict(zip(self._model.label_space.values, shares, strict=False))

    @property
    def chance(self) -> float:
        """The accuracy of guessing."""
        return float(self._model.source.shares.mean())

    @cached_property
    def to_label(self) -> list[Row]:
        """The unlabelled rows that would teach most."""
        inputs, read = self._answers.sample.inputs, self._assessment.predictions.present
        exclude = (has_label(self._labels) | reserved_for_checks(self._sample.inputs))[read]
        return self._listed(self._model.suggest(inputs, _ROWS_TO_LABEL, exclude))

    @cached_property
    def to_check(self) -> list[Row]:
        """The next rows of a random sample, whose labels would measure the model."""
        read = self._assessment.predictions.present
        rows = self._assessment.rows_to_check(_ROWS_TO_CHECK, ~read)
        return self._listed(np.cumsum(read)[rows] - 1)

    @cached_property
    def measured(self) -> Measured | None:
        """The scores, confusion matrix and calibration, on the labels that did not teach.

        If all of them did, it is of the model before it learnt them. None if there is no label.
        """
        inputs, scored, model = self._sample.inputs, self._sample.scored, self._model
        given = ScoredRows.of(inputs, self._labels)
        further = ~np.isin(scored.inputs.content_hashes(), given.inputs.content_hashes())
        scored = given + ScoredRows(scored.inputs[further], scored.labels[further])
        if before_teaching := bool(model.was_taught(scored.inputs).all()):
            model = self._without_labels().model.model_ if len(scored.labels) else model
        after = model.predict(scored.inputs)
        if not (rows := after.present & ~after.labelled).any():
            return None
        before = model.unadapted.predict(scored.inputs[rows])
        return measure(scored.labels[rows], before, after[rows], before_teaching=before_teaching)

    @property
    def baseline(self) -> SourceBaseline | None:
        """How the model did on source rows; None with several labels a row."""
        return None if self._model.label_space.multi_label else self._assessment.baseline

    @cached_property
    def ood(self) -> OodScores:
        """The signs by which unrelated data is told."""
        return measure_ood(self._model, self.baseline, self._answers)

    @cached_property
    def distances(self) -> dict[str, distance.Distance]:
        """The MMD to each source domain, nearest first."""
        return distance.source_distances(self._model, self._answers, self._shift)

    @cached_property
    def between_sources(self) -> float | None:
        """The usual MMD from one source domain to another; None if there is only one."""
        return distance.between_sources(self._model)

    @cached_property
    def map(self) -> distance.DomainMap:
        """A t-SNE map of the sources and this domain."""
        return distance.draw_map(self._model, self._answers, self._shift)

    @cached_property
    def expert_weights(self) -> dict[str, float] | None:
        """DDN's mean weight on each source's expert; None for a model with no experts."""
        if (experts := self._model.final.head.experts) is None:
            return None
        weights = experts.shares(self._answers.features).mean(axis=0).tolist()
        return dict(zip(self.model.domains_, weights, strict=False))

    @cached_property
    def mean_against_median(self) -> dict[str, MeanAgainstMedian]:
        """The statistics of the "source" and of the "target"."""
        head = self._model.unadapted.final.head
        weight = head.experts.weights.mean(axis=0) if head.experts else head.weight
        sides = {"source": self._model.source.sample, "target": self._answers.features}
        return {name: mean_against_median(rows, weight) for name, rows in sides.items()}

    @property
    def correction(self) -> str:
        """The name of the correction that the model has."""
        assert self._model.adaptation is not None
        return self._model.adaptation.correction

    @property
    def _shift(self) -> Floats | None:
        """What a shift adds to these rows. A saved model keeps only its effect on the head."""
        source, features = self._model.source, self._answers.features
        if self.kept or self.correction not in ("mean", "median"):
            return None
        if self.correction == "mean":
            return np.asarray(source.centroid - features.mean(axis=0), np.float32)
        return np.asarray(source.median - np.median(features, axis=0))

    @cached_property
    def _context(self) -> Context:
        basis: Basis = "domains" if self._model.summary.held_out_domains else "rows"
        basis = self.baseline.basis if self.baseline else basis
        return Context(self.ood, self.examined, self.chance, basis)
