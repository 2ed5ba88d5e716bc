"""What a model's labels are, and how they are written as numbers and back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from afield.io.classes import UNLABELLED, Codes, as_column, class_codes, value_array


@dataclass(frozen=True)
class LabelSpace:
    """The classes, in the order of a head's logits. Each row has one of them."""

    values: tuple[Any, ...]

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def classes(self) -> NDArray[Any]:
        """The values as an array."""
        return value_array(list(self.values))

    def encode(self, labels: Any, rows: int) -> Codes:
        """A caller's labels as class numbers; `UNLABELLED` where there is none."""
        return class_codes(as_column(labels, rows, "labels"), self.classes)

    def decode(self, codes: Codes) -> NDArray[Any]:
        """The labels that these class numbers stand for; None for `UNLABELLED`."""
        labels: NDArray[Any] = self.classes[codes]
        if (missing := codes == UNLABELLED).any():
            labels = labels.astype(object)
            labels[missing] = None
        return labels
