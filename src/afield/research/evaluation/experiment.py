"""One protocol on one data set: which models it takes, and how each is scored."""

import copy
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from afield.adaptation.registry import CorrectionSpec, correction_name, resolve_correction
from afield.classifier import Classifier
from afield.encoders.choice import trains_layers
from afield.encoders.encoder import PRECOMPUTED
from afield.errors import AfieldError, DivergedError, UntrainableError, listing
from afield.fitting import check_sources
from afield.heads.method import Method
from afield.io.classes import Codes, has_label, is_collection
from afield.io.dataset import Dataset
from afield.io.labels import label_key, label_text
from afield.labels import LabelSpace, is_multi_label
from afield.methods.objective import Objective
from afield.methods.plugins import failing_line
from afield.methods.registry import is_registered
from afield.predictions import Predictions
from afield.research.evaluation import domainbed
from afield.research.evaluation.results import Failure, Result, Scores
from afield.research.evaluation.selection import (
    LEFT_OUT,
    ORACLE,
    RULES,
    SOURCE_ROWS,
    Entry,
    changed_settings,
    find_baseline,
    find_rule,
    sample_settings,
    select,
    under_rule,
    unsearched_settings,
)
from afield.research.evaluation.splits import Domains, Rows, copy_groups, in_and_out, source_sets
from afield.research.evaluation.tables import find_metric
from afield.scoring import ScoreCounts

log = logging.getLogger(__name__)

_MAX_FITS = 200_000
_EMBEDDED = re.compile(r"--encoder (.+) --readout (\S+).*")  # the origin that embed records
Callback = Callable[[dict[str, Any]], None]


@dataclass(frozen=True)
class Fit:
    """One model to train, and the domains to score it on.

    `entry` is as the user gave it, `sampled` its method in this trial, and `method` that with what
    the protocol adds.
    """

    entry: Entry
    sampled: Method
    method: Method
    trial: int
    seed: int
    sources: tuple[str, ...]
    targets: tuple[str, ...]

    def failed(self, error: Exception) -> Failure:
        """How a table shows that it could not be done."""
        cause = str(error) if isinstance(error, AfieldError) else f"{type(error).__name__}: {error}"
        if place := failing_line(error, type(self.entry.method)):
            cause += "" if is_registered(self.entry.method) else f" ({place})"
        return Failure(self.entry.label, list(self.sources), list(self.targets), self.seed, cause)


@dataclass(frozen=True)
class RunOutcome:
    """A run's results under each of `rules`, or its failure. `final`: no retry would help."""

    rules: Sequence[str]
    results: list[Result] = field(default_factory=list)
    failure: Failure | None = None
    final: bool = True
    seconds: float = 0.0
    curve: list[dict[str, Any]] = field(default_factory=list)
    models: dict[str, Classifier] = field(default_factory=dict)


