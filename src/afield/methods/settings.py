"""A method's settings: their bounds, their random-search ranges, and how they read from text."""

import math
from collections.abc import Callable
from dataclasses import field, fields
from numbers import Integral, Real
from typing import Any, Literal, get_args, get_origin, get_type_hints

import numpy as np

from afield.errors import AfieldError

Draw = Callable[[np.random.Generator], float]
_TRUTHS = {"true": True, "yes": True, "on": True, "1": True}
_TRUTHS |= {"false": False, "no": False, "off": False, "0": False}
_KINDS: dict[Any, tuple[Any, str]] = {
    bool: (bool | np.bool_, "true or false"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "text"),
}


def setting(
    default: Any, *, least: float = 0, most: float = math.inf, search: Draw | None = None
) -> Any:
    """A method's field: a number with bounds.

    `search` draws a value for random search, as `lambda random: 10 ** random.uniform(-1, 1)` does.
    """
    return field(default=default, metadata={"bounds": (least, most), "search": search})


def positive(default: Any, *, search: Draw | None = None) -> Any:
    """A number above 0."""
    return setting(default, least=math.ulp(0), search=search)


def powers(base: float, low: float, high: float) -> Draw:
    """The base to a uniform power."""
    return lambda random: base ** random.uniform(low, high)


def between(low: float, high: float) -> Draw:
    """Uniform."""
    return lambda random: random.uniform(low, high)


def one_of(*values: float) -> Draw:
    """Any of these."""
    return lambda random: float(random.choice(values))


def check_settings(method: Any) -> None:
    """Refuse a value of the wrong kind, or out of bounds."""
    for each in fields(method):
        value, (kind, optional) = getattr(method, each.name), kind_of(type(method), each.name)
        if value is None and optional:
            continue
        if get_origin(kind) is Literal:
            if value not in get_args(kind):
                raise _refusal(each.name, f"one of {', '.join(get_args(kind))}", value)
        elif kind in _KINDS and not isinstance(value, _KINDS[kind][0]):
            raise _refusal(each.name, _KINDS[kind][1], value)
        least, most = each.metadata.get("bounds", (None, None))
        if least is not None and not (math.isfinite(value) and least <= value <= most):
            lower = "above 0" if least == math.ulp(0) else f"from {least:g}"
            upper = f" to {most:g}" if most < math.inf else ""
            raise _refusal(each.name, f"a number {lower}{upper}", value)


def read_setting(owner: type, name: str, value: Any) -> Any:
    """Text as the kind of value that the setting takes; any other value as it is."""
    kind, optional = kind_of(owner, name)
    if not isinstance(value, str) or kind is str:
        return value
    text = value.strip().lower()
    if optional and text in ("auto", "none"):
        return None
    if kind not in _KINDS:
        return text.replace("_", "-") if get_origin(kind) is Literal else value
    try:
        return _TRUTHS[text] if kind is bool else kind(text)
    except (KeyError, ValueError):
        raise _refusal(name, _KINDS[kind][1], value) from None


def kind_of(owner: type, name: str) -> tuple[Any, bool]:
    """A setting's type, and whether it may be None."""
    hint = get_type_hints(owner)[name]
    if type(None) in get_args(hint):
        return get_args(hint)[0], True
    return hint, False


def _refusal(name: str, wanted: str, value: Any) -> AfieldError:
    return AfieldError(f"The setting {name} takes {wanted}, not {value!r}.")
