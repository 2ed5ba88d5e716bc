"""The rows of a table: methods with their options, and what to call them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from afield.heads.method import Method
from afield.methods.registry import is_registered
from afield.research.evaluation.search import changed_settings

_TITLES = {"auto": "auto", "da-coral": "DA-CORAL", "mdsdi": "mDSDI", "itl": "ITL-Net"}


@dataclass(frozen=True)
class Entry:
    """A method with further arguments of `Classifier`. Entries of one label are rivals.

    `fixed` names the settings that the user gave, even at their defaults.
    """

    method: Method
    options: Mapping[str, Any] = field(default_factory=dict)
    label: str = ""
    fixed: frozenset[str] = frozenset()

    @property
    def title(self) -> str:
        """Its label, with the method's name as a paper spells it."""
        name, spelt = self.method.name, type(self.method).__name__
        if self.label.partition(" (")[0] != name:
            return self.label
        title = _TITLES.get(name, spelt if spelt.lower() == name else name)
        return title + self.label.removeprefix(name)


def labelled(entries: Sequence[Entry], *, rivals: bool = False) -> list[Entry]:
    """Name each entry by what sets it apart from others of its name, and drop repeats.

    With `rivals`, those that differ in their method's settings alone share a name.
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
        given = changed_settings(method).keys() | entry.fixed
        for key in () if rivals else sorted(given):
            if any(getattr(other.method, key, None) != getattr(method, key) for other in kin):
                varied[key] = getattr(method, key)
        details = ", ".join(f"{key}={value}" for key, value in varied.items())
        return f"{name} ({details})" if details else name

    return [replace(entry, label=label(entry)) for entry in distinct]
