"""A labelled data set, domain by domain, and its splits under each protocol."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from math import comb
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.encoders.cache import content_key
from afield.encoders.pixels import image_key
from afield.errors import AfieldError, listing
from afield.heads.duplicates import duplicate_groups
from afield.io.classes import Codes, as_column, has_label, rows_of_domains
from afield.io.dataset import Dataset
from afield.io.inputs import Inputs, Kind, as_inputs, random_subset
from afield.io.labels import label_key
from afield.io.options import ReadOptions
from afield.io.reading import read_with
from afield.labels import label_column
from afield.research.datasets import is_benchmark

Rows = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Domains:
    """`notes` say where it is not the whole of a published set."""

    inputs: Inputs
    labels: NDArray[Any]
    rows: dict[str, Rows]
    notes: tuple[str, ...]

    @classmethod
    def of(cls, data: Dataset, role: str, kind: Kind | None = None) -> "Domains":
        """Data without domains is one domain, named after its role."""
        if not isinstance(data, Dataset):
            raise AfieldError(f"The {role} must be a Dataset. Open a file with afield.read.")
        if data.labels is None:
            raise AfieldError(f"The {role} has no labels. Name their column with `label=`.")
        inputs = as_inputs(data.inputs, kind)
        domains = [role] * len(inputs) if data.domains is None else data.domains
        rows = rows_of_domains(as_column(domains, len(inputs), "domains"))
        labels = label_column(data.labels, len(inputs))[0]
        return cls(inputs, labels, rows, (data.note,) if data.note else ())

    def at_most(self, count: int | None) -> "Domains":
        """A fixed random sample of each domain. A larger one holds every smaller one."""
        if count is None or count >= max(map(len, self.rows.values())):
            return self
        rows = {name: own[random_subset(len(own), count)] for name, own in self.rows.items()}
        return replace(self, rows=rows, notes=(*self.notes, f"At most {count:,} rows a domain"))

    def scorable(self) -> list[str]:
        """The domains that have a labelled input."""
        usable = has_label(self.labels) & self.inputs.present
        return [name for name, rows in self.rows.items() if usable[rows].any()]

    def together(self, names: Sequence[str]) -> tuple[Inputs, NDArray[Any], NDArray[Any]]:
        """The inputs, labels and domains of these domains."""
        rows = np.concatenate([self.rows[name] for name in names])
        domains = np.repeat(names, [len(self.rows[name]) for name in names])
        return self.inputs[rows], self.labels[rows], domains

    @cached_property
    def digests(self) -> dict[str, str]:
        """A hash of each domain's inputs and labels, wherever its files lie."""
        digests = {}
        for name, rows in self.rows.items():
            digest = hashlib.sha256()
            for item, label in zip(self.inputs.items[rows], self.labels[rows], strict=True):
                digest.update(content_key(self._content(item), str(label)))
            digests[name] = digest.hexdigest()
        return digests

    def _content(self, item: Any) -> bytes | str:
        if self.inputs.kind == "features":
            return bytes(item.tobytes())
        if self.inputs.kind != "image" or item is None:
            return repr(item)
        missing = isinstance(item, str | os.PathLike) and not os.path.isfile(item)  # noqa: PTH113
        return "" if missing else image_key(item)


PROTOCOLS = ("lodo", "sdg", "pdg", "cross", "domainbed")
_OUT_SPLIT = 0.2
_MAX_SOURCE_SETS = 1000


def check_protocol(protocol: str) -> str:
    """Refuse an unknown one."""
    if protocol not in PROTOCOLS:
        raise AfieldError(f"There is no protocol {protocol!r}. Choose from {', '.join(PROTOCOLS)}.")
    return protocol


def copy_groups(*sides: Domains) -> list[Codes]:
    """A number for each row of each data set, which is the same for copies and near copies."""
    inputs = Inputs.concatenate([side.inputs for side in sides])
    starts = np.cumsum([0, *(len(side.inputs) for side in sides)])
    used = [
        start + rows for start, s in zip(starts, sides, strict=False) for rows in s.rows.values()
    ]
    rows = np.intersect1d(np.concatenate(used), np.flatnonzero(inputs.present))
    groups = len(inputs) + np.arange(len(inputs))
    groups[rows] = duplicate_groups(inputs[rows])
    return np.split(groups, starts[1:-1])


def in_and_out(rows: Rows, groups: Codes, seed: int) -> tuple[Rows, Rows]:
    """DomainBed's split of a target: the rows to score, and those that the oracle may see."""
    distinct = np.random.default_rng(seed).permutation(np.unique(groups[rows]))
    is_out = np.isin(groups[rows], distinct[: int(_OUT_SPLIT * len(distinct))])
    return rows[~is_out], rows[is_out]


def source_sets(protocol: str, domains: Sequence[str], size: int | None) -> list[tuple[str, ...]]:
    """The sets of domains to train on. Within one data set, each is tested on all the others."""
    check_protocol(protocol)
    count = len(domains)
    if protocol != "cross" and count < 2:
        raise AfieldError(
            "Holding out a domain takes at least two, and the data has one. Name its column "
            "with `domain=`, give a file for each domain, or name other data with `target=`."
        )
    fixed = {"lodo": count - 1, "domainbed": count - 1, "sdg": 1}.get(protocol)
    if fixed and size not in (None, fixed):
        raise AfieldError(
            f"{protocol} sets the number of sources. Use `protocol=pdg` to choose it."
        )
    size = fixed or (size if size is not None else {"pdg": 2, "cross": count}[protocol])
    most = count if protocol == "cross" else count - 1
    if not 1 <= size <= most:
        raise AfieldError(
            f"`sources=` must be from 1 to {most}: the domains are {listing(domains)}."
        )
    if comb(count, size) > _MAX_SOURCE_SETS:
        raise AfieldError(
            f"{count:,} domains would take over {_MAX_SOURCE_SETS:,} fits. Check `domain=`, or "
            "group them into fewer."
        )
    return list(combinations(domains, size))


def open_data(
    data: Sequence[str],
    targets: Sequence[str],
    protocol: str | None,
    reading: ReadOptions,
    folder: Path = Path(),
) -> tuple[Dataset, Dataset | str | None, str]:
    """The source, the target and the protocol: unless one is named, cross for other data.

    A target that is other data is looked for in `folder`.
    """
    reading = replace(reading, purpose="fit")
    source = read_with(list(data), reading)
    if protocol is None:
        # A domain may share its name with a folder or a benchmark.
        domains = set() if source.domains is None else set(map(label_key, set(source.domains)))
        others = [name for name in targets if label_key(name) not in domains]
        is_data = any(
            Path(resolve_path(name, folder)).exists() or is_benchmark(name) for name in others
        )
        protocol = "cross" if is_data else "lodo"
    if targets and protocol.lower() == "cross":
        paths = [resolve_path(name, folder) for name in targets]
        return source, read_with(paths, replace(reading, split=None)), "cross"
    if len(targets) > 1:
        raise AfieldError("Name one domain as the target, or none to test on each in turn.")
    return source, targets[0] if targets else None, protocol.lower()


def resolve_path(name: str, folder: Path) -> str:
    """The file or folder of this name in `folder`, or else the name."""
    path = folder / Path(name).expanduser()
    return str(path) if path.exists() else name
