"""A sweep's folder: its tables, and files for each run, named by all that decides its results."""

import filecmp
import hashlib
import json
import platform
import shutil
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import polars as pl

from afield.adaptation.registry import CorrectionSpec, correction_name, resolve_correction
from afield.encoders.checkpoint import find_checkpoint
from afield.errors import AfieldError
from afield.io.atomic import PARTIAL_PREFIX, replacing
from afield.io.output.overwrite import check_replaceable, replacing_output
from afield.methods.plugins import code_digest
from afield.methods.registry import is_registered
from afield.research.evaluation.evaluation import FORMATS, Evaluation
from afield.research.evaluation.experiment import Experiment, Fit, RunOutcome, short_name
from afield.research.evaluation.results import Failure, Result
from afield.research.evaluation.selection import SOURCE_ROWS, changed_settings, under_rule

FORMAT = 2
_RUNS = "afield-runs"
_KEYS = ("selection", "correction", "target")  # of a result among those of its run
_PACKAGES = ("afield", "numpy", "onnxruntime", "timm", "torch", "transformers")


class RunStore:
    """Files are written whole, so that a killed sweep, or two at once, spoil nothing.

    A copy of each table shows that it is unchanged, also after the folder has moved.
    """

    def __init__(self, folder: Path, *, force: bool = False) -> None:
        self._folder, self._force = folder, force
        self._runs, self._copies = folder / _RUNS, folder / _RUNS / "tables"
        self.has_other_versions = False  # among the runs that were loaded
        try:
            if folder.exists() and not self._runs.is_dir() and _holds_files(folder):
                raise AfieldError(f"{folder} holds files, and no sweep. Give another name.")
            if not self._copies.is_dir():
                _migrate_tables(folder, self._copies)
        except OSError as error:
            raise AfieldError(f"{folder} cannot be written ({error.strerror}).") from None

    def load(self, experiment: Experiment, fit: Fit) -> RunOutcome | None:
        """The run under the experiment's rule, if all that is asked of it was stored."""
        identity = _identity(experiment, fit)
        found = [
            outcome
            for each in (
                identity,
                _failure_of(identity, experiment),
                _format_1(identity, experiment, fit),
            )
            if (outcome := self._read(_name(each), experiment, fit))
        ]
        return max(found, key=lambda outcome: outcome.final, default=None)

    def save(self, experiment: Experiment, fit: Fit, outcome: RunOutcome) -> None:
        """The record comes last, so that it vouches for the other files."""
        identity = _identity(experiment, fit)
        name = _name(identity if outcome.results else _failure_of(identity, experiment))
        for rule, model in outcome.models.items():
            model.save(self._runs / f"{name}.{rule}.model")
        predictions = [
            result.predictions.with_columns(**{key: pl.lit(vars(result)[key]) for key in _KEYS})
            for result in outcome.results
            if result.predictions is not None
        ]
        if predictions:
            with replacing(self._runs / f"{name}.predictions.parquet") as new:
                pl.concat(predictions).collect().write_parquet(new)
        if outcome.curve:
            with replacing(self._runs / f"{name}.curve.parquet") as new:
                pl.DataFrame(outcome.curve, infer_schema_length=None).write_parquet(new)
        record = {
            "format_version": FORMAT,
            "run": identity,
            "all_settings": vars(fit.method),
            "versions": _versions(),
            "rules": outcome.rules,
            "results": [result.record() | {"run": name} for result in outcome.results],
            "failure": outcome.failure and outcome.failure.record(),
            "final": outcome.final,
            "seconds": outcome.seconds,
        }
        with replacing(self._runs / f"{name}.json") as new:
            new.write_text(json.dumps(record, indent=1, default=str))

    def check_tables(self, stem: str) -> None:
        """Refuse, before any run, to replace a table that someone has changed."""
        for name in (stem + suffix for suffix in FORMATS.values()):
            check_replaceable(self._folder / name, force=self._may_replace(name))

    def write_tables(self, stem: str, evaluation: Evaluation) -> None:
        """In every format."""
        for suffix in FORMATS.values():
            self.write_table(stem + suffix, evaluation.formatted(suffix))

    def write_table(self, name: str, text: str) -> None:
        """Under the overwrite rule."""
        with replacing_output(self._folder / name, force=self._may_replace(name)) as new:
            new.write_text(f"{text}\n", encoding="utf-8", errors="replace")
        shutil.copyfile(self._folder / name, self._copies / name)

    def _may_replace(self, name: str) -> bool:
        same, _, _ = filecmp.cmpfiles(self._folder, self._copies, [name], shallow=False)
        return self._force or bool(same)

    def _read(self, name: str, experiment: Experiment, fit: Fit) -> RunOutcome | None:
        """Under the label that it has now. A damaged run counts as missing."""
        path, rule = self._runs / f"{name}.json", experiment.rule
        try:
            stored = json.loads(path.read_bytes())
            if stored["format_version"] > FORMAT:
                raise AfieldError(f"{path} is from a newer afield. Upgrade afield.")
            stored = _migrate_record(stored, name)
            own = {"label": fit.entry.label, "trial": fit.trial}
            results = [
                Result(**result | own, predictions=self._predictions(result))
                for result in stored["results"]
                if result["selection"] == rule
            ]
            lacks_model = (
                experiment.save_models and not (self._runs / f"{name}.{rule}.model").is_dir()
            )
            if rule not in stored["rules"] or (results and lacks_model):
                return None
            failure = None if results else Failure(**stored["failure"] | {"label": fit.entry.label})
            self.has_other_versions |= stored["versions"] != _versions()
            return RunOutcome([rule], results, failure, stored["final"], stored["seconds"])
        except AfieldError:
            raise
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def _predictions(self, result: dict[str, Any]) -> pl.LazyFrame | None:
        path = self._runs / f"{result['run']}.predictions.parquet"
        if not path.is_file():
            return None
        every = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        return every.filter(**{key: result[key] for key in _KEYS}).drop(_KEYS)


