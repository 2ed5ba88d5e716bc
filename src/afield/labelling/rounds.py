"""One domain's active learning: what the labels so far have bought, and which rows come next."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from afield.classifier import Classifier
from afield.deploy.batch.reading import LabelTable, assess_domain
from afield.deploy.batch.sampling import Sample
from afield.io.classes import has_label
from afield.io.inputs import Hashes
from afield.io.labels import label_text
from afield.report.sample import DomainSample
from afield.uncertainty.checks import Mask, reserved_for_checks

Purpose = Literal["teach", "check"]

WINDOW = 20
PLATEAU = 0.015
"""Teaching has stopped helping once the last `WINDOW` labels change less of the predictions."""
_LEAST_TAUGHT, _MOST_TAUGHT = 40, 200
_ENOUGH_CHECKS = 300
_QUEUED = 20  # so that a fast typist does not outrun the learning
_SETTLED = 2  # the rows on show and on their way to the page, which a new round leaves in place


class DomainRounds:
    """The sample is encoded once, and every round starts from the whole table of labels.

    Attributes:
        hashes: Each row's content hash.
        figures: What the page shows of the domain.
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
        start = start if keep else start.adapt(self._rows, balance=balance)
        own = Sample(name, self._rows, sample.rows - sample.empty)
        self._assess = partial(assess_domain, start, own, balance=balance, keep=True)
        self._before = self._assess(None, self.hashes).accuracy
        self._learnt: object = None
        self.queues: dict[Purpose, list[int]] = {"teach": [], "check": []}

    def learn(self, table: LabelTable | None, in_data: Hashes, skipped: list[int]) -> None:
        """Run a round, unless nothing that concerns this domain has changed."""
        labels = (
            table.labels_for(self._rows, self.name) if table else np.full(len(self._rows), None)
        )
        labelled, passed = has_label(labels), np.isin(self.hashes, np.array(skipped, np.uint64))
        table = table and self._in_memory(table, in_data)
        relevant = table and (table.inputs.content_hashes().tolist(), table.labels.tolist())
        if (relevant, passed.tolist()) == self._learnt:
            return
        found = self._assess(table, in_data)
        self.predictions, done = found.predictions, labelled | passed | found.taught
        teach = found.model.model_.suggest(
            self._rows, _QUEUED, done | reserved_for_checks(self._rows)
        )
        settled = [row for row in self.queues["teach"] if not done[row]][:_SETTLED]
        self.queues = {
            "teach": list(dict.fromkeys([*settled, *teach.tolist()])),
            "check": found.rows_to_check(_QUEUED, passed).tolist(),
        }

        # The first few checks are too few to be told from chance, but the user gave them as such.
        in_order = self._rows.present & ~self._model.model_.was_taught(self._rows)
        begun = np.logical_and.accumulate(labelled | passed | ~in_order) & in_order
        checks = labelled & (found.checks | begun)
        taught, changed = int((labelled & ~checks).sum()), None
        if table and taught >= WINDOW:
            earlier = self._assess(_before_last(table, self.hashes[labelled & ~checks]), in_data)
            others = ~found.taught & self._rows.present
            differ = earlier.predictions.values != found.predictions.values
            changed = float(differ[others].sum() / max(others.sum(), 1))
        plateau = changed is not None and changed < PLATEAU and taught >= _LEAST_TAUGHT
        enough = taught >= min(_MOST_TAUGHT, len(self._rows) // 3) or not len(teach)
        stage = "teach"
        if plateau or enough or (begun.any() and taught >= _LEAST_TAUGHT):
            stage = "check" if checks.sum() < _ENOUGH_CHECKS and self.queues["check"] else "done"
        cut, shares = found.threshold(self._goal), found.shares.items()
        self.figures: dict[str, Any] = {
            "name": self.name,
            "stage": stage,
            "taught": taught,
            "checks": int(checks.sum()),
            "changed": changed,
            "plateau": plateau,
            "measured": found.checked,
            "accuracy": asdict(found.accuracy),
            "before": asdict(self._before),
            "accepted": {"share": cut.share, "more": cut.more_checks},
            "shares": [{"name": label_text(name), **asdict(share)} for name, share in shares],
            "unknown": found.unknown_share.expected,
        }
        self._learnt = (relevant, passed.tolist())

    def _in_memory(self, table: LabelTable, in_data: Hashes) -> LabelTable | None:
        """The table's rows that concern this domain, as features."""
        hashes = table.inputs.content_hashes()
        further = table.further_rows(self._model, self.name, in_data, self.hashes)
        kept = np.isin(hashes, self.hashes) | np.isin(hashes, further.content_hashes())
        own = _rows_of(table, kept)
        return own and replace(own, inputs=self._model.model_.in_memory(own.inputs)[1])


def _rows_of(table: LabelTable, rows: Mask) -> LabelTable | None:
    columns = (table.inputs[rows], table.labels[rows], table.domains[rows])
    return LabelTable(*columns) if rows.any() else None


def _before_last(table: LabelTable, taught: Hashes) -> LabelTable | None:
    """The table without its last teaching rows. Its order is that of the answers."""
    hashes = table.inputs.content_hashes()
    return _rows_of(table, ~np.isin(hashes, hashes[np.isin(hashes, taught)][-WINDOW:]))
