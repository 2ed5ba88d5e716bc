"""Methods by name."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from afield.errors import AfieldError
from afield.methods.auto import Auto
from afield.methods.co4s import CO4S
from afield.methods.method import Method

METHODS: dict[str, Any] = {method.name: method for method in (Auto, CO4S)}


def find_method(method: str | Method, settings: Mapping[str, str] | None = None) -> Method:
    """The method of this name, with any settings given as text; a method object is itself."""
    if isinstance(method, Method) and not isinstance(method, type):
        return method
    kind = METHODS.get(str(method).lower())
    if kind is None:
        raise AfieldError(f"There is no method {method!r}. Choose from {', '.join(METHODS)}.")
    types = {field.name: int if field.type is int else float for field in fields(kind)}
    values = {}
    for name, text in (settings or {}).items():
        if name not in types:
            raise AfieldError(
                f"The method {kind.name} has no setting {name!r}; it has {', '.join(types)}."
            )
        try:
            values[name] = types[name](text)
        except ValueError:
            wanted = "a whole number" if types[name] is int else "a number"
            raise AfieldError(f"The setting {name} takes {wanted}, not {text!r}.") from None
    built: Method = kind(**values)
    return built