def _name(identity: dict[str, Any]) -> str:
    text = json.dumps(identity, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _failure_of(identity: dict[str, Any], experiment: Experiment) -> dict[str, Any]:
    """A failure has a file of its own, so that it never replaces another rule's results."""
    return identity | {"failed": experiment.rules}


def _identity(experiment: Experiment, fit: Fit) -> dict[str, Any]:
    """It leaves defaults out, so that a release which adds a setting still finds earlier runs."""
    method = fit.method
    options = {key: value for key, value in fit.entry.options.items() if key != "device"}
    if "encoder" in options and Path(options["encoder"]).is_dir():
        with suppress(AfieldError):  # the run itself says what is wrong with it
            options["encoder"] = find_checkpoint(options["encoder"]).digest
    return {
        "sources": {name: experiment.training.digests[name] for name in fit.sources},
        "targets": {name: experiment.testing.digests[name] for name in fit.targets},
        "protocol": "domainbed" if experiment.protocol == "domainbed" else "whole targets",
        "corrections": list(map(_correction_identity, experiment.corrections)),
        "method": method.name
        if is_registered(method)
        else [method.name, code_digest(type(method))],
        "settings": changed_settings(method),
        "options": options,
        "seed": fit.seed,
    }


def _correction_identity(correction: CorrectionSpec) -> Any:
    if ":" not in correction_name(correction):
        return correction
    return [short_name(correction), code_digest(resolve_correction(correction).correct)]


def _format_1(identity: dict[str, Any], experiment: Experiment, fit: Fit) -> dict[str, Any]:
    """How format 1 named this run: it had one rule, and other defaults for DDN."""
    settings = changed_settings(under_rule(fit.sampled, experiment.rule))
    if experiment.rule == SOURCE_ROWS and "holdout" in identity["settings"]:
        settings["holdout"] = identity["settings"]["holdout"]
    if identity["method"] == "ddn":
        defaults = {"warm_up": 0, "weight_temperature": 1}
        settings = {k: v for k, v in ({"warm_up": 0.5} | settings).items() if defaults.get(k) != v}
    return identity | {"selection": experiment.rule, "settings": settings}


def _migrate_record(stored: dict[str, Any], name: str) -> dict[str, Any]:
    if stored["format_version"] > 1:
        return stored
    rule = stored["run"]["selection"]
    results = [result | {"selection": rule, "run": name} for result in stored["results"]]
    return stored | {"rules": [rule], "results": results}


def _migrate_tables(folder: Path, copies: Path) -> None:
    """Earlier versions kept no copies. Their tables may be replaced, since a backup stays."""
    copies.mkdir(parents=True, exist_ok=True)
    for table in (path for suffix in FORMATS.values() for path in folder.glob(f"*{suffix}")):
        for name in (table.name, f"backup-{table.name}"):
            shutil.copyfile(table, copies / name)


def _holds_files(folder: Path) -> bool:
    return any(not item.name.startswith(PARTIAL_PREFIX) for item in folder.iterdir())


@cache
def _versions() -> dict[str, str]:
    installed = {name: version(name) for name in _PACKAGES if find_spec(name)}
    return {"python": platform.python_version()} | installed
