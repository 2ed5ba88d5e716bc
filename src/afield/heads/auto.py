"""The default method: linear discriminant analysis, tuned by leave-one-domain-out validation.

It searches the encoder's depth first, and then the layers to stack and the shrinkage. The held-out
logits also calibrate the head, and choose which shallower heads become early exits.
"""

import math
from contextlib import nullcontext
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from afield.encoders.choice import SEARCHED
from afield.encoders.readout import Readout, depth_of, joined
from afield.encoders.threads import one_blas_thread
from afield.errors import AfieldError
from afield.heads.calibration import fit_inverse_temperature
from afield.heads.discriminant import Moments, row_blocks
from afield.heads.exits import choose_exits
from afield.heads.folds import Folds, make_folds
from afield.heads.head import Head, Logits, Stage
from afield.heads.method import Needs, Trained, TrainingData, Validation
from afield.heads.metrics import soft_f1
from afield.io.limits import MAX_FEATURES
from afield.progress import progress_bar

_SHRINKAGE_FACTORS = (1 / 27, 1 / 9, 1 / 3, 1.0, 3.0, 9.0)  # times the default shrinkage
_MAX_STACK_WIDTH = 1600
_MAX_SINGLE_THREAD_WIDTH = 2048
# Penalties, in macro-F1. A point is worth 30% more time, and time grows as depth ** 0.7.
_DEPTH_PENALTY = 0.01 * 0.7 / math.log(1.3)
_DROPPED_LAYER_PENALTY = 0.004
# Held-out scores are noisy, the more so on few rows, so a prior favours the default settings.
_PRIOR_STRENGTH = 0.0006
_PRIOR_ROWS = 300  # on so many held-out rows, the prior is twice as strong


@dataclass(frozen=True, eq=False)
class _Candidate:
    readout: Readout
    shrinkage: float
    shrinkage_factor: float
    head: Head  # trained on every row, and calibrated
    held_out: Logits  # of the folds' scored rows
    score: float  # their soft macro-F1


@dataclass(frozen=True)
class Auto:
    """See docs/defaults.md. `shrinkage` fixes what is otherwise searched for."""

    name: ClassVar[str] = "auto"
    needs: ClassVar[Needs] = Needs(SEARCHED, correction="safe")

    shrinkage: float | None = None

    def __post_init__(self) -> None:
        if self.shrinkage is not None and not 1e-3 <= self.shrinkage <= 1e3:
            raise AfieldError("The setting shrinkage must be between 0.001 and 1000.")

    def train(self, data: TrainingData, seed: int) -> Trained:
        """Choose the depth, then the stack and the shrinkage. Nothing here is random."""
        import scipy.linalg  # noqa: F401 (its BLAS must be loaded to be limited)

        narrow = _width(data, data.default_readout) <= _MAX_SINGLE_THREAD_WIDTH
        with one_blas_thread() if narrow else nullcontext():
            return self._search(data)

    def _search(self, data: TrainingData) -> Trained:
        folds = make_folds(data.labels, data.domains, data.groups)
        prior_strength = _PRIOR_STRENGTH * (1 + _PRIOR_ROWS / (len(folds.scored) + 1))

        def penalised_score(candidate: _Candidate) -> float:
            depth = depth_of(candidate.readout)
            deviation = (10 * (depth / depth_of(data.default_readout) - 1)) ** 2
            deviation += math.log(candidate.shrinkage_factor) ** 2 / 2
            return candidate.score - _DEPTH_PENALTY * math.log(depth) - prior_strength * deviation

        by_depth: list[_Candidate] = []
        with progress_bar("Choosing the head", len(data.readouts) + 1, "step") as bar:
            for readout in data.readouts if len(data.readouts) > 1 else ():
                by_depth += self._cross_validate(data, folds, _stacks(data, readout)[0], (1.0,))
                bar.update()
            chosen = by_depth.index(max(by_depth, key=penalised_score)) if by_depth else 0
            factors = (1.0,) if self.shrinkage else _SHRINKAGE_FACTORS
            finalists = [
                (penalised_score(candidate) - dropped * _DROPPED_LAYER_PENALTY, candidate)
                for dropped, stack in enumerate(_stacks(data, data.readouts[chosen]))
                for candidate in self._cross_validate(data, folds, stack, factors)
            ]
        _, best = max(finalists, key=lambda finalist: finalist[0])
        final, rows = Stage(best.readout, best.head), folds.scored
        if not len(rows):
            return Trained((final,), None, best.shrinkage)
        labels = data.labels[rows]
        shallow = [(Stage(each.readout, each.head), each.held_out) for each in by_depth[:chosen]]
        exits = [] if data.exact else choose_exits(shallow, best.held_out, labels)
        validation = Validation(best.held_out, labels, folds.of_row[rows], folds.by_domain, rows)
        return Trained((*exits, final), validation, best.shrinkage, best.score)

    def _cross_validate(
        self, data: TrainingData, folds: Folds, readout: Readout, factors: tuple[float, ...]
    ) -> list[_Candidate]:
        """A calibrated head on this readout for each factor on the default shrinkage."""
        if (width := _width(data, readout)) > MAX_FEATURES:
            raise AfieldError(
                f"A row has {width:,} features, and the limit is {MAX_FEATURES:,}. Read fewer "
                "layers with `readout=`, or reduce precomputed features."
            )
        default = self.shrinkage or 0.2 + 3 * width / (len(data.labels) * data.classes)
        shrinkages = tuple(default * factor for factor in factors)
        moments = Moments(data.features, readout, data.labels, folds.of_row)
        labels, scored_folds = data.labels[folds.scored], folds.of_row[folds.scored]
        members = {fold: np.flatnonzero(scored_folds == fold) for fold in np.unique(scored_folds)}
        held_out = np.zeros((len(shrinkages), len(labels), data.classes))
        for fold, rows in members.items():
            fold_heads = moments.heads(shrinkages, without=int(fold))
            for block in row_blocks(rows, width):
                features = joined(data.features, readout, folds.scored[block])
                held_out[:, block] = [features @ head.weight + head.bias for head in fold_heads]
        candidates = []
        for factor, head, logits in zip(factors, moments.heads(shrinkages), held_out, strict=True):
            # With nothing to hold out, claim little: raw logits grow with the features' width.
            scale = fit_inverse_temperature(logits, labels) if members else 1 / width**0.5
            logits = logits * scale
            scores = [soft_f1(labels[rows], logits[rows]) for rows in members.values()]
            score = float(np.mean(scores or 0.0))
            candidates.append(
                _Candidate(readout, default * factor, factor, head.rescaled(scale), logits, score)
            )
        return candidates


def _stacks(data: TrainingData, readout: Readout) -> list[Readout]:
    """A readout, then the same without its lowest layers; none so wide that it is slow to fit."""
    if len(data.readouts) == 1:  # the user's own
        return [readout]
    layers = sorted({tap.layer for tap in readout})
    *wider, top = (tuple(tap for tap in readout if tap.layer >= layer) for layer in layers)
    return [*(stack for stack in wider if _width(data, stack) <= _MAX_STACK_WIDTH), top]


def _width(data: TrainingData, readout: Readout) -> int:
    return sum(data.features[tap].shape[1] for tap in readout)
