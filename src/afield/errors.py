"""The error that users can mend."""

from collections.abc import Iterable


class AfieldError(ValueError):
    """A mistake in the input or the settings. Its message gives the cause and the remedy."""


def listing(names: Iterable[object], most: int = 20) -> str:
    """Quote names for a message, shortening a long list and long names."""
    quoted = [repr(text if len(text) <= 50 else text[:47] + "...") for text in map(str, names)]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most:,} more" * (len(quoted) > most))
