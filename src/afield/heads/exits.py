"""Early exits: shallow heads that answer for the final one where they can foresee its answer."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from afield.heads.head import IMPOSSIBLE, Logits, Stage, top2_margin
from afield.heads.metrics import macro_f1
from afield.io.classes import Codes

MIN_ALIGNMENT_ROWS = 128  # fewer cannot tell how far a shallow head is to be trusted
_CAUTIONS = (1.7, 2.0, 2.5)
_UNSEEN = 1.5  # margins are this much wider until `adapt` has aligned them on the new domain
_MOST_COST = 0.0025  # in macro-F1


def choose_exits(
    shallow: Sequence[tuple[Stage, Logits]], final: Logits, labels: Codes
) -> list[Stage]:
    """The boldest exits that cost next to nothing on held-out rows; perhaps none."""
    rows = np.flatnonzero(final.min(axis=1) > IMPOSSIBLE)
    if len(rows) < MIN_ALIGNMENT_ROWS:
        return []
    final, labels = final[rows], labels[rows]
    for caution in _CAUTIONS:
        exits, answers = [], final.argmax(axis=1)
        for stage, own in reversed(shallow):  # so that the shallowest has the last word
            stage, foreseen = align_exit(replace(stage, margin_factor=caution), own[rows], final)
            answers = np.where(should_exit(stage, foreseen), foreseen.argmax(axis=1), answers)
            exits.append(stage)
        if macro_f1(labels, final.argmax(axis=1)) - macro_f1(labels, answers) <= _MOST_COST:
            return [replace(stage, margin=stage.margin * _UNSEEN) for stage in reversed(exits)]
    return []


def align_exit(stage: Stage, own: Logits, final: Logits) -> tuple[Stage, Logits]:
    """Scale and shift a shallow stage to foresee the final scores, and set its margin.

    `own` and `final` score the same rows. No label is needed, so a new domain's rows will do.
    Returns the stage and its scores.
    """
    own, final = (scores - scores.mean(axis=1, keepdims=True) for scores in (own, final))
    own_mean, final_mean = own.mean(axis=0), final.mean(axis=0)
    own, final = own - own_mean, final - final_mean
    scale = max(float((own * final).sum() / max((own * own).sum(), 1e-12)), 0.0)
    # The error that matters is that of the difference between a row's two best classes.
    best = np.argsort(scale * own + final_mean, axis=1)[:, -2:]
    errors = np.diff(np.take_along_axis(final - scale * own, best, axis=1))
    deviation = float(np.sqrt(np.mean(errors**2)))
    head = stage.head.rescaled(scale, final_mean - scale * own_mean)
    return replace(
        stage, head=head, margin=stage.margin_factor * deviation
    ), scale * own + final_mean


def should_exit(stage: Stage, scores: Logits) -> np.ndarray:
    """Which rows are sure enough to leave at this stage."""
    return np.asarray(top2_margin(scores) > stage.margin)
