"""Score methods and corrections on domains that they were not trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.classifier import Classifier
from afield.data.classes import as_column, class_codes, has_label, number_values, rows_of_domains
from afield.data.dataset import Dataset
from afield.data.inputs import Inputs, Kind, as_inputs
from afield.data.labels import label_key
from afield.errors import AfieldError, listing
from afield.evaluation.results import Evaluation, Result
from afield.evaluation.splits import source_sets
from afield.evaluation.tally import Tally
from afield.methods.method import Method


@dataclass(frozen=True, eq=False)
class _Domains:
    inputs: Inputs
    labels: NDArray[Any]
    rows: dict[str, NDArray[np.intp]]

    def scorable(self) -> list[str]:
        usable = has_label(self.labels) & self.inputs.present
        return [name for name, rows in self.rows.items() if usable[rows].any()]


def evaluate(
    source: Dataset,
    protocol: str = "lodo",
    methods: Sequence[str | Method] = ("auto",),
    seeds: int = 1,
    *,
    corrections: Sequence[str] = ("auto",),
    target: Dataset | str | None = None,
    sources: int | None = None,
    random_state: int = 0,
    **settings: Any,
) -> Evaluation:
    """Fit on some domains and score on others. Target labels are used for the score alone.

    Args:
        source: Labelled data, as `afield.read` returns it.
        protocol: "lodo" leaves one domain out, "sdg" trains on one, "pdg" on each set of
            `sources` domains, and "cross" on all of them, to test on another data set.
        methods: The methods to compare.
        seeds: How many seeds to run, counting up from `random_state`.
        corrections: The corrections to compare. They share each fitted model.
        target: For "cross", the other data set. Otherwise the one domain to test on, if not all.
        sources: How many domains to train on, for "pdg" (2) and "cross" (all).
        random_state: The first seed.
        **settings: Further arguments of `Classifier`, such as `encoder`.

    """
    methods = [methods] if isinstance(methods, str | Method) else methods
    corrections = [corrections] if isinstance(corrections, str) else corrections
    if min(seeds, len(methods), len(corrections)) < 1:
        raise AfieldError("Give at least one seed, one method and one correction.")
    if taken := sorted({"method", "correction"} & settings.keys()):
        raise AfieldError(f"evaluate takes a list: {taken[0]}s=[...].")
    for method, correction in product(methods, corrections):
        Classifier(method=method, correction=correction).set_params(**settings).check_settings()
    training = _by_domain(source, "source")
    if isinstance(target, Dataset) and len({source.features_by, target.features_by} - {None}) > 1:
        raise AfieldError("The target's features differ in kind. Run embed with the same options.")
    groups = source_sets(protocol, training.scorable(), sources)
    testing, names = _targets(protocol, training, target)
    plan = [
        (group, [n for n in names if protocol == "cross" or n not in group]) for group in groups
    ]

    # Every fit comes first: it reads rows in full, and a prediction then finds them in the cache.
    fitted = []
    for method, seed, (group, targets) in product(methods, range(seeds), plan):
        if targets:
            model = Classifier(method=method, random_state=random_state + seed, **settings)
            rows = np.concatenate([training.rows[name] for name in group])
            domains = np.repeat(group, [len(training.rows[name]) for name in group])
            model.fit(training.inputs[rows], training.labels[rows], domains)
            fitted.append((model, targets))
    results = [
        _score(model.set_params(correction=correction), testing, name)
        for model, targets in fitted
        for correction, name in product(corrections, targets)
    ]
    used = {k: v for k, v in fitted[0][0].get_params().items() if k not in ("method", "correction")}
    asked = {
        "protocol": protocol,
        "methods": list(map(str, methods)),
        "corrections": list(corrections),
    }
    return Evaluation(results, used | asked | {"seeds": seeds, "random_state": random_state})


def _by_domain(data: Dataset, name: str, kind: Kind | None = None) -> _Domains:
    if not isinstance(data, Dataset):
        raise AfieldError(f"The {name} must be a Dataset. Open a file with afield.read.")
    if data.labels is None:
        raise AfieldError(f"The {name} has no labels. Name their column with --label.")
    inputs = as_inputs(data.inputs, kind)
    domains = [name] * len(inputs) if data.domains is None else data.domains
    rows = rows_of_domains(as_column(domains, len(inputs), "domains"))
    return _Domains(inputs, as_column(data.labels, len(inputs), "labels"), rows)


def _targets(
    protocol: str, training: _Domains, target: Dataset | str | None
) -> tuple[_Domains, list[str]]:
    """The data to test on, and which of its domains."""
    if (protocol == "cross") != isinstance(target, Dataset):
        raise AfieldError("The protocol cross, and no other, takes a data set as its --target.")
    if isinstance(target, Dataset):
        testing = _by_domain(target, "target", training.inputs.kind)
        class_codes(testing.labels, number_values(training.labels)[0])
    else:
        testing = training
    names = testing.scorable()
    if not names:
        raise AfieldError("The target has no labelled input to score.")
    if isinstance(target, Dataset) or target is None:
        return testing, names
    if chosen := [name for name in names if label_key(name) == label_key(target)]:
        return testing, chosen
    raise AfieldError(f"There is no domain {target!r} to test on. Choose from {listing(names)}.")


def _score(model: Classifier, testing: _Domains, name: str) -> Result:
    rows = testing.rows[name]
    local = model.adapt(testing.inputs[rows])
    tally = Tally(model.classes_).add(
        testing.labels[rows], local.predict_proba(testing.inputs[rows])
    )
    summary, adaptation = local.predictor_.summary, local.predictor_.adaptation
    assert adaptation is not None
    return Result(
        method=summary.method,
        correction=model.correction,
        applied=adaptation.correction,
        sources=summary.domains,
        target=name,
        seed=summary.seed,
        macro_f1=tally.macro_f1,
        accuracy=tally.accuracy,
        encoder=model.encoder_,
        readout=model.readout_,
    )
