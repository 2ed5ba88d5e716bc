"""To be removed once its callers use `check_output`."""

from typing import Any


def check_spares_labels(*arguments: Any, **keywords: Any) -> None:
    """`open_output` now applies the overwrite rule itself."""
