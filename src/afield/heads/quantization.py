"""What an approximate encoder costs a head."""

import numpy as np

from afield.heads.head import Logits
from afield.heads.method import Validation
from afield.heads.metrics import soft_f1

_DRAWS = 4


def cost_of_error(validation: Validation, errors: Logits) -> float:
    """The macro-F1 that is lost to such errors in the scores.

    A few rows show how large the errors are; every held-out row then shows how much that matters.
    The held-out scores already hold one such error, and a second costs about as much as the first.
    """
    labels, scores = validation.labels, validation.scores
    errors = errors - errors.mean(axis=0)  # a constant error is learnt with the bias
    draws = np.random.default_rng(0).choice(errors, (_DRAWS, len(labels)))
    noisy = [soft_f1(labels, scores + sign * draw) for draw in draws for sign in (1, -1)]
    return soft_f1(labels, scores) - float(np.mean(noisy))
