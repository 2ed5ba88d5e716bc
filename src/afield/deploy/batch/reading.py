"""Data and tables of labels, read as a model takes them."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from afield.classifier import Classifier
from afield.deploy.batch.sampling import by_domain
from afield.errors import AfieldError, listing
from afield.io.classes import has_label
from afield.io.inputs import Inputs
from afield.io.labels import label_key
from afield.io.options import Purpose, ReadOptions
from afield.io.reading import read_with

log = logging.getLogger(__name__)


class Rows(NamedTuple):
    """Inputs, each with a label or None."""

    inputs: Inputs
    labels: NDArray[Any]


def reading_for(model: Classifier, given: ReadOptions, purpose: Purpose = "predict") -> ReadOptions:
    """How to read a table for this model, which remembers the columns that it was fitted on."""
    columns, multi_label = model.model_.summary.columns, model.model_.label_space.multi_label
    return replace(given, purpose=purpose, remembered=columns, multilabel=multi_label)


def read_domain(
    model: Classifier, source: Sequence[str], options: ReadOptions, only: str | None
) -> Rows:
    """The source's one domain, or the one named. It has labels if it is read to fit on."""
    data = read_with(source, options)
    inputs = model.model_.inputs(data.inputs)
    rows = _rows_of(by_domain(data), only, len(data), source[0])
    blank = np.full(len(rows), None)
    labels = blank if data.labels is None else data.labels[rows].astype(object)
    if options.purpose != "fit":
        if has_label(labels).any():
            log.warning("%s has labels, which are not used without `use_labels=True`.", source[0])
        return Rows(inputs[rows], blank)
    if not has_label(labels).any():
        raise AfieldError(f"No row of {source[0]} has a label. Fill in its label column, and save.")
    return Rows(inputs[rows], labels)


def with_labels(rows: Rows, labelled: Rows) -> Rows:
    """Both sets of rows. Where an input has a label in each, that in `labelled` holds."""
    labelled_twice = np.isin(
        rows.inputs.content_hashes(), labelled.inputs.content_hashes()[has_label(labelled.labels)]
    )
    labels = np.concatenate([rows.labels, labelled.labels])
    labels[np.flatnonzero(labelled_twice)] = None
    return Rows(Inputs.concatenate([rows.inputs, labelled.inputs]), labels)


def _rows_of(
    domains: dict[str, NDArray[Any]], only: str | None, count: int, name: str
) -> NDArray[Any]:
    named = sorted(filter(None, domains))
    if only is None and len(named) > 1:
        raise AfieldError(
            f"An adapted model serves one domain, but {name} has {listing(named)}. Choose one "
            "with `only=`, or use predict, which adapts to each."
        )
    if only is None or not named:
        return np.arange(count)
    for domain, rows in domains.items():
        if label_key(domain) == label_key(only):
            return rows
    raise AfieldError(f"{name} has no domain {only!r}; it has {listing(named)}.")
