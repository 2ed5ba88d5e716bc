"""What each chart of the page shows, cut down to a size that can be read."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from afield.encoders.readout import Floats
from afield.report.distance import DomainMap
from afield.report.labelled import Measured
from afield.uncertainty.intervals import Estimate

_CLASSES_SHOWN = 12
_COLOURS = 7  # in style.css; what is rarer shares a grey
_SIDE, _MARGIN = 400, 12  # of a map


@dataclass(frozen=True)
class Dots:
    """Points of one style."""

    places: list[list[int]]
    style: str  # CSS classes


@dataclass(frozen=True)
class Panel:
    """One view of the map."""

    title: str
    layers: list[Dots]
    legend: list[tuple[Any, str]]  # a name and its style


def balance(new: dict[Any, Estimate], old: dict[Any, float]) -> list[tuple[Any, Estimate, float]]:
    """The classes that are largest on either side, each with its new and its source share."""
    rows = [(label, share, old.get(label, 0.0)) for label, share in new.items()]
    largest = sorted(rows, key=lambda row: -max(row[1].expected, row[2]))[:_CLASSES_SHOWN]
    return sorted(largest, key=lambda row: -row[1].expected)


def tag_scores(measured: Measured) -> list[tuple[Any, int, float, float]]:
    """The commonest tags, each with its rows, its precision and its recall."""
    hits, true = np.diagonal(measured.confusion), measured.true_counts
    precision, recall = (hits / np.maximum(of, 1) for of in (measured.predicted_counts, true))
    rows = zip(measured.classes, true.tolist(), precision, recall, strict=True)
    return sorted(rows, key=lambda row: -row[1])[:_CLASSES_SHOWN]


def panels(drawn: DomainMap, domains: list[str], classes: list[Any]) -> list[Panel]:
    """The map by domain, again after any shift, and by class."""
    source, new, *moved = _fitted([drawn.source, drawn.new, drawn.moved])
    styles, legend = _colours(drawn.source_domains, domains, unnamed="source")
    sources = _layers(source, styles, "old")
    legend.append(("this data", "ink"))
    titles = ["Before the correction", "After the correction"] if moved else ["By domain"]
    views = [
        Panel(title, [*sources, Dots(rows.tolist(), "ink")], legend)
        for title, rows in zip(titles, [new, *moved], strict=True)
    ]
    codes = np.concatenate([drawn.source_classes, drawn.predictions])
    styles, legend = _colours(codes, classes)
    final = moved[0] if moved else new
    layers = _layers(source, styles[: len(source)], "faint") + _layers(final, styles[len(source) :])
    if drawn.changed.any():
        layers.append(Dots(final[drawn.changed].tolist(), "ring"))
        legend.append(("changed by the correction", "ring"))
    return [*views, Panel("By class, with the sources faint", layers, legend)]


def confusion(measured: Measured) -> tuple[list[Any], list[list[tuple[int, float]]]]:
    """The classes with the most errors; for each label, its counts and their shares of it."""
    counts = measured.confusion
    errors = counts.sum(axis=0) + counts.sum(axis=1) - 2 * np.diagonal(counts)
    shown = np.sort(np.argsort(-errors, kind="stable")[:_CLASSES_SHOWN])
    cells = [
        [(int(count), count / max(counts[row].sum(), 1)) for count in counts[row, shown]]
        for row in shown
    ]
    return [measured.classes[place] for place in shown], cells


def _fitted(groups: Sequence[Floats | None]) -> list[np.ndarray]:
    """Whole coordinates that fill the square, the same for every panel."""
    present = [group for group in groups if group is not None]
    every = np.vstack(present)
    middle, span = (every.max(axis=0) + every.min(axis=0)) / 2, np.ptp(every, axis=0) + 1e-9
    return [
        np.rint(_SIDE / 2 + (group - middle) / span * (_SIDE - 2 * _MARGIN)).astype(int)
        for group in present
    ]


def _colours(
    codes: Iterable[int], names: Sequence[Any], unnamed: str | None = None
) -> tuple[np.ndarray, list[tuple[Any, str]]]:
    """Each point's colour, and the legend."""
    counts = Counter(codes := list(codes))
    common = sorted(code for code, _ in counts.most_common(_COLOURS))
    style = {code: f"c{place}" for place, code in enumerate(common)}
    alone = unnamed is not None and len(names) == 1
    legend = [(unnamed if alone else names[code], style[code]) for code in common]
    if len(counts) > len(common):
        legend.append((f"{len(counts) - len(common):,} more", "rest"))
    return np.array([style.get(code, "rest") for code in codes]), legend


def _layers(places: np.ndarray, styles: np.ndarray, look: str = "") -> list[Dots]:
    """The greys come first, so that they lie beneath."""
    order = sorted(set(styles.tolist()), reverse=True)
    return [Dots(places[styles == style].tolist(), f"{style} {look}") for style in order]
