"""A user's own method: load its class, and notice when it has been edited."""

import inspect
import sys
import traceback
import uuid
from dataclasses import is_dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from afield.encoders.cache import content_key
from afield.errors import AfieldError


def own_class(name: str) -> Any:
    """The class behind `file.py:Class` or `module:Class`."""
    home, _, title = name.rpartition(":")
    path = Path(home).expanduser().absolute()
    if str(path.parent) not in sys.path:  # last, so that it hides no installed package
        sys.path.append(str(path.parent))
    is_file = path.suffix == ".py"
    if is_file and not path.is_file():
        raise AfieldError(f"There is no file {path}, which should hold the method {title}.")
    try:
        module = import_module(path.name.removesuffix(".py"))
        if is_file and not path.samefile(getattr(module, "__file__", None) or path.parent):
            raise AfieldError(f"Python has another module {path.stem}. Rename {path}.")
        kind = getattr(module, title)
    except (ImportError, AttributeError) as error:
        is_missing = isinstance(error, ModuleNotFoundError) and error.name == path.name
        remedy = " Give the path of its file, as in folder/mine.py:Class." * is_missing
        raise AfieldError(f"The method {name} does not load ({error}).{remedy}") from error
    if not (isinstance(kind, type) and is_dataclass(kind) and hasattr(kind, "train")):
        raise AfieldError(f"{name} is not a method. Derive it from afield.Objective.")
    return kind


def place_of(error: Exception, kind: type) -> str | None:
    """The last line of this class's module that the error came through."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__") == kind.__module__:
            return f"{Path(frame.f_code.co_filename).name}, line {line}"
    return None


@cache
def code_digest(kind: type) -> str:
    """A hash of the module that defines a class."""
    try:
        return content_key(inspect.getsource(inspect.getmodule(kind) or kind)).hex()
    except (OSError, TypeError):  # typed at a prompt, where each new definition counts as an edit
        return uuid.uuid4().hex
