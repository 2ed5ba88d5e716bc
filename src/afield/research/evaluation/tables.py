"""An experiment's scores as a table of text, Markdown or LaTeX. Users' names stay text."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import mean, pstdev, stdev

from afield.errors import AfieldError, listing
from afield.research.evaluation.results import Result, Scores

_LATEX = {
    **{character: rf"\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # after \\ they would be its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


@dataclass(frozen=True)
class ResultTable:
    """`lines` starts with the header. The first `names` columns name a row; figures follow."""

    title: str
    lines: list[list[str]]
    notes: list[str]
    names: int = 1
    failed: bool = False  # it has no figure at all

    def text(self) -> str:
        """In columns, and in ASCII but for the names."""
        lines = [[_one_line(cell).replace("±", "+-") for cell in line] for line in self.lines]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        table = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
        return _paragraphs([_one_line(self.title)], table, list(map(_one_line, self.notes)))

    def markdown(self) -> str:
        """As GitHub reads it."""
        table = [f"| {' | '.join(map(_markdown, line))} |" for line in self.lines]
        table[1:1] = [f"|{'---|' * self.names}{'--:|' * self._figures}"] if table else []
        title = [f"### {_markdown(self.title)}"] if self.title else []
        return _paragraphs(title, table, [" ".join(map(_markdown, self.notes))])

    def latex(self) -> str:
        """A float with each column's best figure in bold. It uses booktabs if that is loaded."""
        cells = [list(map(_latex, line)) for line in self.lines or [[]]]
        for column in range(self.names, self.names + self._figures if len(cells) > 2 else 0):
            figures = [_figure(line[column]) for line in self.lines[1:]]
            for line, figure in zip(cells[1:], figures, strict=True):
                if figure == max(figures) >= 0:
                    line[column] = rf"\textbf{{{line[column]}}}"
        header, *rows = [" & ".join(line) + r" \\" for line in cells]
        top, middle, bottom = r"\toprule", r"\midrule", r"\bottomrule"
        caption = " ".join(map(_latex, [f"{self.title}."] * bool(self.title) + self.notes))
        return "\n".join(
            [
                r"\begin{table}",
                r"\centering\small\setlength{\tabcolsep}{4pt}",  # five figures fit an article
                "".join(rf"\providecommand{{{rule}}}{{\hline}}" for rule in (top, middle, bottom)),
                rf"\begin{{tabular}}{{{'l' * self.names}{'r' * self._figures}}}",
                *(top, header, middle, *rows, bottom),
                r"\end{tabular}",
                rf"\caption{{{caption}}}",
                r"\end{table}",
            ]
        )

    @property
    def _figures(self) -> int:
        return len(self.lines[0]) - self.names if self.lines else 0


def _figure(cell: str) -> float:
    """The number that a cell starts with, or else -1."""
    return float(found[0]) if (found := re.match(r"[\d.]+", cell)) else -1


def _paragraphs(*parts: list[str]) -> str:
    return "\n\n".join("\n".join(lines) for lines in parts if any(lines))


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", text)


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))


def _latex(text: str) -> str:
    return _one_line(text).translate(str.maketrans(_LATEX))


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


def long_table(title: str, scores: Scores) -> ResultTable:
    """A line for each method and target, with both metrics."""
    lines = [["method", "correction", "target", *METRICS.values()]]
    for row, results in rows_of(scores).items():
        for target in (*_targets(scores), None):
            cells = [_cell(scores, row, results, target, metric) for metric in METRICS]
            name = "(mean)" if target is None else target or "(none)"
            lines.append([*_names(row, results), name, *cells])
    return ResultTable(title, lines, _notes(scores, "In percent"), names=3)


def wide_table(title: str, scores: Scores) -> ResultTable:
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
    return ResultTable(title, lines if targets else [], notes, names=2, failed=not scores.results)


def paper_table(title: str, scores: Scores) -> ResultTable:
    """The wide table with the methods' proper names, and a column of corrections if it has any."""
    table = wide_table(title, scores)
    names = 2 if any(line[1] not in ("none", "") for line in table.lines[1:]) else 1
    lines = [[scores.titles.get(line[0], line[0]), *line[3 - names :]] for line in table.lines]
    if lines:
        lines[0] = [cell.capitalize() if cell in _HEADINGS else cell for cell in lines[0]]
    return replace(table, lines=lines, names=names)


def rows_of(scores: Scores) -> dict[Row, list[Result]]:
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


def _targets(scores: Scores) -> list[str]:
    failed = {target for failure in scores.failures for target in failure.targets}
    return sorted({result.target for result in scores.results} | failed)


def _names(row: Row, results: list[Result]) -> list[str]:
    return [row[0], row[1] + "*" * any(result.reads_target for result in results)]


def _cell(scores: Scores, row: Row, results: list[Result], target: str | None, metric: str) -> str:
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


def _notes(scores: Scores, units: str) -> list[str]:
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
        notes.append(f"Not scored, as the sources have copies or near copies: {counts}.")
    causes = Counter((failure.label or "all", failure.cause) for failure in scores.failures)
    for (label, cause), count in list(causes.items())[:_FAILURES_NAMED]:
        notes.append(f"Failed, {label}{f' ({count} runs)' * (count > 1)}: {cause}")
    return notes
