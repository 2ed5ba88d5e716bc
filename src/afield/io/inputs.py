"""What a model takes: texts, pairs of texts, images, or rows of features."""

import os
import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from afield.errors import AfieldError, WrongTypeError
from afield.io.images import IMAGE_SUFFIXES
from afield.io.names import name_key

Kind = Literal["text", "pair", "image", "features"]
KIND_NAMES: dict[Kind, str] = {
    "text": "single texts",
    "pair": "pairs of texts",
    "image": "images",
    "features": "precomputed features",
}
_EXCERPT_BYTES = 4096
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
Hashes = NDArray[np.uint64]


class EmbeddedFeatures(np.ndarray):
    """Features that remember what made them, through indexing and pickling too."""

    origin: str | None

    @classmethod
    def of(cls, features: NDArray[np.float32], origin: str | None) -> NDArray[np.float32]:
        """The features with their origin, if it is known."""
        if origin is None:
            return features
        marked = features.view(cls)
        marked.origin = origin
        return marked

    def __array_finalize__(self, parent: Any) -> None:
        self.origin = getattr(parent, "origin", None)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (np.asarray(self), self.origin)


@dataclass(frozen=True)
class Inputs:
    """Rows of one kind. A row that has no input is `None`, or for features all NaN."""

    kind: Kind
    items: NDArray[Any]
    origin: str | None = None  # the encoder and readout that made precomputed features
    counts: NDArray[np.intp] | None = None  # in a sample: how often each input occurred
    _hashes: list[Hashes] = field(default_factory=list, init=False, repr=False)  # once computed

    @classmethod
    def concatenate(cls, parts: Sequence["Inputs"]) -> "Inputs":
        """The rows of these parts, of which there is at least one, in order."""
        items = np.concatenate([part.items for part in parts])
        counts = [np.ones(len(p), np.intp) if p.counts is None else p.counts for p in parts]
        joined = cls(parts[0].kind, items, parts[0].origin, np.concatenate(counts))
        joined._hashes.append(np.concatenate([part.content_hashes() for part in parts]))
        return joined

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: Any) -> "Inputs":
        counts = None if self.counts is None else self.counts[rows]
        chosen = Inputs(self.kind, self.items[rows], self.origin, counts)
        chosen._hashes.extend(hashes[rows] for hashes in self._hashes)
        return chosen

    def with_counts(self, counts: NDArray[np.intp]) -> "Inputs":
        """The same rows, each standing for this many."""
        counted = Inputs(self.kind, self.items, self.origin, counts)
        counted._hashes.extend(self._hashes)
        return counted

    def with_features(self, features: NDArray[np.float32]) -> "Inputs":
        """These rows' features as inputs, which keep the rows' content hashes."""
        encoded = Inputs("features", features, counts=self.counts)
        encoded._hashes.append(self.content_hashes())
        return encoded

    @property
    def present(self) -> NDArray[np.bool_]:
        """Which rows have an input."""
        if self.kind == "features":
            return np.asarray(~np.isnan(self.items[:, 0]))
        return np.array([item is not None for item in self.items], dtype=bool)

    def content_hashes(self) -> Hashes:
        """A random-looking number for each row, which depends on the row's content alone."""
        if not self._hashes:
            items = map(_file_excerpt, self.items) if self.kind == "image" else self.items
            self._hashes.append(np.fromiter(map(_hash, items), dtype=np.uint64, count=len(self)))
        return self._hashes[0]

    def sample(self, size: int, *, copies: bool = False) -> NDArray[np.intp]:
        """At most this many of the rows that have an input: the same ones in any row order.

        A repeated input counts once, unless `copies`. A sample of samples is a sample of the whole.
        """
        rows = np.flatnonzero(self.present)
        hashes = self.content_hashes()[rows]
        _, distinct = np.unique(hashes, return_index=True)
        order = np.argsort(hashes, kind="stable") if copies else distinct
        return np.asarray(rows[order[:size]])


def random_subset(count: int, most: int) -> NDArray[np.intp]:
    """At most so many of `count` rows, drawn by chance but always the same."""
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def is_missing(value: object) -> bool:
    """Whether this is how Python, NumPy or pandas spell an empty cell, or blank text."""
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def as_inputs(given: Any, expected: Kind | None = None) -> Inputs:
    """Read a list, array, Series or frame as inputs, of the expected kind if there is one."""
    inputs = given if isinstance(given, Inputs) else _recognise(given, expected)
    check_kind(inputs.kind, expected or inputs.kind)
    return inputs


