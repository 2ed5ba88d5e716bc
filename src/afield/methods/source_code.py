"""Notice that a method has been edited, so that nothing of its earlier self is reused."""

import inspect
from functools import cache

from afield.encoders.cache import content_key


@cache
def code_digest(kind: type) -> str:
    """A hash of the module that defines a class."""
    try:
        code = inspect.getsource(inspect.getmodule(kind) or kind)
    except (OSError, TypeError):  # typed at a prompt, or in a notebook
        functions = [each.__code__ for each in vars(kind).values() if inspect.isfunction(each)]
        code = repr([(each.co_code, each.co_consts, each.co_names) for each in functions])
    return content_key(code).hex()
