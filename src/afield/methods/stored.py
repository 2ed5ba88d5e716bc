"""A method as a saved model records it."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from afield.methods.method import Method
from afield.methods.registry import METHODS, SavedMethod, find_method, is_registered


def plain(value: Any) -> Any:
    """A setting as JSON can hold it."""
    return value.item() if isinstance(value, np.generic) else value


def stored_method(method: str | Method) -> Any:
    """A user's own class may share a name with ours, and its settings may be anything."""
    if isinstance(method, str) and ":" not in method:
        return method
    if not isinstance(method, SavedMethod):
        found = find_method(method)
        settings = {key: _recorded(value) for key, value in vars(found).items()}
        return asdict(SavedMethod(found.name, settings, own=not is_registered(found)))
    return asdict(method)


def restored_method(stored: Any) -> str | SavedMethod:
    """A model predicts without its method, and never says what to import to fit it again."""
    if not isinstance(stored, dict):
        return SavedMethod(stored, {}, own=True) if ":" in stored else str(stored)
    name, settings = stored["name"], stored["settings"]
    own = bool(stored.get("own")) or name not in METHODS or settings is None
    return SavedMethod(name, dict(settings or {}), own)


def _recorded(value: Any) -> Any:
    value = plain(value)
    if isinstance(value, list | tuple):
        return list(map(_recorded, value))
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if isinstance(value, str | int | float | None) else type(value).__name__
