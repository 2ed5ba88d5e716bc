"""Notice that a method has been edited, so that nothing of its earlier self is reused."""

import inspect
import uuid
from functools import cache

from afield.encoders.cache import content_key


@cache
def code_digest(kind: type) -> str:
    """A hash of the module that defines a class."""
    try:
        return content_key(inspect.getsource(inspect.getmodule(kind) or kind)).hex()
    except (OSError, TypeError):  # typed at a prompt, where each new definition counts as an edit
        return uuid.uuid4().hex
