"""Score methods and corrections on domains that they were not trained on."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby, product
from typing import Any

from afield.adaptation.registry import CorrectionSpec, correction_name
from afield.classifier import Classifier
from afield.encoders.choice import trains_layers
from afield.errors import AfieldError, UntrainableError
from afield.heads.method import Method
from afield.io.dataset import Dataset
from afield.methods.registry import make_methods, names_given
from afield.progress import progress_bar
from afield.research.evaluation.evaluation import Evaluation
from afield.research.evaluation.experiment import Callback, Experiment, Fit
from afield.research.evaluation.results import Failure, Result
from afield.research.evaluation.selection import SOURCE_ROWS, Entry, labelled


def evaluate(
    source: Dataset,
    protocol: str = "lodo",
    methods: Sequence[str | Method] | Mapping[str, str | Method] = ("auto",),
    seeds: int = 1,
    *,
    corrections: Sequence[CorrectionSpec] = ("auto",),
    target: Dataset | str | None = None,
    sources: int | None = None,
    selection: str = SOURCE_ROWS,
    trials: int = 1,
    settings: Mapping[str, Any] | None = None,
    rows: int | None = None,
    metric: str | None = None,
    baseline: str | None = None,
    callback: Callback | None = None,
    random_state: int = 0,
    name: str = "",
    **options: Any,
) -> Evaluation:
    """Fit on some domains and score on others. Only the oracle rule lets target labels steer.

    Args:
        source: Labelled data, as `afield.read` returns it.
        protocol: "lodo" leaves one domain out, "sdg" trains on one, "pdg" on each set of
            `sources` domains, and "cross" on all of them, to test on another data set.
            "domainbed" is "lodo" with DomainBed's splits and search; its tables say what differs.
        methods: The methods to compare, or a dictionary from each row's label to its method.
        seeds: How many seeds to run, counting up from `random_state`.
        corrections: The corrections to compare. They share each fitted model.
        target: For "cross", the other data set. Otherwise the one domain to test on, if not all.
        sources: How many domains to train on, for "pdg" (2) and "cross" (all).
        selection: The rule that chooses a checkpoint and a trial: "training-domain",
            "leave-one-domain-out" or "oracle".
        trials: How many sets of settings to try: those given, then random draws.
        settings: Each goes to the methods that have it, and `ddn.penalty` to that method alone.
            No trial draws these, nor those that a method object changes from their defaults.
        rows: Use at most this many rows of each domain.
        metric: What Markdown and LaTeX show: "macro_f1" or, as under "domainbed", "accuracy".
        baseline: The row to compare the others with: a method's label, as "erm" or "erm safe".
        callback: Gets each training step's metrics, with the run's method, domains, seed and trial.
        random_state: The first seed.
        name: What the tables call the data.
        **options: Further arguments of `Classifier`, such as `encoder`, or further settings.

    """
    methods = [methods] if isinstance(methods, str | Method) else methods
    if isinstance(corrections, str) or callable(corrections):
        corrections = [corrections]
    if min(seeds, trials, len(methods), len(corrections), 1 if rows is None else rows) < 1:
        raise AfieldError("Give at least one seed, trial, row, method and correction.")
    if taken := sorted({"method", "correction"} & options.keys()):
        raise AfieldError(f"evaluate takes a list: {taken[0]}s=[...].")
    known = Classifier().get_params()
    settings = {key: options.pop(key) for key in list(options) if key not in known} | {
        **(settings or {})
    }
    labels = list(methods) if isinstance(methods, Mapping) else [""] * len(methods)
    given = list(methods.values()) if isinstance(methods, Mapping) else methods
    found = make_methods(given, settings, tuned=trains_layers(options.get("tune", 0)))
    for method, correction in product(found, corrections):
        Classifier(method=method, correction=correction, **options).check_settings()
    experiment = Experiment(
        source,
        target,
        protocol=protocol,
        sources=sources,
        selection=selection,
        corrections=corrections,
        rows=rows,
        metric=metric,
        baseline=baseline,
        callback=callback,
    )
    rows_named = zip(found, labels, strict=True)
    entries = labelled(
        [Entry(m, options, label, names_given(m, settings)) for m, label in rows_named]
    )
    fits = experiment.plan(entries, range(random_state, random_state + seeds), trials)
    for fit in {fit.entry.label: fit for fit in fits}.values():
        experiment.check(fit)

    failures: list[Failure] = []
    results = list(_results(experiment, fits, failures))
    if not results:
        raise AfieldError(failures[0].cause)
    used = Classifier(**options).get_params()
    del used["method"], used["correction"]
    asked = {
        "protocol": protocol,
        "selection": experiment.rule,
        "methods": list(map(str, found)),
        "corrections": list(map(correction_name, corrections)),
        "seeds": seeds,
        "trials": trials,
        "rows": rows,
        "random_state": random_state,
    }
    scores = experiment.conclude(fits, results, failures)
    notes = [f"Data: {name}."] * bool(name) + scores.notes
    return Evaluation({"": replace(scores, notes=notes)}, used | asked)


def _results(experiment: Experiment, fits: list[Fit], failures: list[Failure]) -> Iterator[Result]:
    """A round's fits come first: they read rows in full, and its predictions find them cached."""

    def round_of(fit: Fit) -> object:
        return fit if fit.entry.options.get("tune") else (fit.entry, fit.seed)

    @contextmanager
    def noting_failure(fit: Fit) -> Iterator[None]:
        try:
            yield
        except UntrainableError as error:
            failures.append(fit.failed(error))

    with progress_bar("Evaluating", len(fits), "fit") as bar:
        for _, together in groupby(fits, round_of):
            trained = []
            for fit in together:
                with noting_failure(fit):
                    trained.append((fit, experiment.train(fit)))
                bar.update()
            for fit, models in trained:
                with noting_failure(fit):
                    yield from experiment.score(fit, models)
