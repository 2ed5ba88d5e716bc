"""An experiment's scores as a table of text, Markdown or LaTeX. Users' names stay text."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from statistics import mean, pstdev, stdev

from afield.errors import AfieldError, listing
from afield.research.evaluation.results import Result, Row, Scores, rows_of, seed_means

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
_HEADINGS = ("method", "correction", "worst", "mean", "difference")


def find_metric(name: str) -> str:
    """Refuse an unknown one."""
    if (metric := name.lower().replace("-", "_")) not in METRICS:
        raise AfieldError(f"The metric is one of {listing(METRICS)}, not {name!r}.")
    return metric


def long_table(title: str, scores: Scores) -> ResultTable:
    """A line for each method and target, with both metrics."""
    lines = [["method", "correction", "target", *METRICS.values(), *_versus(scores, None)]]
    for row, results in rows_of(scores).items():
        targets = _targets(scores)
        for target in targets:
            cells = [_cell(scores, row, results, target, metric) for metric in METRICS]
            lines.append([*_names(row, results), target or "(none)", *cells])
        if len(targets) > 1:
            cells = [_worst(scores, row, results, metric) for metric in METRICS]
            lines.append([*_names(row, results), "(worst)", *cells])
        cells = [_cell(scores, row, results, None, metric) for metric in METRICS]
        lines.append([*_names(row, results), "(mean)", *cells, *_versus(scores, row)])
    lines = [line + [""] * (len(lines[0]) - len(line)) for line in lines]
    return ResultTable(title, lines, _notes(scores, "In percent"), names=3)


def wide_table(title: str, scores: Scores) -> ResultTable:
    """A line for each method and a column for each target, as papers print it."""
    targets = _targets(scores)
    headings = [target or "(none)" for target in targets] + ["worst", "mean"] * (len(targets) > 1)
    lines = [["method", "correction", *headings, *_versus(scores, None)]]
    for row, results in rows_of(scores).items():
        published = scores.published.get(" ".join(row), {})
        cells = []
        for target in [*targets, None] if len(targets) > 1 else targets:
            figure = published.get("mean" if target is None else target)
            cell = _cell(scores, row, results, target, scores.metric)
            cells.append(cell if figure is None else f"{cell} ({figure:.1f})")
        if len(targets) > 1:
            cells.insert(-1, _worst(scores, row, results, scores.metric))
        lines.append([*_names(row, results), *cells, *_versus(scores, row)])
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


def _worst(scores: Scores, row: Row, results: list[Result], metric: str) -> str:
    """The lowest of the row's cells, or any that failed."""
    cells = [_cell(scores, row, results, target, metric) for target in _targets(scores)]
    return min(filter(None, cells), key=_figure, default="")


def _versus(scores: Scores, row: Row | None) -> list[str]:
    """The row's cell in the baseline's column, if there is one; for None, the heading."""
    if scores.baseline is None:
        return []
    if row is None:
        return ["difference"]
    found = scores.differences.get(row)
    return ["{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * x for x in found)) if found else ""]


def _notes(scores: Scores, units: str) -> list[str]:
    results, notes = scores.results, []
    if results:
        seeds = len({result.seed for result in results})
        spread = "standard error (DomainBed's)" if scores.standard_error else "standard deviation"
        notes.append(f"{units}, with the {spread} of {seeds} seeds." if seeds > 1 else f"{units}.")
    if scores.baseline:
        notes.append(
            f"Difference: in mean {METRICS[scores.metric]}, from {', '.join(scores.baseline)}, "
            "with a 95% interval by a paired bootstrap over target rows and seeds."
        )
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
