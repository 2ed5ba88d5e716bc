"""The default method: a linear discriminant, whose depth and shrinkage held-out domains choose."""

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

_SHRINKAGES = (1 / 27, 1 / 9, 1 / 3, 1.0, 3.0, 9.0)  # times the usual one
_WIDEST_STACK = 1600
_WORTH_THREADS = 2048  # features
# A point of F1 is worth 30% more time, and with early exits time grows as depth ** 0.7.
_PRICE_OF_DEPTH = 0.01 * 0.7 / math.log(1.3)
# Held-out scores are noisy, the more so on few rows, so an odd choice must win by more.
_PRICE_OF_ODDNESS = 0.0006
_FEW_ROWS = 300
_PRICE_OF_DROPPING = 0.004  # a layer from a stack


@dataclass(frozen=True, eq=False)
class _Trial:
    readout: Readout
    shrinkage: float
    factor: float  # the shrinkage over the usual one
    head: Head  # trained on every row, and calibrated
    held_out: Logits
    score: float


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

        with (
            one_blas_thread()
            if _width(data, data.default_readout) <= _WORTH_THREADS
            else nullcontext()
        ):
            return self._search(data)

    def _search(self, data: TrainingData) -> Trained:
        folds = make_folds(data.features[data.default_readout[-1]], data.labels, data.domains)
        caution = _PRICE_OF_ODDNESS * (1 + _FEW_ROWS / (len(folds.scored) + 1))
        usual_depth = depth_of(data.default_readout)

        def merit(trial: _Trial) -> float:
            depth = depth_of(trial.readout)
            oddness = (10 * (depth / usual_depth - 1)) ** 2
            oddness += math.log(trial.factor) ** 2 / 2
            return trial.score - _PRICE_OF_DEPTH * math.log(depth) - caution * oddness

        by_depth: list[_Trial] = []
        with progress_bar("Choosing the head", len(data.readouts) + 1, "step") as bar:
            for readout in data.readouts if len(data.readouts) > 1 else ():
                by_depth += self._try(data, folds, _stacks(data, readout)[0], (1.0,))
                bar.update()
            chosen = by_depth.index(max(by_depth, key=merit)) if by_depth else 0
            factors = (1.0,) if self.shrinkage else _SHRINKAGES
            finalists = [
                (merit(trial) - dropped * _PRICE_OF_DROPPING, trial)
                for dropped, stack in enumerate(_stacks(data, data.readouts[chosen]))
                for trial in self._try(data, folds, stack, factors)
            ]
        _, best = max(finalists, key=lambda finalist: finalist[0])
        rows = folds.scored
        shallow = [(Stage(t.readout, t.head), t.held_out) for t in by_depth[:chosen]]
        exits = [] if data.exact else choose_exits(shallow, best.held_out, data.labels[rows])
        validation = Validation(
            best.held_out, data.labels[rows], folds.of_row[rows], folds.by_domain
        )
        stages = (*exits, Stage(best.readout, best.head))
        if not len(rows):
            return Trained(stages, None, best.shrinkage)
        return Trained(stages, validation, best.shrinkage, best.score)

    def _try(
        self, data: TrainingData, folds: Folds, readout: Readout, factors: tuple[float, ...]
    ) -> list[_Trial]:
        if (width := _width(data, readout)) > MAX_FEATURES:
            raise AfieldError(
                f"A row has {width:,} features, and the limit is {MAX_FEATURES:,}. Read fewer "
                "layers with --readout, or reduce precomputed features."
            )
        usual = self.shrinkage or 0.2 + 3 * width / (len(data.labels) * data.classes)
        shrinkages = tuple(usual * factor for factor in factors)
        moments = Moments(data.features, readout, data.labels, folds.of_row)
        heads = moments.heads(shrinkages)
        labels, scored_folds = data.labels[folds.scored], folds.of_row[folds.scored]
        held_out = np.zeros((len(shrinkages), len(labels), data.classes))
        groups = {
            int(fold): np.flatnonzero(scored_folds == fold) for fold in np.unique(scored_folds)
        }
        for fold, group in groups.items():
            fold_heads = moments.heads(shrinkages, without=fold)
            for places in row_blocks(group, width):
                features = joined(data.features, readout, folds.scored[places])
                held_out[:, places] = [features @ head.weight + head.bias for head in fold_heads]
        trials = []
        for factor, head, scores in zip(factors, heads, held_out, strict=True):
            # With nothing to hold out, claim little: raw scores grow with the features' width.
            scale = fit_inverse_temperature(scores, labels) if groups else 1 / width**0.5
            scores = scores * scale
            score = sum(
                soft_f1(labels[group], scores[group]) / len(groups) for group in groups.values()
            )
            trials.append(
                _Trial(readout, usual * factor, factor, head.rescaled(scale), scores, score)
            )
        return trials


def _stacks(data: TrainingData, readout: Readout) -> list[Readout]:
    """A readout, then the same without its lowest layers; none so wide that it is slow to fit."""
    if len(data.readouts) == 1:  # the user's own
        return [readout]
    layers = sorted({tap.layer for tap in readout})
    *wider, top = (tuple(tap for tap in readout if tap.layer >= layer) for layer in layers)
    return [*(stack for stack in wider if _width(data, stack) <= _WIDEST_STACK), top]


def _width(data: TrainingData, readout: Readout) -> int:
    return sum(data.features[tap].shape[1] for tap in readout)
