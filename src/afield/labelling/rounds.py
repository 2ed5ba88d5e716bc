"""One domain's active learning: what the labels so far have bought, and which rows come next."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, Literal

import numpy as np

from afield.assessment import Assessment
from afield.classifier import Classifier
from afield.deploy.batch.reading import LabelTable, assess_domain
from afield.deploy.batch.sampling import Sample
from afield.io.inputs import Hashes, Inputs
from afield.io.labels import label_text
from afield.report.sample import DomainSample, usable_balance
from afield.uncertainty.checks import Mask, reserved_for_checks

Purpose = Literal["teach", "check"]

WINDOW = 20
_PLATEAU = 0.015  # Teaching stops once the last WINDOW labels change fewer of the predictions.
_LEAST_TAUGHT, _MOST_TAUGHT = 40, 200
_ENOUGH_CHECKS = 300
_QUEUED = 20  # so that a fast typist does not outrun the learning
_SETTLED = 2  # the rows on show and on their way to the page, which a new round leaves in place


class DomainRounds:
    """The sample is encoded once, and every round starts from the whole table of labels.

    Attributes:
        hashes: Each row's content hash.
        figures: What the page shows of the domain.
        predictions: The latest model's, for the sample.
        queues: For each purpose, the rows to ask about.

    """

    def __init__(
        self,
        name: str,
        sample: DomainSample,
        model: Classifier,
        balance: Mapping[Any, Any] | None,
        goal: float,
        *,
        keep: bool,
    ) -> None:
        self.name, self.sample, self._model, self._goal = name, sample, model, goal
        twin, self._rows = model.model_.in_memory(sample.inputs)
        self.hashes = self._rows.content_hashes()
        start = model.with_model(twin)
        if not keep:
            start = start.adapt(self._rows, balance=usable_balance(model, balance, None))
        self._start, self._balance = start, balance
        self._before = self._assess(None, self.hashes).accuracy
        self._learnt: object = None
        self.figures: dict[str, Any] = {}
        self.queues: dict[Purpose, list[int]] = {"teach": [], "check": []}

    def learn(self, table: LabelTable | None, in_data: Hashes, skipped: list[int]) -> None:
        """Run a round, unless nothing that concerns this domain has changed."""
        table = table and self._own_rows(table, in_data)
        passed = np.isin(self.hashes, np.array(skipped, np.uint64))
        answers = table and (table.inputs.content_hashes().tolist(), table.labels.tolist())
        if (news := (answers, passed.tolist())) == self._learnt:
            return
        labelled = np.isin(self.hashes, table.inputs.content_hashes() if table else [])
        table = table and replace(table, inputs=self._encoded(table.inputs))
        found = self._assess(table, in_data)
        self.predictions = found.predictions
        self._fill_queues(found, labelled | passed | found.taught)

        # The first few checks are too few to be told from chance, but the user gave them as such.
        askable = self._rows.present & ~self._model.model_.was_taught(self._rows)
        begun = np.logical_and.accumulate(labelled | passed | ~askable) & askable
        checks = labelled & (found.checks | begun)
        taught, changed = labelled & ~checks, None
        if table and taught.sum() >= WINDOW:
            earlier = self._assess(_before_last(table, self.hashes[taught]), in_data).predictions
            others = ~found.taught & self._rows.present
            differ = (earlier.values != found.predictions.values)[others]
            changed = float(differ.sum() / max(len(differ), 1))
        progress = self._progress(int(taught.sum()), int(checks.sum()), changed, bool(begun.any()))
        self.figures, self._learnt = progress | self._figures(found), news

    def _assess(self, table: LabelTable | None, in_data: Hashes) -> Assessment:
        own = Sample(self.name, self._rows, self.sample.rows - self.sample.empty)
        balance = usable_balance(self._model, self._balance, table)
        return assess_domain(self._start, own, table, in_data, balance=balance, keep=True)

    def _own_rows(self, table: LabelTable, in_data: Hashes) -> LabelTable | None:
        """The table's rows that concern this domain."""
        further = table.further_rows(self._model, self.name, in_data, self.hashes)
        wanted = np.append(self.hashes, further.content_hashes())
        return _rows_of(table, np.isin(table.inputs.content_hashes(), wanted))

    def _encoded(self, inputs: Inputs) -> Inputs:
        """As features, of which only those that the sample lacks are computed."""
        known, hashes = self._rows, inputs.content_hashes()
        if (new := ~np.isin(hashes, self.hashes)).any():
            known = Inputs.concatenate([known, self._model.model_.in_memory(inputs[new])[1]])
        places = {key: place for place, key in enumerate(known.content_hashes().tolist())}
        return inputs.with_features(known.items[[places[key] for key in hashes.tolist()]])

    def _fill_queues(self, found: Assessment, done: Mask) -> None:
        exclude = done | reserved_for_checks(self._rows)
        teach = found.model.model_.suggest(self._rows, _QUEUED, exclude).tolist()
        settled = [row for row in self.queues["teach"] if not done[row]][:_SETTLED]
        self.queues = {
            "teach": list(dict.fromkeys(settled + teach)),
            "check": found.rows_to_check(_QUEUED, done).tolist(),
        }

    def _progress(
        self, taught: int, checks: int, changed: float | None, checking: bool
    ) -> dict[str, Any]:
        plateau = taught >= _LEAST_TAUGHT and changed is not None and changed < _PLATEAU
        enough = taught >= min(_MOST_TAUGHT, len(self._rows) // 3) or not self.queues["teach"]
        stage = "teach"
        if plateau or enough or (checking and taught >= _LEAST_TAUGHT):
            stage = "check" if checks < _ENOUGH_CHECKS and self.queues["check"] else "done"
        counts = {"taught": taught, "checks": checks}
        return {"stage": stage, "changed": changed, "plateau": plateau, **counts}

    def _figures(self, found: Assessment) -> dict[str, Any]:
        cut, shares = found.threshold(self._goal), found.shares.items()
        return {
            "name": self.name,
            "measured": found.checked,
            "all_taught": bool(found.taught[found.predictions.present].all()),
            "accuracy": asdict(found.accuracy),
            "before": asdict(self._before),
            "accepted": {"share": cut.share, "more": cut.more_checks},
            "shares": [{"name": label_text(name), **asdict(share)} for name, share in shares],
            "unknown": found.unknown_share.expected,
        }


def _rows_of(table: LabelTable, rows: Mask) -> LabelTable | None:
    columns = (table.inputs[rows], table.labels[rows], table.domains[rows])
    return LabelTable(*columns) if rows.any() else None


def _before_last(table: LabelTable, taught: Hashes) -> LabelTable | None:
    """The table without its last teaching rows. Its order is that of the answers."""
    hashes = table.inputs.content_hashes()
    return _rows_of(table, ~np.isin(hashes, hashes[np.isin(hashes, taught)][-WINDOW:]))
