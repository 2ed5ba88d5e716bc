"""The rows of a new domain that the user has labelled."""

import logging
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.encoders.readout import Floats
from afield.errors import AfieldError, listing
from afield.io.classes import NO_CLASS, UNLABELLED, Codes, has_label, number_values
from afield.io.inputs import Hashes, Inputs
from afield.io.labels import label_key, label_text
from afield.io.limits import MAX_CLASSES
from afield.labels import LabelSpace

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Examples:
    """Labelled rows in the order of their content hashes. They hold no text."""

    hashes: Hashes
    features: Floats  # what the final head reads
    indicators: NDArray[np.bool_]  # rows x classes; a row with none fits no class
    new_classes: tuple[Any, ...] = ()  # the last columns, which the source lacks

    @property
    def codes(self) -> Codes:
        """Each row's class, or -1 where no class fits."""
        return np.where(self.indicators.any(axis=1), self.indicators.argmax(axis=1), UNLABELLED)

    def find(self, inputs: Inputs) -> tuple[Codes, NDArray[np.bool_]]:
        """The rows of these inputs that are examples, and their indicators."""
        hashes = inputs.content_hashes()
        places = np.minimum(np.searchsorted(self.hashes, hashes), len(self.hashes) - 1)
        rows = np.flatnonzero(self.hashes[places] == hashes)
        return rows, self.indicators[places[rows]]


def read_labels(
    space: LabelSpace, inputs: Inputs, labels: Any
) -> tuple[LabelSpace, Inputs, NDArray[np.bool_]]:
    """The space with any new classes, the inputs that have a label, and their indicators."""
    column = np.full(len(inputs), None) if labels is None else space.column(labels, len(inputs))
    rows = np.flatnonzero(has_label(column) & inputs.present)
    space = space.extended(_new_classes(space, column[rows]))
    return space, inputs[rows], space.indicators(column[rows])[0]


def merge_examples(earlier: Examples | None, later: Examples) -> Examples | None:
    """Both, without unreadable rows. A later label for an input replaces an earlier one."""
    usable = np.isfinite(later.features[:, 0])
    hashes, features = later.hashes[usable], later.features[usable]
    indicators = later.indicators[usable]
    if earlier:
        hashes = np.concatenate([earlier.hashes, hashes])
        features = np.vstack([earlier.features, features])
        added = indicators.shape[1] - earlier.indicators.shape[1]
        indicators = np.vstack([np.pad(earlier.indicators, ((0, 0), (0, added))), indicators])
    if not len(hashes):
        return None
    latest = len(hashes) - 1 - np.unique(hashes[::-1], return_index=True)[1]
    # A new class is dropped again once all its rows have been relabelled.
    kept = np.asarray(indicators[latest].any(axis=0))
    kept[: (known := len(kept) - len(later.new_classes))] = True
    new_classes = tuple(compress(later.new_classes, kept[known:]))
    return Examples(hashes[latest], features[latest], indicators[latest][:, kept], new_classes)


def _new_classes(space: LabelSpace, column: NDArray[Any]) -> list[Any]:
    """The labels that are no class yet, each in one spelling."""
    indicators, others = space.indicators(column)
    spellings = {label_key(label): label for label in number_values(others)[0].tolist()}
    spellings.pop(label_key(NO_CLASS), None)
    new, names = list(spellings.values()), list(map(label_text, space.values))
    if (len(new) >= len(space) and not indicators.any()) or len(new) + len(space) > MAX_CLASSES:
        raise AfieldError(
            f"The labels {listing(new, 5)} are not the model's classes, which are "
            f"{listing(names)}. Spell them as in `fit`, or fit again on the new classes."
        )
    for label in map(label_text, new):
        close = get_close_matches(label, names, 1, cutoff=0.8)
        hint = f" If you meant {close[0]!r}, correct the label." if close else ""
        log.warning("The label %r is learnt as a new class.%s", label, hint)
    return new
