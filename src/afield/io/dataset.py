"""Inputs with their labels and domains."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from afield.io.label_format import LabelFormat


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """The rows of a source, in its order.

    Attributes:
        inputs: Texts, pairs of texts or images (paths, bytes or PIL images), with None where a
            row has no input; or precomputed features, where such a row is all NaN.
        labels: None if the source has none. An empty cell is None, in an object array. With
            several labels a row, each row has a list, or None if it has not been labelled.
        domains: None if the source has none, and for an empty cell.
        features_by: For features that `afield embed` wrote, the options that it used.
        note: For a named benchmark, how these rows differ from the published set.
        role_columns: By option, the columns that were named or guessed, as {"label": "stars"}.
        label_format: How the source gave several labels a row; None for one class a row.

    """

    inputs: list[Any] | NDArray[np.float32]
    labels: NDArray[Any] | None = None
    domains: NDArray[Any] | None = None
    features_by: str | None = None
    note: str | None = None
    role_columns: dict[str, Any] = field(default_factory=dict)
    label_format: "LabelFormat | None" = None

    def __len__(self) -> int:
        return len(self.inputs)

    def __repr__(self) -> str:
        labelled, domains = self.labels is not None, self.domains is not None
        return f"Dataset(rows={len(self)}, labels={labelled}, domains={domains})"
