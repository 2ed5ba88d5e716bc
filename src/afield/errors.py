"""Errors that users can mend."""

from collections.abc import Iterable
from importlib.util import find_spec


class AfieldError(ValueError):
    """A mistake in the input or the settings. Its message gives the cause and the remedy."""


class WrongTypeError(AfieldError, TypeError):
    """An argument of the wrong type, which scikit-learn expects to be a `TypeError`."""


class UntrainableError(AfieldError):
    """These sources and settings give no model, however often they are tried."""


class DivergedError(UntrainableError):
    """Training broke the model. Its argument says how that shows."""

    def __str__(self) -> str:
        return (
            f"Training diverged ({self.args[0]}), so there is no model. Lower learning_rate, "
            "encoder_rate or the method's penalty with `settings=`."
        )


def listing(names: Iterable[object], most: int = 20) -> str:
    """Quote names for a message, shortening a long list and long names."""
    quoted = [repr(text if len(text) <= 50 else text[:47] + "...") for text in map(str, names)]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most:,} more" * (len(quoted) > most))


_EXTRAS = {
    "train": ("torch", "torchvision", "transformers", "timm", "matplotlib", "onnxscript"),
    "serve": ("fastapi", "uvicorn", "fastapi_offline", "prometheus_client", "python_multipart"),
    "ray": ("ray",),
    "datasets": ("datasets",),
}


def has_extra(extra: str) -> bool:
    """Whether an optional part of afield is installed. Nothing is imported."""
    return all(map(find_spec, _EXTRAS[extra]))


def require_extra(extra: str, purpose: str) -> None:
    """Refuse `purpose`, such as "Fine-tuning", unless the extra is installed."""
    if not has_extra(extra):
        raise AfieldError(
            f'{purpose} needs the extra {extra}. In afield\'s folder, run: pip install ".[{extra}]"'
        )
