"""Run a spec's experiments, doing only what its folder lacks."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from afield.errors import AfieldError, UntrainableError
from afield.research.evaluation.evaluation import FORMATS, Evaluation
from afield.research.evaluation.experiment import Experiment, Fit
from afield.research.evaluation.results import Failure, Scores
from afield.research.evaluation.run_store import RunOutcome, RunStore
from afield.research.evaluation.specs import Study, experiments_of, read_spec, studies_of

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
    spec: str | os.PathLike[str], folder: str | os.PathLike[str], *, spread: Spread = one_by_one
) -> Evaluation:
    """Run a TOML spec, keeping each run and the tables in a folder. See docs/evaluation.md.

    Pass `afield.deploy.cluster.spread` to have Ray do the runs.
    """
    path = Path(spec).expanduser()
    keys = read_spec(path)
    studies = [s for own in studies_of(experiments_of(keys), path.parent.resolve()) for s in own]
    folder = Path(folder).expanduser()
    if any(folder.resolve() == Path(s.data).resolve() for s in studies if not folder.exists()):
        raise AfieldError(f"A folder {folder} would hide the data of that name. Give another name.")
    evaluation = Evaluation(run_studies(studies, RunStore(folder), spread), keys)
    write_tables(evaluation, folder / "results")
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


def write_tables(evaluation: Evaluation, stem: Path) -> None:
    """In every format."""
    for suffix in FORMATS.values():
        evaluation.save(stem.with_suffix(suffix))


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
