"""A bounded sample of each domain of a source, in one pass."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.adaptation.target import priority_sample
from afield.deploy.batch.job import Job
from afield.io.classes import rows_of_domains
from afield.io.dataset import Dataset
from afield.io.inputs import Hashes, Inputs, Kind, as_inputs
from afield.io.reading import Chunk

_SPARE_ROWS = 4096  # so that an input which later chunks repeat keeps its count


@dataclass(frozen=True)
class Sample:
    """Distinct inputs of one domain, with their counts, and how many rows the domain has."""

    domain: str
    inputs: Inputs
    rows: int

    def __len__(self) -> int:
        return len(self.inputs)

    def narrowed(self, size: int, kept: Hashes | None) -> "Sample":
        """The inputs of the highest priority, and any that have one of the `kept` hashes."""
        inputs, _ = priority_sample(self.inputs, len(self))
        wanted = np.isin(inputs.content_hashes(), [] if kept is None else kept)
        return replace(self, inputs=inputs[wanted | (np.arange(len(inputs)) < size)])


def inputs_of(rows: Dataset, kind: Kind) -> Inputs:
    """A source knows its kind, so its rows need no second look."""
    if kind == "features":
        return as_inputs(rows.inputs, kind)
    return Inputs(kind, np.fromiter(rows.inputs, dtype=object, count=len(rows)))


def by_domain(rows: Dataset) -> dict[str, NDArray[Any]]:
    """The row numbers of each domain. Rows with none are the domain ""."""
    return {"": np.arange(len(rows))} if rows.domains is None else rows_of_domains(rows.domains)


def sample_domains(
    job: Job, size: int, kept: Hashes | None = None, *, pooled: bool = False
) -> list[Sample]:
    """Each domain's priority sample, with every input that has one of the `kept` hashes."""
    pieces = job.scan(partial(_sample_chunks, job.source.kind, size, kept, pooled))
    samples = _merged((sample for piece in pieces for sample in piece), size, kept)
    return [sample.narrowed(size, kept) for sample in samples]


def _sample_chunks(
    kind: Kind, size: int, kept: Hashes | None, pooled: bool, chunks: Iterable[Chunk]
) -> list[Sample]:
    def samples() -> Iterator[Sample]:
        for chunk in chunks:
            inputs = inputs_of(chunk.dataset, kind)
            domains = {"": np.arange(len(inputs))} if pooled else by_domain(chunk.dataset)
            for domain, rows in domains.items():
                own = inputs[rows]
                yield Sample(domain, own, int(own.present.sum()))

    return _merged(samples(), size, kept)


def _merged(samples: Iterable[Sample], size: int, kept: Hashes | None) -> list[Sample]:
    merged: dict[str, Sample] = {}
    for sample in samples:
        if (earlier := merged.get(sample.domain)) is not None:
            inputs = Inputs.concatenate([earlier.inputs, sample.inputs])
            sample = Sample(sample.domain, inputs, earlier.rows + sample.rows)
        merged[sample.domain] = sample.narrowed(size + _SPARE_ROWS, kept)
    return list(merged.values())