class Experiment:
    """The arguments are those of `afield.evaluate`. A run is also scored under `other_rules`."""

    def __init__(
        self,
        source: Dataset,
        target: Dataset | str | None = None,
        *,
        protocol: str = "lodo",
        sources: int | None = None,
        selection: str = SOURCE_ROWS,
        corrections: Sequence[CorrectionSpec] = ("auto",),
        rows: int | None = None,
        metric: str | None = None,
        baseline: str | None = None,
        callback: Callback | None = None,
        other_rules: Sequence[str] = (),
        save_models: bool = False,
    ) -> None:
        self.protocol, self.rule, self.corrections = protocol, find_rule(selection), corrections
        self.rules = [rule for rule in RULES if rule == self.rule or rule in other_rules]
        self.save_models, self._baseline, self._callback = save_models, baseline, callback
        if len(set(map(short_name, corrections))) < len(set(corrections)):
            raise AfieldError("Two corrections have one name. Give each function its own.")
        self._metric = find_metric(
            metric or ("accuracy" if protocol == "domainbed" else "macro_f1")
        )
        self.training = self.testing = Domains.of(source, "source").at_most(rows)
        self._labels = LabelSpace.of(self.training.labels)
        self._groups = source_sets(protocol, self.training.scorable(), sources)
        if (protocol == "cross") != isinstance(target, Dataset):
            raise AfieldError("The protocol cross, and no other, takes a data set as `target=`.")
        if isinstance(target, Dataset):
            self.testing = Domains.of(target, "target", self.training.inputs.kind).at_most(rows)
            if len({self.training.inputs.origin, self.testing.inputs.origin} - {None}) > 1:
                raise AfieldError("Embed the target with the same options as the source.")
            self._labels.encode(self.testing.labels, len(self.testing.labels))
        self._targets = _targets(self.testing, None if isinstance(target, Dataset) else target)

    def plan(self, entries: Sequence[Entry], seeds: Sequence[int], trials: int = 1) -> list[Fit]:
        """Every model to train. Those that differ in their sources alone follow one another."""
        if len(entries) * len(seeds) * trials * len(self._groups) > _MAX_FITS:
            raise AfieldError(f"That would take over {_MAX_FITS:,} fits. Ask for fewer.")
        find_baseline(self._baseline, entries)
        splits = [
            (group, tuple(n for n in self._targets if self.protocol == "cross" or n not in group))
            for group in self._groups
        ]
        for entry in entries if trials > 1 else ():
            if names := unsearched_settings(entry.method, entry.given):
                log.warning(
                    "The trials of %s leave %s alone. Give each an afield.setting(search=...).",
                    *(entry.label, ", ".join(names)),
                )
        fits, labels = [], [entry.label for entry in entries]
        for (number, entry), seed, trial in product(enumerate(entries), seeds, range(trials)):
            tuned = trains_layers(entry.options.get("tune", 0))
            method = sample_settings(entry.method, trial, seed, tuned=tuned, fixed=entry.given)
            if method is None:
                continue
            sampled = method
            if self.protocol == "domainbed":
                sampled = domainbed.with_tuning_defaults(method) if tuned else method
                method = domainbed.with_hyperparameters(
                    sampled, trial, seed, tuned=tuned, fixed=entry.given
                )
            if isinstance(method, Objective) and (trials > 1 or labels.count(entry.label) > 1):
                method = replace(method, holdout=method.holdout or 0.2)  # to choose between them
            place = labels[:number].count(entry.label) * trials + trial
            fits += [Fit(entry, sampled, method, place, seed, *s) for s in splits if s[1]]
        return fits

    def check(self, fit: Fit) -> None:
        """Refuse a model that cannot work, without encoding anything."""
        model = self._classifier(fit)
        check_sources(
            model.check_settings(),
            self._labels.classes,
            len(fit.sources),
            tuned=trains_layers(model.tune),
            multi_label=self._labels.multi_label,
        )
        model.check_encoder(self.training.inputs.kind)

    def train(self, fit: Fit, curve: list[dict[str, Any]] | None = None) -> dict[str, Classifier]:
        """Each rule's model, from one training on the sources alone. `curve` gets its metrics."""
        inputs, labels, domains = self.training.together(fit.sources)
        if len(LabelSpace.of(labels)) < 2:
            raise UntrainableError(f"The sources {listing(fit.sources)} hold only one class.")
        about: dict[str, Any] = {"method": fit.entry.label, "seed": fit.seed, "trial": fit.trial}
        about |= {"sources": fit.sources, "targets": fit.targets}

        def callback(metrics: dict[str, Any]) -> None:
            if curve is not None:
                curve.append(metrics)
            if self._callback:
                self._callback(about | metrics)

        keep = {rule: getattr(under_rule(fit.method, rule), "keep", "") for rule in self.rules}
        model = self._classifier(fit)
        others = model.fit_checkpoints(
            inputs,
            labels,
            domains,
            also_keep=tuple(sorted(set(keep.values()) - {""})),
            callback=callback if self._callback or curve is not None else None,
        )
        others[getattr(model.method, "keep", "")] = model
        return {rule: others[keep[rule]] for rule in self.rules if keep[rule] in others}

    def run(self, fit: Fit) -> RunOutcome:
        """Train, then score."""
        curve: list[dict[str, Any]] = []
        models = self.train(fit, curve)
        results, failure = list(self.score(fit, models)), None
        if len(models) < len(self.rules):
            failure = fit.failed(DivergedError("by the checkpoint that the rule takes"))
        return RunOutcome(
            self.rules, results, failure, curve=curve, models=models if self.save_models else {}
        )

    def score(self, fit: Fit, models: dict[str, Classifier]) -> Iterator[Result]:
        """A result for each rule, correction and target."""
        for (rule, model), correction, name in product(
            models.items(), self.corrections, fit.targets
        ):
            yield self._result(fit, copy.copy(model).set_params(correction=correction), name, rule)

    def conclude(
        self, fits: Sequence[Fit], results: Sequence[Result], failures: Sequence[Failure]
    ) -> Scores:
        """Choose between the trials, and say how the scores came about."""
        encoders = sorted({result.encoder for result in results} - {PRECOMPUTED})
        readouts = "; ".join(sorted({result.readout for result in results}))
        notes = [f"Encoder: {', '.join(encoders)}. Readout: {readouts}."] if encoders else []
        trials = 1 + max((fit.trial for fit in fits), default=0)
        among = f" Up to {trials} trials a seed." if trials > 1 else ""
        notes.append(f"Model selection: {self.rule}, on {RULES[self.rule]}.{among}")
        if self.protocol == "domainbed" or self.rule == ORACLE:
            notes.append("Scored on four fifths of each target.")
        if self.protocol == "domainbed":
            entries, seeds = [fit.entry for fit in fits], len({fit.seed for fit in fits})
            notes.append(domainbed.caption(entries, set(encoders), trials, seeds))
        chosen = select(results)
        baseline = find_baseline(self._baseline, [fit.entry for fit in fits])
        notes += [f"{note}." for note in dict.fromkeys(self.training.notes + self.testing.notes)]
        return Scores(
            chosen,
            list(failures),
            notes,
            self.rule,
            metric=self._metric,
            standard_error=self.protocol == "domainbed",
            titles={fit.entry.label: fit.entry.title for fit in fits},
            baseline=baseline and _baseline_row(*baseline, chosen),
        )

    def _classifier(self, fit: Fit) -> Classifier:
        # The fit checks its own rule's needs, and only a left-out domain has any.
        method = under_rule(fit.method, LEFT_OUT if LEFT_OUT in self.rules else self.rule)
        return Classifier(method=method, random_state=fit.seed, **fit.entry.options)

    @cached_property
    def _copies(self) -> list[Codes]:
        """The groups of the sources' rows come first, and those of the targets' last."""
        return copy_groups(*dict.fromkeys([self.training, self.testing]))

    def _result(self, fit: Fit, model: Classifier, name: str, rule: str) -> Result:
        rows, summary, groups = self.testing.rows[name], model.model_.summary, self._copies[-1]
        seen = self._copies[0][np.concatenate([self.training.rows[each] for each in fit.sources])]
        is_copy = np.isin(groups[rows], seen)
        if is_copy.all():
            raise UntrainableError(f"Every row of {name!r} is a copy of a source row.")
        rows, out_split = rows[~is_copy], rows[:0]
        if self.protocol == "domainbed" or rule == ORACLE:
            rows, out_split = in_and_out(rows, groups, fit.seed)
        local = model.adapt(self.testing.inputs[rows]).model_
        applied = model.applied_correction(informed=False)

        predictions = local.predict(self.testing.inputs[rows])
        scored = ScoreCounts().add(self.testing.labels[rows], predictions)
        if not scored.rows:
            raise AfieldError(f"The domain {name!r} has too few labelled rows to be scored.")
        selection_score = summary.selection_score
        if rule == ORACLE:
            seen_by_oracle = local.predict(self.testing.inputs[out_split])
            oracle = ScoreCounts().add(self.testing.labels[out_split], seen_by_oracle)
            selection_score = oracle.accuracy if oracle.rows else None
        embedded = _EMBEDDED.fullmatch(self.training.inputs.origin or "")
        return Result(
            method=summary.method,
            correction=short_name(model.correction),
            applied=short_name(applied),
            sources=summary.domains,
            target=name,
            seed=fit.seed,
            macro_f1=scored.macro_f1,
            accuracy=scored.accuracy,
            encoder=embedded[1] if embedded else model.encoder_,
            readout=embedded[2] if embedded else model.readout_,
            label=fit.entry.label,
            settings=changed_settings(under_rule(fit.method, rule)),
            trial=fit.trial,
            selection_score=selection_score,
            reads_target=resolve_correction(applied).reads_target or fit.method.needs.reads_target,
            overlap=int(is_copy.sum()),
            selection=rule,
            predictions=_frame(rows, self.testing.labels[rows], predictions),
        )


