"""An experiment's candidates: its methods, their random search, and the selection rules."""

import zlib
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

import numpy as np

from afield.errors import AfieldError, listing
from afield.heads.method import Method
from afield.methods.objective import Objective
from afield.methods.registry import is_registered
from afield.methods.settings import kind_of, powers
from afield.research.evaluation.results import Result

TUNING_RATES = powers(10, -5, -3.5)


def changed_settings(method: Method) -> dict[str, Any]:
    """Those that differ from the method's defaults."""
    if not is_dataclass(method):
        return {}
    values = ((each.name, each.default, getattr(method, each.name)) for each in fields(method))
    return {name: value for name, default, value in values if value != default}


def random_stream(setting: str, trial: int, seed: int) -> np.random.Generator:
    """Every setting has its own, so all methods meet the same rates and batch sizes."""
    return np.random.default_rng([seed, trial, zlib.crc32(setting.encode())])


def sample_settings(
    method: Method, trial: int, seed: int, *, tuned: bool, fixed: Set[str] = frozenset()
) -> Method | None:
    """Trial 0 is the method as given. Later ones draw each setting that the user left alone.

    Returns None where there is nothing to draw.
    """
    if trial == 0:
        return method
    if not isinstance(method, Objective):
        return None
    fixed = fixed | changed_settings(method).keys()
    values: dict[str, Any] = {}
    for each in fields(method):
        if (draw := each.metadata.get("search")) and each.name not in fixed:
            draw = TUNING_RATES if tuned and each.name == "learning_rate" else draw
            value = draw(random_stream(each.name, trial, seed))
            values[each.name] = kind_of(type(method), each.name)[0](value)
    if tuned and "learning_rate" in values and "encoder_rate" not in fixed:
        values["encoder_rate"] = values["learning_rate"]
    return replace(method, **values)


def unsearched_settings(method: Method, fixed: Set[str]) -> list[str]:
    """The numbers that a user's own method adds to its base's settings, and gives no range."""
    if not isinstance(method, Objective) or is_registered(method):
        return []
    base = next(kind for kind in type(method).__mro__ if kind.__module__.startswith("afield."))
    return [
        each.name
        for each in fields(method)
        if type(getattr(method, each.name)) in (int, float)
        and not (each.metadata.get("search") or each.name in fixed or hasattr(base, each.name))
    ]


_TITLES = {"auto": "auto", "da-coral": "DA-CORAL", "mdsdi": "mDSDI", "itl": "ITL-Net"}


@dataclass(frozen=True)
class Entry:
    """A method with further arguments of `Classifier`. Entries of one label are candidates.

    `fixed` names the settings that the user gave, even at their defaults.
    """

    method: Method
    options: Mapping[str, Any] = field(default_factory=dict)
    label: str = ""
    fixed: frozenset[str] = frozenset()

    @property
    def given(self) -> frozenset[str]:
        """The settings that no trial or protocol may change."""
        return self.fixed.union(changed_settings(self.method))

    @property
    def title(self) -> str:
        """Its label, with the method's name as a paper spells it."""
        name, spelt = self.method.name, type(self.method).__name__
        if self.label.partition(" (")[0] != name:
            return self.label
        title = _TITLES.get(name, spelt if spelt.lower() == name else name)
        return title + self.label.removeprefix(name)


def labelled(entries: Sequence[Entry], *, candidates: bool = False) -> list[Entry]:
    """Name each entry by what sets it apart from others of its name, and drop repeats.

    With `candidates`, those that differ in their method's settings alone share a name.
    """
    distinct = list({(type(entry.method), repr(entry)): entry for entry in entries}.values())
    kinds = list(dict.fromkeys(type(entry.method) for entry in distinct))

    def label(entry: Entry) -> str:
        method, name = entry.method, entry.label or entry.method.name
        kin = [other for other in distinct if (other.label or other.method.name) == name]
        varied = {k: v for k, v in entry.options.items() if any(o.options.get(k) != v for o in kin)}
        if any(type(other.method) is not type(method) for other in kin) and not is_registered(
            method
        ):
            varied["method"] = kinds.index(type(method)) + 1
        for key in () if candidates else sorted(entry.given):
            if any(getattr(other.method, key, None) != getattr(method, key) for other in kin):
                varied[key] = getattr(method, key)
        details = ", ".join(f"{key}={value}" for key, value in varied.items())
        return f"{name} ({details})" if details else name

    return [replace(entry, label=label(entry)) for entry in distinct]


def find_baseline(name: str | None, entries: Sequence[Entry]) -> tuple[str, str] | None:
    """The label that a name stands for, and any correction after it, as in "erm safe"."""
    if name is None:
        return None
    spellings = {e.method.name.lower(): e.label for e in reversed(entries)}
    spellings |= {e.label.lower(): e.label for e in entries}
    for label, correction in ((name, ""), name.rpartition(" ")[::2]):
        if label.lower() in spellings:
            return spellings[label.lower()], correction
    labels = listing(dict.fromkeys(entry.label for entry in entries))
    raise AfieldError(f"The baseline {name!r} is none of the methods, which are {labels}.")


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


def under_rule(method: Method, rule: str) -> Method:
    """The method, set to keep the checkpoint that the rule asks for."""
    if not isinstance(method, Objective) or rule == SOURCE_ROWS:
        return method
    return replace(method, keep="last" if rule == ORACLE else "leave-one-out")


def select(results: Iterable[Result]) -> list[Result]:
    """Of each row's trials, the one with the best selection score; of equals, the first."""
    candidates: dict[tuple[object, ...], list[Result]] = {}
    for r in results:
        candidates.setdefault((r.label, r.correction, r.seed, r.target, *r.sources), []).append(r)
    return [
        max(trials, key=lambda result: (result.selection_score or 0, -result.trial))
        for trials in candidates.values()
    ]
