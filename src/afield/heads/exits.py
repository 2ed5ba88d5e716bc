"""Early exits: a shallow head answers for the final one where its top-2 margin is wide enough.

Each shallow head's logits are regressed on the final head's. A row exits if its margin exceeds a
multiple of that regression's error, as the final head is then unlikely to disagree.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from afield.heads.head import IMPOSSIBLE, Logits, Stage, top2_margin
from afield.heads.metrics import macro_f1
from afield.io.classes import Codes

MIN_ALIGNMENT_ROWS = 128  # fewer cannot measure the regression's error
_MARGIN_FACTORS = (1.7, 2.0, 2.5)
_UNADAPTED_FACTOR = 1.5  # margins are this much wider until `adapt` measures them on the domain
_MAX_F1_LOSS = 0.0025


def choose_exits(
    shallow: Sequence[tuple[Stage, Logits]], final: Logits, labels: Codes
) -> list[Stage]:
    """The exits with the narrowest margins that keep the held-out macro-F1; perhaps none.

    Each shallow stage comes with its held-out logits, for the rows of `final`.
    """
    rows = np.flatnonzero(final.min(axis=1) > IMPOSSIBLE)
    if len(rows) < MIN_ALIGNMENT_ROWS:
        return []
    final, labels = final[rows], labels[rows]
    for factor in _MARGIN_FACTORS:
        exits, predicted = [], final.argmax(axis=1)
        for stage, logits in reversed(shallow):  # a row takes the shallowest exit open to it
            stage, aligned = align_exit(replace(stage, margin_factor=factor), logits[rows], final)
            predicted = np.where(should_exit(stage, aligned), aligned.argmax(axis=1), predicted)
            exits.append(replace(stage, margin=stage.margin * _UNADAPTED_FACTOR))
        if macro_f1(labels, final.argmax(axis=1)) - macro_f1(labels, predicted) <= _MAX_F1_LOSS:
            return exits[::-1]
    return []


def align_exit(stage: Stage, shallow: Logits, final: Logits) -> tuple[Stage, Logits]:
    """Scale and shift a stage's logits to fit the final ones by least squares, and set its margin.

    `shallow` and `final` are of the same rows. No label is needed, so a new domain's rows will do.
    Returns the stage and its new logits.
    """
    shallow, final = (logits - logits.mean(axis=1, keepdims=True) for logits in (shallow, final))
    shallow_mean, final_mean = shallow.mean(axis=0), final.mean(axis=0)
    shallow, final = shallow - shallow_mean, final - final_mean
    scale = max(float((shallow * final).sum() / max((shallow * shallow).sum(), 1e-12)), 0.0)
    aligned = scale * shallow + final_mean
    margin = stage.margin_factor * margin_error(aligned, final + final_mean)
    head = stage.head.rescaled(scale, final_mean - scale * shallow_mean)
    return replace(stage, head=head, margin=margin), aligned


def margin_error(shallow: Logits, final: Logits) -> float:
    """The root-mean-square error in the difference between each row's two best classes."""
    top2 = np.argsort(shallow, axis=1)[:, -2:]
    return float(np.sqrt(np.mean(np.diff(np.take_along_axis(final - shallow, top2, axis=1)) ** 2)))


def should_exit(stage: Stage, logits: Logits) -> np.ndarray:
    """Which rows are confident enough to leave at this stage."""
    return np.asarray(top2_margin(logits) > stage.margin)
