"""What an experiment finds."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Result:
    """One model on one target.

    Attributes:
        applied: What the correction `auto` stood for.
        label: Its row in a table: the method, with what sets it apart from others of its name.
        settings: The method's, where they are not its defaults.
        trial: Which of the row's rival settings these were.
        selection_score: What the selection rule saw of it.
        reads_target: Whether the method or the correction read the target's inputs.
        overlap: How many of the target's rows were not scored, as they copy a source row.

    """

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
    label: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    trial: int = 0
    selection_score: float | None = None
    reads_target: bool = False
    overlap: int = 0


@dataclass(frozen=True)
class Failure:
    """A model that could not be trained or scored."""

    label: str
    sources: list[str]
    targets: list[str]
    seed: int | None
    cause: str


@dataclass(frozen=True)
class Scores:
    """The results of one protocol on one data set, and how to show them.

    `published` has a paper's figures in percent, by a row's label and correction, then by target.
    `titles` has each label as a paper spells it.
    """

    results: list[Result]
    failures: list[Failure]
    notes: list[str]
    rule: str = ""  # of model selection
    metric: str = "macro_f1"
    standard_error: bool = False  # rather than the standard deviation between seeds
    published: dict[str, dict[str, float]] = field(default_factory=dict)
    titles: dict[str, str] = field(default_factory=dict)
