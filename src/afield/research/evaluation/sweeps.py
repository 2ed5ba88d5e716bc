"""Run a spec's experiments, doing only the runs that its folder lacks."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from afield.errors import AfieldError, UntrainableError
from afield.research.evaluation.evaluation import Evaluation
from afield.research.evaluation.experiment import Callback, Experiment, Fit, RunOutcome
from afield.research.evaluation.results import Failure, Scores
from afield.research.evaluation.run_store import RunStore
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
    spec: str | os.PathLike[str],
    folder: str | os.PathLike[str],
    *,
    spread: Spread = one_by_one,
    callback: Callback | None = None,
    force: bool = False,
) -> Evaluation:
    """Run a TOML spec, keeping each run and the tables in a folder. See docs/evaluation.md.

    Pass `afield.deploy.cluster.spread` to have Ray do the runs. `callback` is as in `evaluate`.
    `force` replaces tables that someone has changed.
    """
    path = Path(spec).expanduser()
    keys = read_spec(path)
    studies = [s for own in studies_of(experiments_of(keys), path.parent.resolve()) for s in own]
    folder = Path(folder).expanduser()
    if any(folder.resolve() == Path(s.data).resolve() for s in studies if not folder.exists()):
        raise AfieldError(f"A folder {folder} would hide the data of that name. Give another name.")
    store = RunStore(folder, force=force)
    store.check_tables("results")
    evaluation = Evaluation(run_studies(studies, store, spread, callback), keys)
    store.write_tables("results", evaluation)
    return evaluation


def run_studies(
    studies: Sequence[Study], store: RunStore, spread: Spread, callback: Callback | None = None
) -> dict[str, Scores]:
    """The scores of each, by its title. One whose data does not open is shown as failed."""
    found = {}
    for study in studies:
        try:
            experiment = study.open(callback)
            fits = experiment.plan(study.entries, study.seeds, study.trials)
        except AfieldError as error:
            found[study.title] = Scores([], [Failure("", [], [], None, str(error))], [])
            continue
        outcomes = _outcomes(study.title, experiment, fits, store, spread)
        results = [result for outcome in outcomes for result in outcome.results]
        failures = [outcome.failure for outcome in outcomes if outcome.failure]
        scores = found[study.title] = experiment.conclude(fits, results, failures)
        if any(result.predictions is None for result in results):
            scores.notes.append(
                "Some runs are from afield 0.3 or earlier; the changelog says what differs."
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
            outcome = RunOutcome(experiment.rules, [], fit.failed(outcome), final=False)
        store.save(experiment, fit, outcome)
        run = f"{fit.entry.label}, seed {fit.seed}, on {', '.join(fit.targets)}"
        end = "failed" if outcome.failure else f"{outcome.seconds:.1f} s"
        log.info("  %d/%d %s: %s", number, len(missing), run, end)
    every = (kept or store.load(experiment, fit) for fit, kept in zip(fits, done, strict=True))
    return [outcome for outcome in every if outcome]


def _attempt(experiment: Experiment, fit: Fit) -> RunOutcome:
    start = time.monotonic()
    try:
        outcome = experiment.run(fit)
    except Exception as error:  # whatever it is, the other runs go on
        final = isinstance(error, UntrainableError)
        outcome = RunOutcome(experiment.rules, [], fit.failed(error), final)
    return replace(outcome, seconds=time.monotonic() - start)