def feature_names(given: Any) -> list[str] | None:
    """The columns of a frame, if they have names."""
    names = list(getattr(given, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def check_kind(kind: Kind, expected: Kind) -> None:
    """Refuse inputs of another kind than a model's."""
    if kind != expected:
        hints = {
            "features": "Compute them with afield embed, as for fit.",
            "pair": "In a table, name the second text with `text_pair=`.",
        }
        hint = "In a table, name it with `text=` or `image=`." if kind == "features" else ""
        raise AfieldError(
            f"This model takes {KIND_NAMES[expected]}, but it was given {KIND_NAMES[kind]}. "
            f"Give it the kind of input that it was fitted on. {hints.get(expected, hint)}".strip()
        )


def _file_excerpt(image: Any) -> Any:
    """Enough of a file to tell it from others, wherever it lies and however its path is spelt."""
    if not isinstance(image, str | os.PathLike):
        return image
    try:
        with Path(image).open("rb", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(size // 2)
            return os.fsencode(Path(image).name) + b"%d" % size + file.read(_EXCERPT_BYTES)
    except (OSError, ValueError):  # It is reported when it is decoded.
        return image


def _hash(item: Any) -> int:
    """Two fast checksums side by side. Multiplying scatters those of similar rows."""
    data = _content(item)
    return (zlib.crc32(data) * 2654435761 % 2**32) << 32 | zlib.adler32(data)


def _content(item: Any) -> bytes:
    if isinstance(item, tuple):
        return b"\0".join(map(_content, item))
    if isinstance(item, np.ndarray) or hasattr(item, "getexif"):
        item = item.tobytes()
    if isinstance(item, bytes):
        return item
    # A text is the same after a spreadsheet or an editor has changed its spaces, its quotes or the
    # form of its accents, or has guarded it with an apostrophe.
    if not (text := str(item)).isascii():
        text = unicodedata.normalize("NFC", text).translate(_STRAIGHT_QUOTES)
    return " ".join(text.lstrip("'").split()).encode(errors="replace")


def _recognise(given: Any, expected: Kind | None) -> Inputs:
    if hasattr(given, "toarray"):
        raise WrongTypeError(
            "The features are sparse. Make them dense, with toarray() or TruncatedSVD."
        )
    if hasattr(given, "to_numpy"):
        if len(names := feature_names(given) or []) == 2 and "label" in map(name_key, names):
            raise AfieldError(
                "The inputs include the column of labels. Pass the input column alone."
            )
        given = given.to_numpy()
    elif hasattr(given, "__array__") and not isinstance(given, EmbeddedFeatures):
        given = np.asarray(given)
    if _is_one_input(given) or not hasattr(given, "__iter__") or isinstance(given, dict | set):
        raise AfieldError(
            f"Inputs are a list, an array or a Series, not one {type(given).__name__}. "
            "Put a single input in a list, and open a file with afield.read."
        )
    if isinstance(given, np.ndarray) and given.dtype.kind in "biufc" and given.ndim == 2:
        return _features(given)
    items = [_plain(item) for item in given]
    kinds = {_kind_of(item, row) for row, item in enumerate(items) if item is not None}
    if "features" in kinds:
        return _features(items)
    if "text" in kinds and _name_images(items, expected):
        kinds = kinds - {"text"} | {"image"}
    if len(kinds) > 1:
        mixed = " and ".join(sorted(KIND_NAMES[kind] for kind in kinds))
        raise AfieldError(f"The inputs mix {mixed}. One model takes one kind.")
    kind = kinds.pop() if kinds else expected or "text"
    return Inputs(kind, np.fromiter(items, dtype=object, count=len(items)))


def _is_one_input(item: object) -> bool:
    return isinstance(item, str | bytes | os.PathLike) or hasattr(item, "getexif")


def _plain(item: Any) -> Any:
    """Unwrap a one-column row, and make a pair a tuple."""
    if isinstance(item, list | tuple | np.ndarray) and np.ndim(item[:1]) == 1:
        if len(item) == 1 and (_is_one_input(item[0]) or is_missing(item[0])):
            return _plain(item[0])
        if len(item) == 2 and any(isinstance(part, str) or part is None for part in item):
            return None if any(map(is_missing, item)) else tuple(item)
    return None if is_missing(item) else item


def _kind_of(item: Any, row: int) -> Kind:
    if _is_one_input(item):
        return "text" if isinstance(item, str) else "image"
    if isinstance(item, list | tuple | np.ndarray) and np.ndim(item[:1]) == 1:
        texts = sum(isinstance(part, str) for part in item)
        if texts == 0:
            return "features"
        if texts == len(item) == 2:
            return "pair"
    raise AfieldError(
        f"Input {row} is {item!r:.60}, which is not a text, a pair of texts, an image or a row "
        "of features. Pass the input column alone; turn numbers that are text into strings. "
        "Reshape your data if it is a single row of features."
    )


def _name_images(items: list[Any], expected: Kind | None) -> bool:
    """Whether the strings are paths. A text that merely ends in `.jpg` names no file."""
    strings = [item for item in items if isinstance(item, str)]
    named = [text for text in strings if text.lower().endswith(tuple(IMAGE_SUFFIXES))]
    if expected == "image":
        return bool(named) or os.path.isfile(strings[0])  # noqa: PTH113 (never raises)
    if 2 * len(named) <= len(strings):
        return False
    if any(map(os.path.isfile, named)):
        return True
    if expected is None and len(named) == len(strings):
        raise AfieldError(
            f"The inputs look like image paths, but {named[0]!r} and the others do not exist. "
            "Give paths that are absolute, or relative to the working folder."
        )
    return False


def _features(rows: Any) -> Inputs:
    if isinstance(rows, np.ndarray) and np.iscomplexobj(rows):
        raise AfieldError("Complex data not supported: precomputed features are real numbers.")
    try:
        with np.errstate(over="ignore"):
            matrix = np.asarray(rows, dtype=np.float32)
    except (ValueError, TypeError) as error:
        raise WrongTypeError(
            f"Precomputed features must be rows of numbers of one length ({error})."
        ) from error
    if not matrix.shape[1]:
        raise AfieldError(
            f"The data has 0 feature(s) (shape={matrix.shape}) while a minimum of 1 is required."
        )
    broken = np.flatnonzero(~np.isfinite(matrix.sum(axis=1, dtype=np.float64)))
    broken = broken[~np.isnan(matrix[broken]).all(axis=1)]  # such a row has no input
    if broken.size:
        raise AfieldError(
            f"{broken.size:,} rows of features hold NaN or infinity; the first is row {broken[0]}. "
            "Drop those rows or fill them in."
        )
    return Inputs("features", matrix, rows.origin if isinstance(rows, EmbeddedFeatures) else None)
