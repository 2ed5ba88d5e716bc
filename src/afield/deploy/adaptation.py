"""The rows that a model is adapted to: one domain of a source, and any that were labelled apart."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from afield.classifier import Classifier
from afield.data.classes import has_label
from afield.data.inputs import Inputs, as_inputs
from afield.data.labels import label_key
from afield.data.options import ReadOptions
from afield.data.reading import read_with
from afield.deploy.origin import check_origin
from afield.deploy.sampling import by_domain
from afield.errors import AfieldError, listing


class Rows(NamedTuple):
    """Inputs, each with a label or None."""

    inputs: Inputs
    labels: NDArray[Any]


def read_domain(
    model: Classifier, source: Sequence[str], options: ReadOptions, only: str | None
) -> Rows:
    """The source's one domain, or the one named. It has labels if it is read to fit on."""
    data = read_with(source, options)
    check_origin(model, data.features_by)
    inputs = as_inputs(data.inputs, model.predictor_.encoder.spec.kind)
    rows = _rows_of(by_domain(data), only, len(data), source[0])
    if data.labels is None or options.purpose != "fit":
        return Rows(inputs[rows], np.full(len(rows), None))
    if not has_label(data.labels[rows]).any():
        raise AfieldError(f"No row of {source[0]} has a label. Fill in its label column, and save.")
    return Rows(inputs[rows], data.labels[rows].astype(object))


def together(parts: Sequence[Rows]) -> Rows:
    """Rows of one kind, in order."""
    items = np.concatenate([part.inputs.items for part in parts])
    labels = np.concatenate([part.labels for part in parts])
    return Rows(Inputs(parts[0].inputs.kind, items), labels)


def _rows_of(
    domains: dict[str, NDArray[Any]], only: str | None, count: int, name: str
) -> NDArray[Any]:
    named = sorted(filter(None, domains))
    if only is None and len(named) > 1:
        raise AfieldError(
            f"An adapted model serves one domain, but {name} has {listing(named)}. Choose one "
            "with --only, or use predict, which adapts to each."
        )
    if only is None or not named:
        return np.arange(count)
    for domain, rows in domains.items():
        if label_key(domain) == label_key(only):
            return rows
    raise AfieldError(f"{name} has no domain {only!r}; it has {listing(named)}.")
