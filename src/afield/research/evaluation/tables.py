"""An experiment's scores, summed up over seeds as a table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import mean, pstdev, stdev

from afield.errors import AfieldError, listing
from afield.research.evaluation.results import Logits, Result
from afield.research.evaluation.sheets import Sheet

METRICS = {"macro_f1": "macro-F1", "accuracy": "accuracy"}
_FAILURES_NAMED = 10
_HEADINGS = ("method", "correction", "mean")
Row = tuple[str, str]
"""A label and a correction."""


def find_metric(name: str) -> str:
    """Refuse an unknown one."""
    if (metric := name.lower().replace("-", "_")) not in METRICS:
        raise AfieldError(f"The metric is one of {listing(METRICS)}, not {name!r}.")
    return metric


def long_table(title: str, scores: Logits) -> Sheet:
    """A line for each method and target, with both metrics."""
    lines = [["method", "correction", "target", *METRICS.values()]]
    for row, results in rows_of(scores).items():
        for target in (*_targets(scores), None):
            cells = [_cell(scores, row, results, target, metric) for metric in METRICS]
            name = "(mean)" if target is None else target or "(none)"
            lines.append([*_names(row, results), name, *cells])
    return Sheet(title, lines, _notes(scores, "In percent"), names=3)


def wide_table(title: str, scores: Logits) -> Sheet:
    """A line for each method and a column for each target, as papers print it."""
    targets = _targets(scores)
    columns = [*targets, None] if len(targets) > 1 else targets
    lines = [["method", "correction", *("mean" if c is None else c or "(none)" for c in columns)]]
    for row, results in rows_of(scores).items():
        published = scores.published.get(" ".join(row), {})
        cells = []
        for target in columns:
            figure = published.get("mean" if target is None else target)
            cell = _cell(scores, row, results, target, scores.metric)
            cells.append(cell if figure is None else f"{cell} ({figure:.1f})")
        lines.append([*_names(row, results), *cells])
    name = METRICS[scores.metric]
    notes = _notes(scores, f"{name[0].upper()}{name[1:]} in percent")
    notes += ["In brackets: the published figure."] * bool(scores.published and targets)
    return Sheet(title, lines if targets else [], notes, names=2, failed=not scores.results)


def paper_table(title: str, scores: Logits) -> Sheet:
    """The wide table with the methods' proper names, and a column of corrections if it has any."""
    sheet = wide_table(title, scores)
    names = 2 if any(line[1] not in ("none", "") for line in sheet.lines[1:]) else 1
    lines = [[scores.titles.get(line[0], line[0]), *line[3 - names :]] for line in sheet.lines]
    if lines:
        lines[0] = [cell.capitalize() if cell in _HEADINGS else cell for cell in lines[0]]
    return replace(sheet, lines=lines, names=names)


def rows_of(scores: Logits) -> dict[Row, list[Result]]:
    """The results of each row. A method that always failed has a row with none."""
    rows: dict[Row, dict[tuple[object, ...], Result]] = {}
    for r in scores.results:  # `auto` and the correction that it stands for are one row
        rows.setdefault((r.label, r.applied), {})[r.target, r.seed, *r.sources] = r
    failed = {failure.label for failure in scores.failures} - {label for label, _ in rows}
    return {row: list(found.values()) for row, found in rows.items()} | {
        (label, ""): [] for label in sorted(failed) if label
    }


def seed_means(results: Sequence[Result], metric: str) -> list[float]:
    """In percent, for each seed."""
    seeds = sorted({result.seed for result in results})
    return [100 * mean(getattr(r, metric) for r in results if r.seed == seed) for seed in seeds]


def _targets(scores: Logits) -> list[str]:
    failed = {target for failure in scores.failures for target in failure.targets}
    return sorted({result.target for result in scores.results} | failed)


def _names(row: Row, results: list[Result]) -> list[str]:
    return [row[0], row[1] + "*" * any(result.reads_target for result in results)]


def _cell(scores: Logits, row: Row, results: list[Result], target: str | None, metric: str) -> str:
    """A mean that lacked its hardest runs would flatter, so any run that is missing spoils it."""
    done = {(r.target, r.seed, *sorted(r.sources)) for r in results}
    lacking = [
        name
        for failure in scores.failures
        for name in failure.targets
        if failure.label == row[0] and (name, failure.seed, *sorted(failure.sources)) not in done
    ]
    if any(target in (name, None) for name in lacking):
        return "failed"
    means = seed_means([r for r in results if target in (r.target, None)], metric)
    if len(means) < 2:
        return f"{means[0]:.1f}" if means else ""
    spread = pstdev(means) / len(means) ** 0.5 if scores.standard_error else stdev(means)
    return f"{mean(means):.1f} ± {spread:.1f}"


def _notes(scores: Logits, units: str) -> list[str]:
    results, notes = scores.results, []
    if results:
        seeds = len({result.seed for result in results})
        spread = "standard error (DomainBed's)" if scores.standard_error else "standard deviation"
        notes.append(f"{units}, with the {spread} of {seeds} seeds." if seeds > 1 else f"{units}.")
    notes += scores.notes
    if any(result.reads_target for result in results):
        notes.append("* Reads the target's inputs, but not their labels.")
    overlaps = {r.target: r.overlap for r in sorted(results, key=lambda r: r.overlap) if r.overlap}
    if overlaps:
        counts = ", ".join(f"{count:,} of {target}" for target, count in sorted(overlaps.items()))
        notes.append(f"Texts of the target that the sources also have: {counts}.")
    causes = Counter((failure.label or "all", failure.cause) for failure in scores.failures)
    for (label, cause), count in list(causes.items())[:_FAILURES_NAMED]:
        notes.append(f"Failed, {label}{f' ({count} runs)' * (count > 1)}: {cause}")
    return notes
