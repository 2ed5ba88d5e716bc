"""DomainBed's random search over a method's settings."""

import zlib
from collections.abc import Set
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from afield.heads.method import Method
from afield.methods.objective import Objective
from afield.methods.registry import is_registered
from afield.methods.settings import kind_of, powers

_TUNING_RATES = powers(10, -5, -3.5)


def changed_settings(method: Method) -> dict[str, Any]:
    """Those that differ from the method's defaults."""
    if not is_dataclass(method):
        return {}
    values = ((each.name, each.default, getattr(method, each.name)) for each in fields(method))
    return {name: value for name, default, value in values if value != default}


def drawn(
    method: Method, trial: int, seed: int, *, tuned: bool, fixed: Set[str] = frozenset()
) -> Method | None:
    """Trial 0 is the method as given. Later ones draw each setting that the user left alone.

    Every setting has a random stream of its own, so all methods meet the same rates and batches.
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
            draw = _TUNING_RATES if tuned and each.name == "learning_rate" else draw
            value = draw(np.random.default_rng([seed, trial, zlib.crc32(each.name.encode())]))
            values[each.name] = kind_of(type(method), each.name)[0](value)
    if tuned and "learning_rate" in values and "encoder_rate" not in fixed:
        values["encoder_rate"] = values["learning_rate"]
    return replace(method, **values)


def never_drawn(method: Method, fixed: Set[str]) -> list[str]:
    """The numbers that a user's own method adds to its base's settings, and gives no range."""
    if not isinstance(method, Objective) or is_registered(method):
        return []
    fixed = fixed | changed_settings(method).keys()
    base = next(kind for kind in type(method).__mro__ if kind.__module__.startswith("afield."))
    return [
        each.name
        for each in fields(method)
        if type(getattr(method, each.name)) in (int, float)
        and not (each.metadata.get("search") or each.name in fixed or hasattr(base, each.name))
    ]


def as_in_domainbed(method: Method) -> Method:
    """Its length and rate for training an encoder, where nothing else was asked for."""
    if not isinstance(method, Objective):
        return method
    if not (method.steps or method.epochs):
        method = replace(method, steps=5000)
    if method.learning_rate:
        return method
    return replace(method, learning_rate=5e-5, encoder_rate=method.encoder_rate or 5e-5)
