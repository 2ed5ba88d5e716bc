"""A labelled data set, domain by domain."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.encoders.cache import content_key
from afield.encoders.pixels import image_key
from afield.errors import AfieldError
from afield.io.classes import as_column, has_label, rows_of_domains
from afield.io.dataset import Dataset
from afield.io.inputs import Inputs, Kind, as_inputs, random_subset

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
            raise AfieldError(f"The {role} has no labels. Name their column with --label.")
        inputs = as_inputs(data.inputs, kind)
        domains = [role] * len(inputs) if data.domains is None else data.domains
        rows = rows_of_domains(as_column(domains, len(inputs), "domains"))
        labels = as_column(data.labels, len(inputs), "labels")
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
    def texts(self) -> dict[str, list[str]]:
        """Each domain's texts, without letter case or spacing. Other inputs have none."""
        if self.inputs.kind not in ("text", "pair"):
            return {name: [] for name in self.rows}
        return {
            name: [_plain(item) for item in self.inputs.items[rows] if item is not None]
            for name, rows in self.rows.items()
        }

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


def _plain(item: str | tuple[str, ...]) -> str:
    texts = (item,) if isinstance(item, str) else item
    return "\n".join(" ".join(text.casefold().split()) for text in texts)
