"""A model, its data and the user's tables of labels: from the files to a session, and back."""

import logging
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from afield.adaptation.registry import balance_shares
from afield.classifier import Classifier
from afield.deploy.batch.prediction import PredictSettings, predict_job
from afield.deploy.batch.reading import LabelTable, reading_for
from afield.deploy.jobs import open_job
from afield.errors import AfieldError, listing
from afield.io.options import ReadOptions
from afield.labelling.rounds import DomainRounds
from afield.labelling.session import Session
from afield.labelling.table import LabelsFile
from afield.model import NoInputError
from afield.report.sample import NOTHING_TO_READ, read_samples
from afield.uncertainty.thresholds import check_goal

log = logging.getLogger(__name__)

_MOST_DOMAINS = 20


class Project:
    """Everything is checked when it is made, before the slow steps.

    Attributes:
        output: A name for the finished predictions.

    """

    def __init__(
        self,
        model: Classifier,
        data: list[str],
        reading: ReadOptions,
        tables: list[str],
        settings: PredictSettings,
    ) -> None:
        """The answers go to the last of `tables`."""
        self._model, self._data, self._reading = model, data, reading
        self._tables, self._settings = tables, settings
        self._goal = check_goal(settings.min_accuracy)
        self._file = LabelsFile.for_model(tables[-1], model, reading, data)
        model.applied_correction(informed=True)  # which refuses one that cannot use labels
        self.output = f"predictions{'.xlsx' if data[0].lower().endswith('.xlsx') else '.csv'}"
        if model.model_.kind == "features":
            raise AfieldError(
                "The page shows texts and images, but this model takes precomputed features. "
                "Label the table that afield report writes with `to_label=`."
            )

    def open_session(self) -> Session:
        """Encode a sample of each of the largest domains, and learn the labels so far."""
        model, balance, keep = self._model, self._settings.balance, self._settings.keep
        table, space = self._read_labels(), model.model_.label_space
        if balance is not None:
            balance_shares(balance, space.including(table.labels) if table else space)
        samples = read_samples(model, self._data, self._reading, table, balance)
        items = (item for sample in samples.values() for item in sample.inputs.items)
        if model.model_.kind == "image" and not all(isinstance(i, os.PathLike) for i in items):
            raise AfieldError(
                "These images are not files, so a table cannot name them. Save them in a folder."
            )
        domains = []
        for name, sample in list(samples.items())[:_MOST_DOMAINS]:
            with suppress(NoInputError):
                domains.append(DomainRounds(name, sample, model, balance, self._goal, keep=keep))
        if not domains:
            raise NoInputError(NOTHING_TO_READ)
        if left_out := list(samples)[_MOST_DOMAINS:]:
            note = "The page asks about the %d largest domains, not %s. `where=` picks others."
            log.warning(note, _MOST_DOMAINS, listing(left_out, 5))
        names = ", ".join(Path(item).absolute().name for item in self._data)
        facts = {"data": names, "table": self._file.path.name, "goal": self._goal}
        return Session(model.model_, domains, self._file, self._read_labels, facts)

    def write_predictions(self, path: Path) -> None:
        """Write what `predict` would, with the labels as they now are."""
        settings = replace(self._settings, labels=self._read_labels())
        with open_job(self._data, reading_for(self._model, self._reading), str(path), None) as job:
            predict_job(self._model, job, settings)

    def _read_labels(self) -> LabelTable | None:
        """The last table may be missing, or have no label yet."""
        tables = self._tables if self._file.has_labels() else self._tables[:-1]
        return LabelTable.read(self._model, tables, self._reading)
