"""A t-SNE map of the sources and the new domain."""

from dataclasses import dataclass

import numpy as np

from afield.encoders.readout import Floats
from afield.io.classes import Codes
from afield.io.inputs import random_subset
from afield.model import Model
from afield.report.answers import Answers
from afield.report.diagnostics import tsne

_SOURCE_ROWS = 400
_NEW_ROWS = 250


@dataclass(frozen=True, eq=False)
class DomainMap:
    """Points from one joint fit. Domains and classes are places in `domains_` and `classes_`."""

    source: Floats
    source_domains: Codes
    source_classes: Codes  # labels, or predictions if the model kept none
    new: Floats
    moved: Floats | None  # other rows, after a correction that moves the features
    predictions: Codes  # of the moved rows, if there are any
    changed: np.ndarray  # whether the correction changed the prediction


def draw_map(predictor: Model, answers: Answers, shift: Floats | None) -> DomainMap:
    """Map a few hundred rows of each side."""
    source, features = predictor.source, answers.features
    known, rows = (
        random_subset(len(source.sample), _SOURCE_ROWS),
        random_subset(len(features), _NEW_ROWS),
    )
    groups = [source.sample[known], features[rows]]
    if shift is not None:  # A row and its own shifted copy would be mapped side by side.
        both = np.random.default_rng(0).permutation(len(features))[: 2 * _NEW_ROWS]
        rows = both[len(both) // 2 :]
        groups[1:] = [features[both[: len(rows)]], features[rows] + shift]
    old, new, *moved = tsne([source.standardised(group) for group in groups])
    classes = source.sample_labels
    if classes is None:
        classes = predictor.stages[-1].head.logits(source.sample).argmax(axis=1)
    return DomainMap(
        source=old,
        source_domains=source.sample_domains[known],
        source_classes=classes[known],
        new=new,
        moved=moved[0] if moved else None,
        predictions=answers.after[rows].argmax(axis=1),
        changed=answers.changed[rows],
    )
