"""Labels and domains as a caller gives them, to class numbers."""

import logging
from collections import Counter
from difflib import get_close_matches
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.errors import AfieldError, listing
from afield.io.inputs import is_missing
from afield.io.labels import label_key, label_text, why_not_classes
from afield.io.limits import MAX_CLASSES

Codes = NDArray[np.intp]
UNLABELLED = -1
NO_CLASS = "none of these"
"""The label by which a user says that no class fits a row."""
_MAX_NAMED_CLASSES, _MAX_NUMBERED_CLASSES = 1000, 20  # of one row each
_MAX_TYPO_ROWS = 3
_MIN_INTENDED_ROWS = 30
_MAX_TYPOS = 20  # more tiny classes than this are a long tail

log = logging.getLogger(__name__)


def as_column(given: Any, rows: int, what: str, *, lists: bool = False) -> NDArray[Any]:
    """One value a row, each of its own type. With `lists`, a value may be a list."""
    if hasattr(given, "__array__") and not hasattr(given, "__len__"):
        given = np.asarray(given)
    if isinstance(given, str | bytes | dict | set) or not hasattr(given, "__len__"):
        raise AfieldError(f"The {what} must be a list, an array or a Series: one for each input.")
    if hasattr(given, "to_list"):  # to_numpy would turn whole numbers with a gap into floats
        given = given.to_list()
    elif hasattr(given, "columns"):  # a frame, which would yield its columns
        given = given.to_numpy()
    column = given if isinstance(given, np.ndarray) else np.fromiter(given, dtype=object)
    if column.dtype.kind == "M":  # in nanoseconds, dates would turn into numbers
        column = column.astype("datetime64[us]").astype(object)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    several = not lists and column.dtype == object and any(map(is_collection, column))
    if column.ndim != 1 or several:
        raise AfieldError(f"A row has several {what}. Give one for each input.")
    if len(column) != rows:
        raise AfieldError(f"There are {rows:,} inputs but {len(column):,} {what}.")
    return column


def number_values(column: NDArray[Any]) -> tuple[NDArray[Any], Codes]:
    """The distinct values in order, and each row's place among them, or `UNLABELLED`."""
    if column.dtype.kind in "biu":
        return np.unique(column, return_inverse=True)
    values = column.tolist()
    distinct = [_plain(value) for value in set(values) if not is_missing(value)]
    distinct.sort(key=lambda value: (isinstance(value, str), value))
    places = {value: place for place, value in enumerate(distinct)}
    codes = np.array([places.get(value, UNLABELLED) for value in values], dtype=np.intp)
    return value_array(distinct), codes


def has_label(column: NDArray[Any]) -> NDArray[np.bool_]:
    """Which rows have a label, or a list of labels, which may be empty."""
    if column.dtype == object:
        return ~np.fromiter(map(is_missing, column), dtype=bool, count=len(column))
    return np.asarray(number_values(column)[1] != UNLABELLED)


def number_domains(domains: NDArray[Any]) -> tuple[list[str], Codes]:
    """Like `number_values`, with names as text. Rows with no domain are one domain together."""
    if domains.dtype.kind not in "biufU" and set(map(type, domains)) not in ({str}, {int}):
        # Dates are domains too, and 1 is "1".
        domains = np.array([None if is_missing(d) else str(d) for d in domains], dtype=object)
    values, codes = number_values(domains)
    names = [str(value) for value in values]
    return ([*names, ""], codes % (len(names) + 1)) if UNLABELLED in codes else (names, codes)


def rows_of_domains(domains: NDArray[Any]) -> dict[str, Codes]:
    """The row numbers of each domain."""
    names, codes = number_domains(domains)
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return dict(zip(names, rows, strict=False))


def value_array(values: list[Any]) -> NDArray[Any]:
    """Numbers of one type keep it; anything else is held as objects."""
    if set(map(type, values)) in ({int}, {float}, {bool}):
        return np.array(values)
    return np.fromiter(values, dtype=object, count=len(values))


