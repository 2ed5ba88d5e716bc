"""DomainBed's three rules for choosing between checkpoints and settings."""

from collections.abc import Iterable
from dataclasses import replace

from afield.errors import AfieldError
from afield.heads.method import Method
from afield.methods.objective import Objective
from afield.research.evaluation.results import Result

SOURCE_ROWS, LEFT_OUT, ORACLE = "training-domain", "leave-one-domain-out", "oracle"
RULES = {
    SOURCE_ROWS: "source domains alone",
    LEFT_OUT: "source domains alone, each left out in turn",
    ORACLE: "a fifth of the target's LABELS, so the scores are optimistic",
}
_OTHER_NAMES = {
    "source": SOURCE_ROWS,
    "train": SOURCE_ROWS,
    "training-domain-validation": SOURCE_ROWS,
    "lodo": LEFT_OUT,
    "leave-one-out": LEFT_OUT,
    "test-domain": ORACLE,
}


def find_rule(name: str) -> str:
    """The rule that a name stands for."""
    spelt = str(name).lower().replace("_", "-")
    if (rule := _OTHER_NAMES.get(spelt, spelt)) not in RULES:
        raise AfieldError(f"There is no selection rule {name!r}. Choose from {', '.join(RULES)}.")
    return rule


def under_rule(method: Method, rule: str, *, has_rivals: bool) -> Method:
    """The method, set to keep the checkpoint that the rule asks for and to give it a score."""
    if not isinstance(method, Objective):
        return method
    if rule != SOURCE_ROWS:
        return replace(method, keep="last" if rule == ORACLE else "leave-one-out")
    return replace(method, holdout=0.2) if has_rivals and not method.holdout else method


def select(results: Iterable[Result]) -> list[Result]:
    """Of each row's trials, the one with the best selection score; of equals, the first."""
    rivals: dict[tuple[object, ...], list[Result]] = {}
    for r in results:
        rivals.setdefault((r.label, r.correction, r.seed, r.target, *r.sources), []).append(r)
    return [
        max(trials, key=lambda result: (result.selection_score or 0, -result.trial))
        for trials in rivals.values()
    ]
