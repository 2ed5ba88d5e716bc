"""Train a text or image classifier where you have labels; use it where you have none."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from afield.errors import AfieldError

if TYPE_CHECKING:
    from afield.classifier import AdaptingClassifier, Classifier, load
    from afield.data.dataset import Dataset
    from afield.data.reading import read
    from afield.deploy.export import export
    from afield.evaluation.protocols import evaluate
    from afield.evaluation.sweeps import sweep
    from afield.methods.method import Needs
    from afield.methods.registry import make_method
    from afield.methods.settings import setting
    from afield.methods.training.objective import Objective
    from afield.report.diagnosis import diagnose
    from afield.stream import Stream

__all__ = [
    "AdaptingClassifier",
    "AfieldError",
    "Classifier",
    "Dataset",
    "Needs",
    "Objective",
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
    "Dataset": "data.dataset",
    "Needs": "methods.method",
    "Objective": "methods.training.objective",
    "Stream": "stream",
    "diagnose": "report.diagnosis",
    "evaluate": "evaluation.protocols",
    "export": "deploy.export",
    "load": "classifier",
    "make_method": "methods.registry",
    "read": "data.reading",
    "setting": "methods.settings",
    "sweep": "evaluation.sweeps",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'afield' has no attribute {name!r}")
    return getattr(import_module(f"afield.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
