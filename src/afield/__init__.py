"""Train a text or image classifier where you have labels; use it where you have none."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from afield.errors import AfieldError

if TYPE_CHECKING:
    from afield.classifier import AdaptingClassifier, Classifier, load
    from afield.deploy.export import export
    from afield.heads.method import Needs
    from afield.io.classes import NO_CLASS
    from afield.io.dataset import Dataset
    from afield.io.reading import read
    from afield.methods.objective import Objective
    from afield.methods.registry import make_method
    from afield.methods.settings import setting
    from afield.predictions import Predictions
    from afield.report.diagnosis import diagnose
    from afield.research.evaluation.protocols import evaluate
    from afield.research.evaluation.sweeps import sweep
    from afield.stream import Stream

__all__ = [
    "NO_CLASS",
    "AdaptingClassifier",
    "AfieldError",
    "Classifier",
    "Dataset",
    "Needs",
    "Objective",
    "Predictions",
    "Stream",
    "diagnose",
    "evaluate",
    "export",
    "load",
    "make_method",
    "read",
    "setting",
    "sweep",
]

# Each is imported on first use, so that a program pays only for what it calls.
_HOMES = {
    "AdaptingClassifier": "classifier",
    "Classifier": "classifier",
    "Dataset": "io.dataset",
    "NO_CLASS": "io.classes",
    "Needs": "heads.method",
    "Objective": "methods.objective",
    "Predictions": "predictions",
    "Stream": "stream",
    "diagnose": "report.diagnosis",
    "evaluate": "research.evaluation.protocols",
    "export": "deploy.export",
    "load": "classifier",
    "make_method": "methods.registry",
    "read": "io.reading",
    "setting": "methods.settings",
    "sweep": "research.evaluation.sweeps",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'afield' has no attribute {name!r}")
    return getattr(import_module(f"afield.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
