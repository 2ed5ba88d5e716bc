"""The bounded sample of a domain that a report reads, and the model's predictions for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.adaptation.target import DistinctInputs
from afield.classifier import Classifier
from afield.deploy.batch.reading import LabelTable, reading_for
from afield.deploy.batch.sampling import by_domain, inputs_of
from afield.encoders.readout import Floats
from afield.io.classes import Codes, has_label, match_classes
from afield.io.inputs import Hashes, Inputs
from afield.io.names import name_key
from afield.io.options import ReadOptions
from afield.io.reading import Chunk, Source, open_source
from afield.predictions import Predictions

NOTHING_TO_READ = "No row has a readable input. Check the column, and the paths of any images."
ROWS_EXAMINED = 2000
_SPARE_ROWS = 4096  # so that an input which later chunks repeat keeps its count
_COLUMNS = ("indices", "row_numbers", "captions")


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """A random sample of the rows that the data itself gives a label."""

    inputs: Inputs
    labels: NDArray[Any]

    @classmethod
    def of(cls, inputs: Inputs, labels: NDArray[Any] | None) -> "ScoredRows":
        """The same rows in any order, and from the samples of any parts."""
        labels = np.full(len(inputs), None) if labels is None else labels.astype(object)
        rows = np.flatnonzero(has_label(labels))
        rows = rows[inputs[rows].sample(ROWS_EXAMINED, copies=True)]
        return cls(inputs[rows], labels[rows])

    def __add__(self, other: "ScoredRows") -> "ScoredRows":
        inputs = Inputs.concatenate([self.inputs, other.inputs])
        return ScoredRows.of(inputs, np.concatenate([self.labels, other.labels]))


@dataclass(frozen=True, eq=False)
class DomainSample:
    """Some rows of one domain, and how many rows they stand for."""

    inputs: Inputs
    indices: Codes  # each row's place in the data, from 0
    row_numbers: Codes  # its number in its file, from 1 and with any skipped rows counted
    captions: NDArray[Any]  # what a row of precomputed features was made from, or None
    scored: ScoredRows
    rows: int
    empty: int  # of those rows, how many have no input

    @classmethod
    def whole(cls, inputs: Inputs, labels: NDArray[Any] | None = None) -> "DomainSample":
        """Every row."""
        indices, empty = np.arange(len(inputs)), int((~inputs.present).sum())
        captions, scored = np.full(len(inputs), None), ScoredRows.of(inputs, labels)
        return cls(inputs, indices, indices + 1, captions, scored, len(inputs), empty)

    def __add__(self, later: "DomainSample") -> "DomainSample":
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(later, name)]) for name in _COLUMNS
        }
        for name in ("scored", "rows", "empty"):
            joined[name] = getattr(self, name) + getattr(later, name)
        return DomainSample(Inputs.concatenate([self.inputs, later.inputs]), **joined)

    def __getitem__(self, rows: Any) -> "DomainSample":
        return replace(self, **{name: getattr(self, name)[rows] for name in ("inputs", *_COLUMNS)})

    def narrowed(self, size: int, labelled: Hashes) -> "DomainSample":
        """A priority sample of distinct inputs, in its order, and then any other labelled ones."""
        distinct = DistinctInputs.of(self.inputs, self.inputs.present)
        kept = np.isin(self.inputs.content_hashes()[distinct.rows], labelled)
        kept[:size] = True
        sample, counts = self[distinct.rows[kept]], distinct.counts[kept].astype(np.intp)
        return replace(sample, inputs=replace(sample.inputs, counts=counts))


def sample_size(model: Classifier, balance: Mapping[Any, Any] | None, labels: int) -> int:
    """Enough to examine, to adapt as on the whole domain, and to tell checks from other labels."""
    correction = model.applied_correction(informed=balance is not None or labels > 0)
    return max(ROWS_EXAMINED, model.model_.sample_size(correction) + 1, 2 * labels)


def usable_balance(
    model: Classifier, balance: Mapping[Any, Any] | None, table: LabelTable | None
) -> Mapping[Any, Any] | None:
    """The balance, unless it names a class that only labels beyond this table would add."""
    if balance is None:
        return None
    space = model.model_.label_space
    classes = (space.including(table.labels) if table else space).classes
    _, unknown = match_classes(np.fromiter(dict(balance), dtype=object), classes)
    return None if unknown else balance


def read_samples(
    model: Classifier,
    data: Sequence[str],
    reading: ReadOptions,
    table: LabelTable | None,
    balance: Mapping[Any, Any] | None,
) -> dict[str, DomainSample]:
    """Each domain's sample, largest domain first, in one pass and flat memory."""
    labelled = table.inputs.content_hashes() if table else np.zeros(0, np.uint64)
    with open_source(data, reading_for(model, reading)) as source:
        model.model_.check_source(source.kind, source.features_by)
        return _sample_domains(source, sample_size(model, balance, len(labelled)), labelled)


def _sample_domains(source: Source, size: int, labelled: Hashes) -> dict[str, DomainSample]:
    samples: dict[str, DomainSample] = {}
    start = 0
    for chunk in source.chunks():
        inputs, labels = inputs_of(chunk.dataset, source.kind), chunk.dataset.labels
        captions = _captions(chunk) if source.kind == "features" else np.full(len(inputs), None)
        for domain, rows in by_domain(chunk.dataset).items():
            new = replace(
                DomainSample.whole(inputs[rows], None if labels is None else labels[rows]),
                indices=start + rows,
                row_numbers=chunk.row_numbers[rows],
                captions=captions[rows],
            )
            both = samples[domain] + new if domain in samples else new
            samples[domain] = both.narrowed(size + _SPARE_ROWS, labelled)
        start += len(inputs)
    by_size = sorted(samples, key=lambda name: -samples[name].rows)
    return {name: samples[name].narrowed(size, labelled) for name in by_size}


def _captions(chunk: Chunk) -> NDArray[Any]:
    """The texts or paths that `afield embed` leaves beside the features, which nobody can read."""
    for column in chunk.table:
        if name_key(column.name) in ("text", "path", "image") and column.dtype.to_python() is str:
            return column.to_numpy()
    return np.full(len(chunk.table), None)


@dataclass(frozen=True, eq=False)
class Answers:
    """A model's predictions for some readable rows, before and after it was adapted."""

    sample: DomainSample
    features: Floats  # as the final head reads them
    before: Predictions
    after: Predictions

    @property
    def counts(self) -> Codes:
        """How often each input occurs in the domain."""
        assert self.sample.inputs.counts is not None
        return self.sample.inputs.counts

    @property
    def changed(self) -> NDArray[np.bool_]:
        """Whether adapting changed each row's prediction."""
        return np.asarray(self.before.values != self.after.values, dtype=bool)
