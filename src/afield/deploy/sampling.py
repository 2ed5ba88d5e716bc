"""A bounded sample of each domain of a source, in one pass."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.data.classes import rows_of_domains
from afield.data.dataset import Dataset
from afield.data.inputs import Inputs, Kind, as_inputs
from afield.data.source import Source

Choose = Callable[[Inputs], NDArray[np.intp]]


def inputs_of(rows: Dataset, kind: Kind) -> Inputs:
    """A source knows its kind, so its rows need no second look."""
    if kind == "features":
        return as_inputs(rows.inputs, kind)
    return Inputs(kind, np.fromiter(rows.inputs, dtype=object, count=len(rows)))


def by_domain(rows: Dataset) -> dict[str, NDArray[Any]]:
    """The row numbers of each domain. Rows with none are the domain ""."""
    return {"": np.arange(len(rows))} if rows.domains is None else rows_of_domains(rows.domains)


def sample_domains(source: Source, choose: Choose, *, pooled: bool = False) -> dict[str, Inputs]:
    """What `choose` would pick from each domain whole. It must pick alike from its own picks."""
    samples: dict[str, Inputs] = {}
    for chunk in source.chunks():
        inputs = inputs_of(chunk.dataset, source.kind)
        groups = {"": np.arange(len(inputs))} if pooled else by_domain(chunk.dataset)
        for domain, rows in groups.items():
            earlier = [samples[domain].items] if domain in samples else []
            merged = Inputs(source.kind, np.concatenate([*earlier, inputs.items[rows]]))
            samples[domain] = merged[choose(merged)]
    return samples
