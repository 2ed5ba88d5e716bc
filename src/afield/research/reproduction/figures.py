"""The papers' figures and tables that look inside a model, rather than at its scores."""

import math
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.classifier import Classifier
from afield.encoders.readout import Floats, depth_of
from afield.encoders.runtime import Row
from afield.heads.network import unit
from afield.io.atomic import replacing
from afield.io.inputs import Inputs
from afield.report import diagnostics
from afield.research.evaluation.experiment import Experiment, Fit
from afield.research.evaluation.results import Scores, rows_of
from afield.research.evaluation.tables import METRICS

Table = tuple[list[list[str]], list[str]]
"""Lines, the header first, and notes."""

_ROWS_MAPPED = 200  # of each domain
_ROWS_WEIGHED = 128


@dataclass(frozen=True)
class FigureInputs:
    """What a figure is made from, and where its picture goes."""

    experiment: Experiment
    fits: Sequence[Fit]
    picture: Path
    published: Mapping[str, Mapping[str, float]]

    def models(self) -> Iterator[tuple[Fit, Classifier]]:
        """One at a time."""
        return ((fit, self.experiment.train(fit)[self.experiment.rule]) for fit in self.fits)

    def features(self, fit: Fit, model: Classifier, most: int) -> dict[str, Floats]:
        """What the head reads of each source, then of each target."""
        sides = (self.experiment.training, fit.sources), (self.experiment.testing, fit.targets)
        return {
            name: model.model_.head_inputs(data.inputs[data.at_most(most).rows[name]])
            for data, names in sides
            for name in names
        }

    def line(self, row: str, style: str, **figures: float) -> list[str]:
        """Each figure with any that is published."""
        published = self.published.get(row, {})
        return [row] + [
            f"{ours:{style}}" + (f" ({published[name]:g})" if name in published else "")
            for name, ours in figures.items()
        ]


def discrepancy(given: FigureInputs) -> Table:
    """The target's mean MMD to the sources, before and after the mean shift."""
    lines = [["target", "before", "after"]]
    for fit, model in given.models():
        features = given.features(fit, model, most=20_000)
        for name in fit.targets:
            shift = model.model_.source.centroid - features[name].mean(axis=0)
            sources = [features[source] for source in fit.sources]
            before, after = diagnostics.discrepancy(sources, features[name], shift)
            lines.append(given.line(name, ".4f", before=before, after=after))
    return lines, ["The paper does not give its kernel, so only the fall can be compared."]


def domain_maps(given: FigureInputs) -> Table:
    """t-SNE by domain after each method's training, and for CO4S also after the shift."""
    panels = {}
    for fit, model in given.models():
        groups, target = given.features(fit, model, _ROWS_MAPPED), fit.targets[0]
        if fit.entry.method.name != "co4s":
            panels[fit.entry.label] = dict(
                zip(groups, diagnostics.tsne([*groups.values()]), strict=True)
            )
            continue
        shifted = groups[target] + model.model_.source.centroid - groups[target].mean(axis=0)
        # Other rows on each side: a row's nearest neighbour would be its own shifted copy.
        groups[target], shifted = groups[target][::2], shifted[1::2]
        *points, moved = diagnostics.tsne([*groups.values(), shifted])
        panels["before the shift"] = dict(zip(groups, points, strict=True))
        panels["after the shift"] = panels["before the shift"] | {target: moved}
    _scatter(panels, given.picture)
    return [], []


def centres(given: FigureInputs) -> Table:
    """Mean against median, for the pooled sources and for each target."""
    lines = [["rows", "R_mu", "skew", "COS", "A_c"]]
    for fit, model in given.models():
        features = given.features(fit, model, most=20_000)
        pooled = np.vstack([features[name] for name in fit.sources])
        groups = {f"sources of {', '.join(fit.targets)}": pooled}
        for name, rows in (groups | {name: features[name] for name in fit.targets}).items():
            found = diagnostics.mean_against_median(rows, model.model_.final.head.weight)
            lines.append([name, *(f"{figure:.4f}" for figure in astuple(found))])
    return lines, ["Published: R_mu near 0.002, skew near 0.1, COS over 0.99, A_c 0.01 to 0.08."]


def cost(given: FigureInputs) -> Table:
    """Parameters, file size, memory and time."""
    lines = [["method", "trained, millions", "their KB", "model KB", "peak GB", "encoding s"]]
    lines[0].append("epoch s")
    for fit in given.fits:
        lines.append(given.line(fit.entry.label, ".4g", **measure_cost(given.experiment, fit)))
    return lines, [
        "Memory is the GPU's if one is used, else the whole process's. The sources are encoded "
        "once, and that time is estimated from 32 rows. The paper encodes them in every epoch, on "
        "a V100."
    ]


