"""Score methods and corrections on domains that they were not trained on."""

from collections.abc import Iterator, Sequence
from itertools import groupby, product
from typing import Any

from afield.classifier import Classifier
from afield.data.dataset import Dataset
from afield.errors import AfieldError, UntrainableError
from afield.evaluation.entries import Entry, labelled
from afield.evaluation.evaluation import Evaluation
from afield.evaluation.experiment import Experiment, Fit
from afield.evaluation.results import Failure, Result
from afield.evaluation.selection import SOURCE_ROWS
from afield.methods.method import Method
from afield.methods.registry import find_method, names_given


def evaluate(
    source: Dataset,
    protocol: str = "lodo",
    methods: Sequence[str | Method] = ("auto",),
    seeds: int = 1,
    *,
    corrections: Sequence[str] = ("auto",),
    target: Dataset | str | None = None,
    sources: int | None = None,
    selection: str = SOURCE_ROWS,
    trials: int = 1,
    fixed: Sequence[str] = (),
    rows: int | None = None,
    metric: str | None = None,
    random_state: int = 0,
    **settings: Any,
) -> Evaluation:
    """Fit on some domains and score on others. Only the oracle rule lets target labels steer.

    Args:
        source: Labelled data, as `afield.read` returns it.
        protocol: "lodo" leaves one domain out, "sdg" trains on one, "pdg" on each set of
            `sources` domains, and "cross" on all of them, to test on another data set.
            "domainbed" is "lodo" with DomainBed's split of the target.
        methods: The methods to compare.
        seeds: How many seeds to run, counting up from `random_state`.
        corrections: The corrections to compare. They share each fitted model.
        target: For "cross", the other data set. Otherwise the one domain to test on, if not all.
        sources: How many domains to train on, for "pdg" (2) and "cross" (all).
        selection: The rule that chooses a checkpoint and a trial: "training-domain",
            "leave-one-domain-out" or "oracle".
        trials: How many sets of settings to try: those given, then random draws.
        fixed: Settings that no trial may draw. Those that are not at their defaults never are.
        rows: Use at most this many rows of each domain.
        metric: What Markdown and LaTeX show: "macro_f1" or, as under "domainbed", "accuracy".
        random_state: The first seed.
        **settings: Further arguments of `Classifier`, such as `encoder`.

    """
    methods = [methods] if isinstance(methods, str | Method) else methods
    corrections = [corrections] if isinstance(corrections, str) else corrections
    if min(seeds, trials, len(methods), len(corrections), 1 if rows is None else rows) < 1:
        raise AfieldError("Give at least one seed, trial, row, method and correction.")
    if taken := sorted({"method", "correction"} & settings.keys()):
        raise AfieldError(f"evaluate takes a list: {taken[0]}s=[...].")
    for method, correction in product(methods, corrections):
        Classifier(method=method, correction=correction).set_params(**settings).check_settings()
    experiment = Experiment(
        source,
        target,
        protocol=protocol,
        sources=sources,
        selection=selection,
        corrections=corrections,
        rows=rows,
        metric=metric,
    )
    found = [find_method(method, tuned=bool(settings.get("tune"))) for method in methods]
    entries = labelled([Entry(each, settings, fixed=names_given(each, fixed)) for each in found])
    fits = experiment.plan(entries, range(random_state, random_state + seeds), trials)
    for fit in {fit.entry.label: fit for fit in fits}.values():
        experiment.check(fit)

    failures: list[Failure] = []
    results = list(_results(experiment, fits, failures))
    if not results:
        raise AfieldError(failures[0].cause)
    used = Classifier(**settings).get_params()
    del used["method"], used["correction"]
    asked = {
        "protocol": protocol,
        "selection": experiment.rule,
        "methods": list(map(str, methods)),
        "corrections": list(corrections),
        "seeds": seeds,
        "trials": trials,
        "rows": rows,
        "random_state": random_state,
    }
    return Evaluation({"": experiment.conclude(results, failures)}, used | asked)


def _results(experiment: Experiment, fits: list[Fit], failures: list[Failure]) -> Iterator[Result]:
    """A round's fits come first: they read rows in full, and its predictions find them cached."""

    def round_of(fit: Fit) -> object:
        return fit if fit.entry.options.get("tune") else (fit.entry, fit.seed)

    for _, together in groupby(fits, round_of):
        trained = []
        for fit in together:
            try:
                trained.append((fit, experiment.train(fit)))
            except UntrainableError as error:
                failures.append(fit.failed(error))
        for fit, model in trained:
            yield from experiment.score(fit, model)