def short_name(correction: CorrectionSpec) -> str:
    """What tables call it: a user's own goes by its function's name."""
    return correction_name(correction).rpartition(":")[2]


def _frame(rows: Rows, labels: NDArray[Any], predictions: Predictions) -> pl.LazyFrame:
    lists = predictions.label_space.multi_label or is_multi_label(labels)

    def cell(value: Any) -> Any:
        if not lists:
            return label_text(value)
        return list(map(label_text, value if is_collection(value) else [value]))

    columns = {"row": pl.Series(rows)}
    for name, values in (("label", labels), ("prediction", predictions.values)):
        cells = [
            cell(x) if known else None for x, known in zip(values, has_label(values), strict=True)
        ]
        columns[name] = pl.Series(cells, dtype=pl.List(pl.String) if lists else pl.String)
    return pl.LazyFrame(columns | {"confidence": pl.Series(predictions.confidence)})


def _baseline_row(label: str, correction: str, results: Sequence[Result]) -> tuple[str, str]:
    """With no correction named, the first of that label."""
    own = (r for r in results if r.label == label and correction in ("", r.correction, r.applied))
    return label, next((result.applied for result in own), correction)


def _targets(testing: Domains, wanted: str | None) -> list[str]:
    names = testing.scorable()
    if not names:
        raise AfieldError("The target has no labelled input to score.")
    if wanted is None:
        return names
    if chosen := [name for name in names if label_key(name) == label_key(wanted)]:
        return chosen
    raise AfieldError(f"There is no domain {wanted!r} to test on. Choose from {listing(names)}.")