def class_maps(given: FigureInputs) -> Table:
    """t-SNE of the sources by class, with how tight the classes are and how even the spread."""
    lines, panels, data = [["method", "alignment", "uniformity"]], {}, given.experiment.training
    for fit, model in given.models():
        rows = np.concatenate([data.at_most(_ROWS_MAPPED).rows[name] for name in fit.sources])
        features, labels = model.model_.head_inputs(data.inputs[rows]), data.labels[rows]
        (points,) = diagnostics.tsne([features])
        panels[fit.entry.label] = {str(each): points[labels == each] for each in np.unique(labels)}
        directions, pairs = unit(features.astype(np.float64)), np.triu_indices(len(rows), 1)
        squares = diagnostics.squared_distances(directions, directions)[pairs]
        alignment = squares[(labels[:, None] == labels)[pairs]].mean()
        uniformity = np.log(np.exp(-2 * squares).mean())
        lines.append([fit.entry.label, f"{alignment:.3f}", f"{uniformity:.3f}"])
    _scatter(panels, given.picture)
    return lines, ["Lower is better for both."]


def expert_weights(given: FigureInputs) -> Table:
    """The weight on each source's expert, for some rows of each target."""
    data, panels = given.experiment.testing, {}
    for fit, model in given.models():
        for name in fit.targets:
            weights = model.expert_weights(data.inputs[data.at_most(_ROWS_WEIGHED).rows[name]])
            panels[name] = dict(zip(model.domains_, weights.T, strict=True))
    _box_plots(panels, given.picture)
    sources = sorted({source for weights in panels.values() for source in weights})
    lines = [
        [name, *(f"{np.nanmean(weights[s]):.2f}" if s in weights else "" for s in sources)]
        for name, weights in panels.items()
    ]
    note = "Mean weights. Published as close: Art and Sketch; Caltech101 and SUN09."
    return [["target", *sources], *lines], [note]


FIGURES: dict[str, Callable[[FigureInputs], Table]] = {
    figure.__name__: figure
    for figure in (discrepancy, domain_maps, centres, cost, class_maps, expert_weights)
}


_ROWS_TIMED = 32


def measure_cost(experiment: Experiment, fit: Fit) -> dict[str, float]:
    """In a process of its own, since a peak of memory never falls."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_measure, experiment, fit).result()


def _measure(experiment: Experiment, fit: Fit) -> dict[str, float]:
    experiment.train(fit)  # which fills the cache
    start = time.perf_counter()
    model = experiment.train(fit)[experiment.rule]
    seconds, parameters = time.perf_counter() - start, model.model_.summary.parameters or 0
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        saved = sum(file.stat().st_size for file in Path(folder).iterdir())
    encoding = _seconds_to_encode(model, experiment.training.together(fit.sources)[0])
    return {
        "millions": parameters / 1e6,
        "kilobytes": 4 * parameters / 1024,
        "saved": saved / 1024,
        "gigabytes": _peak_bytes() / 2**30,
        "encoding": encoding * (1 + fit.entry.method.needs.views),
        "seconds": seconds,
    }


def _seconds_to_encode(model: Classifier, texts: Inputs) -> float:
    """The runtime is called directly, past the cache; its first call also loads it."""
    encoder, readout = model.model_.encoder, model.model_.final.readout
    for count in (1, _ROWS_TIMED):
        rows = [Row(b"", each) for each in encoder.tokenize(list(texts[texts.sample(count)].items))]
        start = time.perf_counter()
        encoder.runtime.advance(rows, readout, depth_of(readout))
    return (time.perf_counter() - start) * len(texts) / len(rows)


def _peak_bytes() -> float:
    import torch

    if torch.cuda.is_available() and (peak := torch.cuda.max_memory_allocated()):
        return peak
    if sys.platform == "linux":  # its getrusage would count the parent's peak too
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return math.nan


Panels = Mapping[str, Mapping[str, NDArray[Any]]]
"""By a panel's title, then by a group's name."""

_MAX_COLUMNS = 4


def _scatter(panels: Panels, path: Path) -> None:
    """Points in the plane, coloured by their group."""
    with _panels(list(panels), path) as every:
        for axes, groups in zip(every, panels.values(), strict=True):
            for name, points in groups.items():
                axes.scatter(*points.T, s=7, alpha=0.75, linewidths=0, label=name)
            axes.set(xticks=[], yticks=[])
        names = every[0].get_legend_handles_labels()
        every[0].figure.legend(*names, loc="outside lower center", ncols=7, markerscale=2.5)


def _box_plots(panels: Panels, path: Path) -> None:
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
