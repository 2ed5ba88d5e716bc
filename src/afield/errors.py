"""The error that users can mend."""


class AfieldError(ValueError):
    """A mistake in the input or the settings. Its message gives the cause and the remedy."""
