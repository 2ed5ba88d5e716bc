"""A table of text cells, as plain text, Markdown or LaTeX. Users' names stay text in each."""

import re
from dataclasses import dataclass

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
class Sheet:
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
