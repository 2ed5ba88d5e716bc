"""How far a domain, and each of its rows, is from the sources, and a t-SNE map of them."""

from dataclasses import dataclass

import numpy as np

from afield.encoders.readout import Floats
from afield.io.classes import Codes
from afield.io.inputs import random_subset
from afield.model import Model
from afield.predictions import Predictions
from afield.report.diagnostics import bandwidth, mmd, squared_distances, tsne
from afield.report.sample import Answers

ROWS_COMPARED = 600
_MOST_SOURCES = 40
_NEIGHBOURS = 5
_SOURCE_ROWS, _NEW_ROWS = 400, 250  # on the map
_PROBABILITY_BANDWIDTH = 1.0  # probabilities have a scale of their own


@dataclass(frozen=True)
class Distance:
    """The MMD to one source domain: 0 for the same data, and about 1 for nothing in common."""

    features: float
    features_after: float | None  # None unless the correction moves the features
    answers: float  # between the class probabilities
    answers_after: float


def source_distances(model: Model, rows: Answers, shift: Floats | None) -> dict[str, Distance]:
    """To each source domain, nearest first."""
    source, features = model.source, rows.features[:ROWS_COMPARED]
    known, answers = source.standardised(source.sample), _source_predictions(model).probabilities
    # Any new classes come last, and the source has none of them.
    before, after = (
        either.probabilities[:ROWS_COMPARED, : answers.shape[1]]
        for either in (rows.before, rows.after)
    )
    width, found = bandwidth([known]), {}
    points = source.standardised(features)
    moved = None if shift is None else source.standardised(features + shift)
    # A source with a few sampled rows says little, and there can be hundreds of such.
    for domain in np.argsort(-np.bincount(source.sample_domains), kind="stable")[:_MOST_SOURCES]:
        if (own := source.sample_domains == domain).any():
            found[model.summary.domains[domain]] = Distance(
                mmd(known[own], points, width, unbiased=True),
                None if moved is None else mmd(known[own], moved, width, unbiased=True),
                mmd(answers[own], before, _PROBABILITY_BANDWIDTH, unbiased=True),
                mmd(answers[own], after, _PROBABILITY_BANDWIDTH, unbiased=True),
            )
    return dict(sorted(found.items(), key=lambda item: item[1].features))


def _source_predictions(model: Model) -> Predictions:
    model = model.unadapted
    return Predictions.from_logits(model.label_space, model.final.head.logits(model.source.sample))


def between_sources(model: Model) -> float | None:
    """The mean MMD from a source domain to the next; None if there is only one."""
    source = model.source
    known = source.standardised(source.sample)
    groups = [known[source.sample_domains == name] for name in np.unique(source.sample_domains)]
    if len(groups) < 2:
        return None
    width = bandwidth([known])
    pairs = zip(groups, [*groups[1:], groups[0]], strict=True)
    return float(np.mean([mmd(one, other, width, unbiased=True) for one, other in pairs]))


def knn_distance(model: Model, features: Floats) -> Floats:
    """Each row's distance to its nearest source rows, over a typical source row's."""
    source = model.source
    known = source.standardised(source.sample)
    own = np.sort(squared_distances(known, known))[:, 1 : _NEIGHBOURS + 1].mean(axis=1)
    new = np.sort(squared_distances(source.standardised(features), known))[:, :_NEIGHBOURS]
    # Where most source rows are copies, a class's variance is the only scale left.
    typical = max(float(np.median(own)), 0.01 * known.shape[1])
    return np.asarray(np.sqrt(new.mean(axis=1) / typical))


@dataclass(frozen=True, eq=False)
class DomainMap:
    """Points from one joint fit. Domains and classes are places in `domains_` and `classes_`."""

    source: Floats
    source_domains: Codes
    source_classes: Codes  # labels, or predictions if it kept none or a row has several
    new: Floats
    moved: Floats | None  # other rows, after a correction that moves the features
    predictions: Codes  # of the moved rows, if there are any
    changed: np.ndarray  # whether the correction changed the prediction


def draw_map(model: Model, answers: Answers, shift: Floats | None) -> DomainMap:
    """Map a few hundred rows of each side."""
    source, features = model.source, answers.features
    known = random_subset(len(source.sample), _SOURCE_ROWS)
    rows = random_subset(len(features), _NEW_ROWS)
    groups = [source.sample[known], features[rows]]
    if shift is not None:  # A row and its own shifted copy would be mapped side by side.
        both = np.random.default_rng(0).permutation(len(features))[: 2 * _NEW_ROWS]
        rows = both[len(both) // 2 :]
        groups[1:] = [features[both[: len(rows)]], features[rows] + shift]
    old, new, *moved = tsne([source.standardised(group) for group in groups])
    classes = source.sample_labels
    if classes is None or model.label_space.multi_label:
        classes = _source_predictions(model).codes
    return DomainMap(
        source=old,
        source_domains=source.sample_domains[known],
        source_classes=classes[known],
        new=new,
        moved=moved[0] if moved else None,
        predictions=answers.after.codes[rows],
        changed=answers.changed[rows],
    )
