"""Run a spec's experiments, doing only the runs that its folder lacks."""

import filecmp
import hashlib
import json
import logging
import os
import platform
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from afield.encoders.checkpoint import find_checkpoint
from afield.errors import AfieldError, UntrainableError
from afield.io.output.atomic import PARTIAL_PREFIX, replacing
from afield.io.output.overwrite import check_replaceable, replacing_output
from afield.methods.plugins import code_digest
from afield.methods.registry import is_registered
from afield.research.evaluation.evaluation import FORMATS, Evaluation
from afield.research.evaluation.experiment import Experiment, Fit
from afield.research.evaluation.results import Failure, Result, Scores
from afield.research.evaluation.selection import changed_settings
from afield.research.evaluation.specs import Study, experiments_of, read_spec, studies_of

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
    """A sweep's folder: its tables, and a file for each run, named by all that decides its results.

    Files are written whole, so that a killed sweep, or two at once, spoil nothing. A copy of each
    table shows that it is unchanged, also after the folder has moved.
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
        """What was stored, under the label that it has now. A damaged run counts as missing."""
        path = self._path(_stored_identity(_identity(experiment, fit)))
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
        identity = _stored_identity(_identity(experiment, fit))
        about = {"run": identity, "all_settings": vars(fit.entry.method), "versions": _versions()}
        record = {"format_version": FORMAT} | about | asdict(outcome)
        with replacing(self._path(identity)) as new:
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
        "settings": changed_settings(method),
        "options": options,
        "seed": fit.seed,
    }


def _stored_identity(identity: dict[str, Any]) -> dict[str, Any]:
    """How format 1 names a run: it was fixed when DDN had no warm-up, which is now the default."""
    if identity["method"] != "ddn":
        return identity
    settings = {"warm_up": 0.5} | identity["settings"]
    return identity | {"settings": {k: v for k, v in settings.items() if k != "warm_up" or v}}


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


log = logging.getLogger(__name__)

Work = Callable[[Experiment, Fit], RunOutcome]
Spread = Callable[[Work, Iterable[Fit], Experiment], Iterator[tuple[Fit, RunOutcome | Exception]]]
"""Does the work for each fit, anywhere and in any order."""


def one_by_one(
    work: Work, fits: Iterable[Fit], shared: Experiment
) -> Iterator[tuple[Fit, RunOutcome]]:
    """In this process."""
    return ((fit, work(shared, fit)) for fit in fits)


def sweep(
    spec: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    spread: Spread = one_by_one,
    force: bool = False,
) -> Evaluation:
    """Run a TOML spec, keeping each run and the tables in a folder. See docs/evaluation.md.

    Pass `afield.deploy.cluster.spread` to have Ray do the runs. `force` replaces tables that
    someone has changed.
    """
    path = Path(spec).expanduser()
    keys = read_spec(path)
    studies = [s for own in studies_of(experiments_of(keys), path.parent.resolve()) for s in own]
    folder = Path(folder).expanduser()
    if any(folder.resolve() == Path(s.data).resolve() for s in studies if not folder.exists()):
        raise AfieldError(f"A folder {folder} would hide the data of that name. Give another name.")
    store = RunStore(folder, force=force)
    store.check_tables("results")
    evaluation = Evaluation(run_studies(studies, store, spread), keys)
    store.write_tables("results", evaluation)
    return evaluation


def run_studies(studies: Sequence[Study], store: RunStore, spread: Spread) -> dict[str, Scores]:
    """The scores of each, by its title. One whose data does not open is shown as failed."""
    found = {}
    for study in studies:
        try:
            experiment = study.open()
            fits = experiment.plan(study.entries, study.seeds, study.trials)
        except AfieldError as error:
            found[study.title] = Scores([], [Failure("", [], [], None, str(error))], [])
            continue
        outcomes = _outcomes(study.title, experiment, fits, store, spread)
        found[study.title] = experiment.conclude(
            fits,
            [result for outcome in outcomes for result in outcome.results],
            [outcome.failure for outcome in outcomes if outcome.failure],
        )
    if store.has_other_versions:
        log.warning("Some runs were stored by other versions of afield or its libraries.")
    return found


def _outcomes(
    title: str, experiment: Experiment, fits: list[Fit], store: RunStore, spread: Spread
) -> list[RunOutcome]:
    """All are read back from the store, so that a resumed sweep equals an unbroken one."""
    stored = (store.load(experiment, fit) for fit in fits)
    done = [kept if kept and kept.final else None for kept in stored]
    missing = [fit for fit, kept in zip(fits, done, strict=True) if not kept]
    log.info("%s: %d of %d runs to do.", title, len(missing), len(fits))
    for number, (fit, outcome) in enumerate(spread(_attempt, missing, experiment), 1):
        if isinstance(outcome, Exception):
            outcome = RunOutcome([], fit.failed(outcome), final=False)
        store.save(experiment, fit, outcome)
        run = f"{fit.entry.label}, seed {fit.seed}, on {', '.join(fit.targets)}"
        end = "failed" if outcome.failure else f"{outcome.seconds:.1f} s"
        log.info("  %d/%d %s: %s", number, len(missing), run, end)
    every = (kept or store.load(experiment, fit) for fit, kept in zip(fits, done, strict=True))
    return [outcome for outcome in every if outcome]


def _attempt(experiment: Experiment, fit: Fit) -> RunOutcome:
    start = time.monotonic()
    try:
        outcome = RunOutcome(experiment.run(fit))
    except Exception as error:  # whatever it is, the other runs go on
        outcome = RunOutcome([], fit.failed(error), final=isinstance(error, UntrainableError))
    return replace(outcome, seconds=time.monotonic() - start)
