"""A bounded sample of each domain of a source, in one pass."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.deploy.batch.job import Job
from afield.io.classes import rows_of_domains
from afield.io.dataset import Dataset
from afield.io.inputs import Inputs, Kind, as_inputs
from afield.io.reading import Chunk

Choose = Callable[[Inputs], Inputs]


def inputs_of(rows: Dataset, kind: Kind) -> Inputs:
    """A source knows its kind, so its rows need no second look."""
    if kind == "features":
        return as_inputs(rows.inputs, kind)
    return Inputs(kind, np.fromiter(rows.inputs, dtype=object, count=len(rows)))


def by_domain(rows: Dataset) -> dict[str, NDArray[Any]]:
    """The row numbers of each domain. Rows with none are the domain ""."""
    return {"": np.arange(len(rows))} if rows.domains is None else rows_of_domains(rows.domains)


def sample_domains(job: Job, choose: Choose, *, pooled: bool = False) -> dict[str, Inputs]:
    """What `choose` would pick from each domain whole. It must pick alike from its own picks."""
    pieces = job.scan(partial(_sample_chunks, job.source.kind, choose, pooled))
    return _sample_groups(choose, (group for piece in pieces for group in piece.items()))


def _sample_chunks(
    kind: Kind, choose: Choose, pooled: bool, chunks: Iterable[Chunk]
) -> dict[str, Inputs]:
    def groups() -> Iterator[tuple[str, Inputs]]:
        for chunk in chunks:
            inputs = inputs_of(chunk.dataset, kind)
            domains = {"": np.arange(len(inputs))} if pooled else by_domain(chunk.dataset)
            yield from ((domain, inputs[rows]) for domain, rows in domains.items())

    return _sample_groups(choose, groups())


def _sample_groups(choose: Choose, groups: Iterable[tuple[str, Inputs]]) -> dict[str, Inputs]:
    samples: dict[str, Inputs] = {}
    for domain, inputs in groups:
        merged = Inputs.concatenate([samples[domain], inputs]) if domain in samples else inputs
        samples[domain] = choose(merged)
    return samples
