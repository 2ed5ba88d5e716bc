"""The pictures, as PNG files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.io.output.atomic import replacing
from afield.research.evaluation.results import Scores
from afield.research.evaluation.tables import METRICS, rows_of

Panels = Mapping[str, Mapping[str, NDArray[Any]]]
"""By a panel's title, then by a group's name."""

_MAX_COLUMNS = 4


def maps(panels: Panels, path: Path) -> None:
    """Points in the plane, coloured by their group."""
    with _panels(list(panels), path) as every:
        for axes, groups in zip(every, panels.values(), strict=True):
            for name, points in groups.items():
                axes.scatter(*points.T, s=7, alpha=0.75, linewidths=0, label=name)
            axes.set(xticks=[], yticks=[])
        names = every[0].get_legend_handles_labels()
        every[0].figure.legend(*names, loc="outside lower center", ncols=7, markerscale=2.5)


def weight_boxes(panels: Panels, path: Path) -> None:
    """The spread of each source's weight, for each target."""
    with _panels([f"target: {name}" for name in panels], path, shared=True) as every:
        for axes, weights in zip(every, panels.values(), strict=True):
            axes.boxplot(list(weights.values()), tick_labels=list(weights))
        every[0].set_ylabel("weight on the source's expert")


def score_bars(title: str, scores: Scores, path: Path) -> None:
    """Each row's mean on each target, with the deviation over source sets and seeds."""
    rows = {row: results for row, results in rows_of(scores).items() if results}
    targets, width = sorted({result.target for result in scores.results}), 0.8 / len(rows)
    with _panels([title], path, width=7) as (axes,):
        for place, (row, results) in enumerate(rows.items()):
            found = [
                [100 * getattr(r, scores.metric) for r in results if r.target == target] or [np.nan]
                for target in targets
            ]
            means, deviations = ([sum_up(each) for each in found] for sum_up in (np.mean, np.std))
            at = np.arange(len(targets)) + (place + 0.5) * width - 0.4
            axes.bar(at, means, width, yerr=deviations, label=", ".join(row))
        axes.set_xticks(range(len(targets)), targets)
        axes.set_ylabel(METRICS[scores.metric])
        axes.figure.legend(loc="outside lower center", ncols=2)


@contextmanager
def _panels(
    titles: list[str], path: Path, *, width: float = 3.4, shared: bool = False
) -> Iterator[list[Any]]:
    from matplotlib.figure import Figure

    columns = min(len(titles), _MAX_COLUMNS)
    rows = -(-len(titles) // columns)
    figure = Figure((width * columns, 3.4 * rows + 0.5), dpi=130, layout="constrained")
    every: list[Any] = []
    for place, title in enumerate(titles, 1):
        first = every[0] if shared and every else None
        every.append(figure.add_subplot(rows, columns, place, title=title, sharey=first))
    yield every
    with replacing(path) as new:
        figure.savefig(new)
