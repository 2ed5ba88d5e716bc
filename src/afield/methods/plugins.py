"""Load a user's own method or correction, which they name as `file.py:name` or `module:name`."""

import inspect
import sys
import traceback
import uuid
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from afield.encoders.cache import content_key
from afield.errors import AfieldError


def load_object(spec: str) -> Any:
    """Import what the user named. Never call this on a name from a saved model."""
    home, _, name = spec.rpartition(":")
    path = Path(home).expanduser().absolute()
    if str(path.parent) not in sys.path:  # last, so that it hides no installed package
        sys.path.append(str(path.parent))
    is_file = path.suffix == ".py"
    if is_file and not path.is_file():
        raise AfieldError(f"There is no file {path}, which should hold {name}.")
    try:
        module = import_module(path.name.removesuffix(".py"))
        if is_file and not path.samefile(getattr(module, "__file__", None) or path.parent):
            raise AfieldError(f"Python has another module {path.stem}. Rename {path}.")
        return getattr(module, name)
    except (ImportError, AttributeError) as error:
        is_missing = isinstance(error, ModuleNotFoundError) and error.name == path.name
        remedy = f" Give the path of its file, as in folder/mine.py:{name}." * is_missing
        raise AfieldError(f"{spec} does not load ({error}).{remedy}") from error


def failing_line(error: Exception, defined: Any) -> str | None:
    """The last line of a class's or a function's module that the error came through."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__") == defined.__module__:
            return f"{Path(frame.f_code.co_filename).name}, line {line}"
    return None


@cache
def code_digest(defined: Any) -> str:
    """A hash of the module that defines a class or a function."""
    try:
        return content_key(inspect.getsource(inspect.getmodule(defined) or defined)).hex()
    except (OSError, TypeError):  # typed at a prompt, where each new definition counts as an edit
        return uuid.uuid4().hex
