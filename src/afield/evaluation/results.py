"""The scores of an evaluation, as a table or JSON."""

import json
from dataclasses import asdict, dataclass
from statistics import mean, stdev
from typing import Any


@dataclass(frozen=True)
class Result:
    """One model on one target. `applied` is what the correction `auto` stood for."""

    method: str
    correction: str
    applied: str
    sources: list[str]
    target: str
    seed: int
    macro_f1: float
    accuracy: float
    encoder: str
    readout: str


@dataclass(frozen=True)
class Evaluation:
    """Every result, and the settings behind them. Printing it gives a table."""

    results: list[Result]
    settings: dict[str, Any]

    def to_json(self) -> str:
        """Scores run from 0 to 1."""
        return json.dumps(asdict(self), indent=2, default=str)

    def __str__(self) -> str:
        runs: dict[tuple[str, str], list[Result]] = {}
        for result in self.results:
            runs.setdefault((result.method, result.applied), []).append(result)
        lines = [["method", "correction", "target", "macro-F1", "accuracy"]]
        for (method, correction), results in runs.items():
            mark = "" if correction in ("none", "random") else "*"
            for target in (*sorted({result.target for result in results}), None):
                chosen = [result for result in results if target in (result.target, None)]
                scores = [_over_seeds(chosen, score) for score in ("macro_f1", "accuracy")]
                lines.append(
                    [
                        method,
                        correction + mark,
                        "(mean)" if target is None else target or "(none)",
                        *scores,
                    ]
                )
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        table = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
        notes = ["In percent. Models were selected on source domains alone."]
        if any("*" in line[1] for line in lines):
            notes.append("* Reads the target's inputs, never its labels.")
        return "\n".join([*table, "", *notes])

    __repr__ = __str__


def _over_seeds(results: list[Result], score: str) -> str:
    """The mean, with the standard deviation between seeds if there are several."""
    seeds = {result.seed for result in results}
    means = [100 * mean(getattr(r, score) for r in results if r.seed == seed) for seed in seeds]
    return f"{mean(means):.1f}" + (f" +- {stdev(means):.1f}" if len(means) > 1 else "")
