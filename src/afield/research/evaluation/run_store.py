"""A sweep's folder: a JSON file for each finished run, named by all that decides its results."""

import hashlib
import json
import platform
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from afield.encoders.checkpoint import find_checkpoint
from afield.errors import AfieldError
from afield.heads.method import Method
from afield.io.output.atomic import PARTIAL_PREFIX
from afield.methods.registry import code_digest, is_registered
from afield.research.evaluation.evaluation import write_text
from afield.research.evaluation.experiment import Experiment, Fit
from afield.research.evaluation.results import Failure, Result
from afield.research.evaluation.selection import changed_settings

FORMAT = 1
_RUNS = "afield-runs"
_PACKAGES = ("afield", "numpy", "onnxruntime", "timm", "torch", "transformers")


@dataclass(frozen=True)
class RunOutcome:
    """A run's results, or its failure. `final`: trying again would not help."""

    results: list[Result]
    failure: Failure | None = None
    final: bool = True
    seconds: float = 0.0


class RunStore:
    """Runs are written whole, so that a killed sweep, or two at once, spoil nothing."""

    def __init__(self, folder: Path) -> None:
        self._runs = folder / _RUNS
        self.has_other_versions = False  # among the runs that were loaded
        try:
            if folder.exists() and not self._runs.is_dir() and _holds_files(folder):
                raise AfieldError(f"{folder} holds files, and no sweep. Give another name.")
            self._runs.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise AfieldError(f"{folder} cannot be written ({error.strerror}).") from None

    def load(self, experiment: Experiment, fit: Fit) -> RunOutcome | None:
        """What was stored, under the label that it has now. A damaged run counts as missing."""
        path = self._path(_identity(experiment, fit))
        try:
            stored = json.loads(path.read_bytes())
            if stored["format_version"] > FORMAT:
                raise AfieldError(f"{path} is from a newer afield. Upgrade afield.")
            self.has_other_versions |= stored["versions"] != _versions()
            results = [
                replace(Result(**result), label=fit.entry.label, trial=fit.trial)
                for result in stored["results"]
            ]
            failure = stored["failure"] and Failure(
                **stored["failure"] | {"label": fit.entry.label}
            )
            return RunOutcome(results, failure, stored["final"], stored["seconds"])
        except AfieldError:
            raise
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def save(self, experiment: Experiment, fit: Fit, outcome: RunOutcome) -> None:
        """With every setting, defaults too, and the versions in use."""
        identity = _identity(experiment, fit)
        about = {"run": identity, "all_settings": vars(fit.entry.method), "versions": _versions()}
        record = {"format_version": FORMAT} | about | asdict(outcome)
        write_text(self._path(identity), json.dumps(record, indent=1, default=str))

    def _path(self, identity: dict[str, Any]) -> Path:
        text = json.dumps(identity, sort_keys=True, default=str)
        return self._runs / f"{hashlib.sha256(text.encode()).hexdigest()[:24]}.json"


def _identity(experiment: Experiment, fit: Fit) -> dict[str, Any]:
    """It leaves defaults out, so that a release which adds a setting still finds earlier runs."""
    method = fit.entry.method
    options = {key: value for key, value in fit.entry.options.items() if key != "device"}
    if "encoder" in options and Path(options["encoder"]).is_dir():
        with suppress(AfieldError):  # the run itself says what is wrong with it
            options["encoder"] = find_checkpoint(options["encoder"]).digest
    return {
        "sources": {name: experiment.training.digests[name] for name in fit.sources},
        "targets": {name: experiment.testing.digests[name] for name in fit.targets},
        "protocol": "domainbed" if experiment.protocol == "domainbed" else "whole targets",
        "selection": experiment.rule,
        "corrections": list(experiment.corrections),
        "method": method.name
        if is_registered(method)
        else [method.name, code_digest(type(method))],
        "settings": _settings(method),
        "options": options,
        "seed": fit.seed,
    }


def _settings(method: Method) -> dict[str, Any]:
    """Those that differ from the defaults of format 1, in which DDN had no warm-up."""
    settings = changed_settings(method)
    if method.name == "ddn" and is_registered(method):
        settings.pop("warm_up", None)
        if warm_up := vars(method)["warm_up"]:
            settings["warm_up"] = warm_up
    return settings


def _holds_files(folder: Path) -> bool:
    return any(not item.name.startswith(PARTIAL_PREFIX) for item in folder.iterdir())


@cache
def _versions() -> dict[str, str]:
    installed = {name: version(name) for name in _PACKAGES if find_spec(name)}
    return {"python": platform.python_version()} | installed
