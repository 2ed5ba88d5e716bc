"""Can this model be trusted on that data? All that a report says, as Python values."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
from afield.report.rows import RowLists
from afield.report.sample import Answers, DomainSample
from afield.report.verdict import Verdict, judge, judge_measured, judge_unrelated, lowest_accuracy
from afield.report.worksheet import write_worksheet

log = logging.getLogger(__name__)

NOTHING_TO_READ = "No row has a readable input. Check the column, and the paths of any images."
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
    `balance` is given. `labels` may have gaps. What they measure overrules the estimate.
    """
    if not isinstance(model, Classifier):
        raise AfieldError("diagnose takes a Classifier. Open a saved one with afield.load.")
    keep = model.adapted_ and balance is None
    given = model.model_.inputs(inputs)
    column = None if labels is None else as_column(labels, len(given), "labels")
    return Diagnosis(model, DomainSample.whole(given, column), balance, keep=keep)


class Diagnosis(RowLists):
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
        super().__init__(self.model.model_, Answers.of(self.model.model_, sample[sample.examined]))
        self._scored = sample[sample.scored]
        self.rows, self.examined = sample.rows, len(self._answers.features)
        if not self.examined:
            raise NoInputError(NOTHING_TO_READ)
        self.empty = sample.empty + len(sample.examined) - self.examined

    def __repr__(self) -> str:
        return f"<Diagnosis: {self.summary}>"

    @property
    def summary(self) -> str:
        """The verdict and the expected accuracy, in a line."""
        if self.verdict.unrelated:
            return f"{self.verdict.headline}. {self.verdict.reasons[0]}"
        expected, low, high = vars(self.accuracy).values()
        how = "Measured" if self.is_measured else "Expected"
        return f"{self.verdict.headline}. {how} accuracy {expected:.0%} ({low:.0%} to {high:.0%})."

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one HTML file, whole or not at all."""
        write_page(path, {"": self})

    def save_to_label(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write `to_label` as a table with an empty label column, for `adapt --labels`."""
        write_worksheet(path, {"": self.to_label}, self._model, force=force)

    @cached_property
    def verdict(self) -> Verdict:
        """Whether to trust the model, and why."""
        classes, basis, measured = len(self.model.classes_), self.baseline.basis, self.measured
        if measured and self.is_measured:
            return judge_measured(self.accuracy, rows=measured.rows, classes=classes)
        foreign = bool(measured and not measured.classes)
        return judge_unrelated(self.ood, self.examined) or judge(
            self.accuracy,
            self.ood,
            rows=self.examined,
            classes=classes,
            basis=basis,
            foreign=foreign,
        )

    @property
    def accuracy(self) -> Estimate:
        """The accuracy and its range: as measured where there are labels, or else as expected."""
        return self.measured.interval if self.measured and self.is_measured else self.estimate

    @property
    def is_measured(self) -> bool:
        """Whether `accuracy` and `verdict` come from labels."""
        return bool(self.measured and self.measured.overrules(self.estimate))

    @cached_property
    def estimate(self) -> Estimate:
        """The accuracy that is expected without labels."""
        return self.evidence.estimate()

    @cached_property
    def evidence(self) -> Evidence:
        """What the expected accuracy rests on."""
        classes, basis = len(self.model.classes_), self.baseline.basis
        floor = lowest_accuracy(self.ood, rows=self.examined, classes=classes, basis=basis)
        return gather_evidence(*self._logits, self._model.source, self.baseline, floor)

    @cached_property
    def baseline(self) -> SourceBaseline:
        """How the model did on source rows."""
        return SourceBaseline.of(self._model)

    @cached_property
    def ood(self) -> OodSigns:
        """The signs by which unrelated data is told."""
        return measure_ood(self._model, self.baseline, self._answers, self._logits[0])

    @cached_property
    def distances(self) -> dict[str, distance.Distance]:
        """The MMD to each source domain, nearest first."""
        return distance.source_distances(
            self._model, self._answers.features, self._shift, *self._logits
        )

    @cached_property
    def between_sources(self) -> float | None:
        """The usual MMD from one source domain to another; None if there is only one."""
        return distance.between_sources(self._model)

    @cached_property
    def map(self) -> DomainMap:
        """A t-SNE map of the sources and this domain."""
        return draw_map(self._model, self._answers, self._shift)

    @property
    def class_shares(self) -> dict[Any, float]:
        """Each class's estimated share of the domain, as in `Classifier.class_shares_`.

        A model that came adapted may have seen other rows, so its predictions are counted.
        """
        if not self.kept and (shares := self.model.class_shares_):
            return shares
        return self._by_class(self._answers.after.counts / self.examined)

    @property
    def source_shares(self) -> dict[Any, float]:
        """Each class's share of the training rows."""
        return self._by_class(self._model.source.shares)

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

    @cached_property
    def measured(self) -> Measured | None:
        """The scores, confusion matrix and calibration; None if no row has a label."""
        known = Answers.of(self._model, self._scored)
        return measure(known.sample.labels, known.before, known.after) if len(known.after) else None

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
    def _logits(self) -> tuple[Logits, Logits]:
        """The final head's, before and after the correction."""
        before, after = self._model.unadapted.final.head, self._model.final.head
        return before.logits(self._answers.features), after.logits(self._answers.features)

    def _by_class(self, values: NDArray[Any]) -> dict[Any, float]:
        return dict(zip(self.model.classes_.tolist(), values.tolist(), strict=True))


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
