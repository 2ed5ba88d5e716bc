"""One protocol on one data set: which models it takes, and how each is scored."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from afield.adaptation.registry import CORRECTIONS
from afield.classifier import Classifier
from afield.encoders.encoder import PRECOMPUTED
from afield.errors import AfieldError, UntrainableError, listing
from afield.fitting import check_sources
from afield.io.classes import Codes, class_codes, number_values
from afield.io.dataset import Dataset
from afield.io.labels import label_key
from afield.methods.plugins import failing_line
from afield.methods.registry import is_registered
from afield.research.evaluation.results import Failure, Result, Scores
from afield.research.evaluation.selection import (
    ORACLE,
    RULES,
    SOURCE_ROWS,
    Entry,
    as_in_domainbed,
    changed_settings,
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


@dataclass(frozen=True)
class Fit:
    """One model to train, and the domains to score it on."""

    entry: Entry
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


class Experiment:
    """The arguments are those of `afield.evaluate`."""

    def __init__(
        self,
        source: Dataset,
        target: Dataset | str | None = None,
        *,
        protocol: str = "lodo",
        sources: int | None = None,
        selection: str = SOURCE_ROWS,
        corrections: Sequence[str] = ("auto",),
        rows: int | None = None,
        metric: str | None = None,
    ) -> None:
        self.protocol, self.rule, self.corrections = protocol, find_rule(selection), corrections
        self._metric = find_metric(
            metric or ("accuracy" if protocol == "domainbed" else "macro_f1")
        )
        self.training = self.testing = Domains.of(source, "source").at_most(rows)
        self._groups = source_sets(protocol, self.training.scorable(), sources)
        if (protocol == "cross") != isinstance(target, Dataset):
            raise AfieldError("The protocol cross, and no other, takes a data set as `target=`.")
        if isinstance(target, Dataset):
            self.testing = Domains.of(target, "target", self.training.inputs.kind).at_most(rows)
            if len({self.training.inputs.origin, self.testing.inputs.origin} - {None}) > 1:
                raise AfieldError("Embed the target with the same options as the source.")
            class_codes(self.testing.labels, number_values(self.training.labels)[0])
        self._targets = _targets(self.testing, None if isinstance(target, Dataset) else target)

    def plan(self, entries: Sequence[Entry], seeds: Sequence[int], trials: int = 1) -> list[Fit]:
        """Every model to train. Those that differ in their sources alone follow one another."""
        if len(entries) * len(seeds) * trials * len(self._groups) > _MAX_FITS:
            raise AfieldError(f"That would take over {_MAX_FITS:,} fits. Ask for fewer.")
        splits = [
            (group, tuple(n for n in self._targets if self.protocol == "cross" or n not in group))
            for group in self._groups
        ]
        for entry in entries if trials > 1 else ():
            if names := unsearched_settings(entry.method, entry.fixed):
                log.warning(
                    "The trials of %s leave %s alone. Give each an afield.setting(search=...).",
                    *(entry.label, ", ".join(names)),
                )
        fits, labels = [], [entry.label for entry in entries]
        for (number, entry), seed, trial in product(enumerate(entries), seeds, range(trials)):
            tuned = bool(entry.options.get("tune"))
            if method := sample_settings(entry.method, trial, seed, tuned=tuned, fixed=entry.fixed):
                if tuned and self.protocol == "domainbed":
                    method = as_in_domainbed(method)
                candidates = trials > 1 or labels.count(entry.label) > 1
                ready = replace(
                    entry, method=under_rule(method, self.rule, has_candidates=candidates)
                )
                place = labels[:number].count(entry.label) * trials + trial
                fits += [Fit(ready, place, seed, *split) for split in splits if split[1]]
        return fits

    def check(self, fit: Fit) -> None:
        """Refuse a model that cannot work, without encoding anything."""
        classes, _ = number_values(self.training.labels)
        model = self._classifier(fit)
        check_sources(fit.entry.method, classes, len(fit.sources), tuned=bool(model.tune))
        model.check_encoder(self.training.inputs.kind)

    def train(self, fit: Fit) -> Classifier:
        """It sees the sources alone."""
        inputs, labels, domains = self.training.together(fit.sources)
        if len(number_values(labels)[0]) < 2:
            raise UntrainableError(f"The sources {listing(fit.sources)} hold only one class.")
        return self._classifier(fit).fit(inputs, labels, domains)

    def run(self, fit: Fit) -> list[Result]:
        """Train, then score."""
        return self.score(fit, self.train(fit))

    def score(self, fit: Fit, model: Classifier) -> list[Result]:
        """A result for each correction and target."""
        return [
            self._result(fit, model.set_params(correction=correction), name)
            for correction, name in product(self.corrections, fit.targets)
        ]

    def conclude(
        self, fits: Sequence[Fit], results: Sequence[Result], failures: Sequence[Failure]
    ) -> Scores:
        """Choose between the trials, and say how the scores came about."""
        encoders = sorted({result.encoder for result in results} - {PRECOMPUTED})
        notes = [f"Encoder: {', '.join(encoders)}."] if encoders else []
        trials = 1 + max((fit.trial for fit in fits), default=0)
        among = f" Up to {trials} trials a seed." if trials > 1 else ""
        notes.append(f"Model selection: {self.rule}, on {RULES[self.rule]}.{among}")
        if self.protocol == "domainbed" or self.rule == ORACLE:
            notes.append("Scored on four fifths of each target.")
        notes += [f"{note}." for note in dict.fromkeys(self.training.notes + self.testing.notes)]
        return Scores(
            select(results),
            list(failures),
            notes,
            self.rule,
            metric=self._metric,
            standard_error=self.protocol == "domainbed",
            titles={fit.entry.label: fit.entry.title for fit in fits},
        )

    def _classifier(self, fit: Fit) -> Classifier:
        return Classifier(method=fit.entry.method, random_state=fit.seed, **fit.entry.options)

    @cached_property
    def _copies(self) -> list[Codes]:
        """The groups of the sources' rows come first, and those of the targets' last."""
        return copy_groups(*dict.fromkeys([self.training, self.testing]))

    def _result(self, fit: Fit, model: Classifier, name: str) -> Result:
        rows, summary, groups = self.testing.rows[name], model.model_.summary, self._copies[-1]
        seen = self._copies[0][np.concatenate([self.training.rows[each] for each in fit.sources])]
        is_copy = np.isin(groups[rows], seen)
        if is_copy.all():
            raise UntrainableError(f"Every row of {name!r} is a copy of a source row.")
        rows, out_split = rows[~is_copy], rows[:0]
        if self.protocol == "domainbed" or self.rule == ORACLE:
            rows, out_split = in_and_out(rows, groups, fit.seed)
        local = model.adapt(self.testing.inputs[rows]).model_
        assert local.adaptation is not None
        applied = local.adaptation.correction

        def count(rows: Rows) -> ScoreCounts:
            predictions = local.predict(self.testing.inputs[rows])
            return ScoreCounts().add(self.testing.labels[rows], predictions)

        scored, selection_score = count(rows), summary.selection_score
        if not scored.rows:
            raise AfieldError(f"The domain {name!r} has too few labelled rows to be scored.")
        if self.rule == ORACLE:
            oracle = count(out_split)
            selection_score = oracle.accuracy if oracle.rows else None
        return Result(
            method=summary.method,
            correction=model.correction,
            applied=applied,
            sources=summary.domains,
            target=name,
            seed=fit.seed,
            macro_f1=scored.macro_f1,
            accuracy=scored.accuracy,
            encoder=model.encoder_,
            readout=model.readout_,
            label=fit.entry.label,
            settings=changed_settings(fit.entry.method),
            trial=fit.trial,
            selection_score=selection_score,
            reads_target=CORRECTIONS[applied].reads_target or fit.entry.method.needs.reads_target,
            overlap=int(is_copy.sum()),
        )


def _targets(testing: Domains, wanted: str | None) -> list[str]:
    names = testing.scorable()
    if not names:
        raise AfieldError("The target has no labelled input to score.")
    if wanted is None:
        return names
    if chosen := [name for name in names if label_key(name) == label_key(wanted)]:
        return chosen
    raise AfieldError(f"There is no domain {wanted!r} to test on. Choose from {listing(names)}.")