def check_classes(classes: NDArray[Any], codes: Codes) -> None:
    """Refuse labels that no classifier can be trained on."""
    if not len(classes):
        raise AfieldError(
            "The data has no labelled input: every row lacks a readable input or a label. Check "
            "the columns, and the paths of any images."
        )
    if len(classes) < 2:
        raise AfieldError(
            f"The data has one class, {classes.tolist()[0]!r}. Give examples of at least two "
            "classes."
        )
    if twice := [text for text, count in Counter(map(label_text, classes)).items() if count > 1]:
        alike = " and ".join(repr(c) for c in classes.tolist() if label_text(c) == twice[0])
        raise AfieldError(f"The labels {alike} read the same. Spell each class one way.")
    if len(classes) > MAX_CLASSES or classes.dtype.kind == "f":
        counts = dict(zip(map(label_text, classes), np.bincount(codes).tolist(), strict=True))
        if problem := why_not_classes(Counter(counts)):
            raise AfieldError(f"The label column {problem}.")
    if len(classes) == len(codes) and _look_like_ids(classes):
        raise AfieldError("Every row has a label of its own. Name the right column with `label=`.")
    _warn_of_typos(list(map(label_text, classes)), np.bincount(codes))


def _look_like_ids(labels: NDArray[Any]) -> bool:
    """One row a class is a valid source where the labels are names."""
    numbered = sum(any(map(str.isdigit, label_text(label))) for label in labels)
    return len(labels) > (
        _MAX_NUMBERED_CLASSES if 2 * numbered > len(labels) else _MAX_NAMED_CLASSES
    )


def _warn_of_typos(names: list[str], sizes: Codes) -> None:
    """A tiny class that is spelt nearly as a large one may be a typo."""
    large = [names[place] for place in np.flatnonzero(sizes >= _MIN_INTENDED_ROWS)]
    tiny = np.flatnonzero(sizes <= _MAX_TYPO_ROWS)
    for place in tiny if len(tiny) <= _MAX_TYPOS else ():
        for meant in get_close_matches(names[place], large, 1, cutoff=0.8):
            log.warning(
                "The class %r has just %d of the rows. If it should be %r, mend it and fit again.",
                *(names[place], sizes[place], meant),
            )


def match_classes(column: NDArray[Any], classes: NDArray[Any]) -> tuple[Codes, list[str]]:
    """Each label's class, matched by its text, and the labels that are no class."""
    values, codes = number_values(column)
    exact = {label_text(value): place for place, value in enumerate(classes)}
    loose = {label_key(value): place for place, value in enumerate(classes)}
    loose = {f"{key}{stop}": loose[key] for key in loose for stop in ".,"} | loose
    places = [exact.get(label_text(v), loose.get(label_key(v), UNLABELLED)) for v in values]
    unknown = [label_text(v) for v, place in zip(values, places, strict=True) if place < 0]
    return np.array([*places, UNLABELLED], dtype=np.intp)[codes], unknown


def class_codes(column: NDArray[Any], classes: NDArray[Any]) -> Codes:
    """Each label's class. A label that is no class is refused."""
    codes, unknown = match_classes(column, classes)
    if unknown:
        raise AfieldError(
            f"The model has no class {listing(unknown, 5)}; it has {listing(classes)}. Correct "
            "the spelling, or fit again with the new class."
        )
    return codes


def is_collection(value: object) -> bool:
    """Whether this is several labels rather than one."""
    return isinstance(value, list | tuple | set | frozenset | np.ndarray)


def _plain(value: Any) -> Any:
    plain = value.item() if isinstance(value, np.generic) else value
    if not isinstance(plain, str | int | float):
        raise AfieldError(
            f"Labels are texts or numbers, not {value!r:.60}. Turn them into strings."
        )
    return plain
