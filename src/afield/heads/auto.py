"""The default method: linear discriminant analysis, tuned by leave-one-domain-out validation.

It searches the encoder's depth first, and then the layers to stack and the shrinkage. The held-out
logits then calibrate the head, weigh the n-grams beside it, and choose the early exits.
"""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from afield.encoders.choice import SEARCHED
from afield.encoders.readout import Readout, depth_of, joined
from afield.encoders.threads import one_blas_thread
from afield.errors import AfieldError
from afield.heads.calibration import choose_thresholds
from afield.heads.discriminant import Moments, row_blocks
from afield.heads.exits import choose_exits
from afield.heads.folds import make_folds
from afield.heads.head import Head, sigmoid
from afield.heads.method import Needs, Trained, TrainingData, Validation
from afield.heads.ngrams import NGRAM_LOGITS
from afield.heads.stacking import (
    Candidate,
    HeldOut,
    choose_ngram_weight,
    fit_ngrams,
    platt_scaled,
    with_matrix_scaling,
)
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
# Below either size, held-out scores cannot tell depths apart.
_MIN_ROWS_TO_SEARCH = 400
_MIN_ROWS_A_CLASS_TO_SEARCH = 12


@dataclass(frozen=True)
class Auto:
    """See docs/defaults.md. `shrinkage` fixes what is otherwise searched for."""

    name: ClassVar[str] = "auto"
    needs: ClassVar[Needs] = Needs(SEARCHED, correction="safe", ngrams=True, multilabel=True)

    shrinkage: float | None = None

    def __post_init__(self) -> None:
        if self.shrinkage is not None and not 1e-3 <= self.shrinkage <= 1e3:
            raise AfieldError("The setting shrinkage must be between 0.001 and 1000.")

    def train(self, data: TrainingData, seed: int) -> Trained:
        """Nothing here is random."""
        import scipy.linalg  # noqa: F401 (its BLAS must be loaded to be limited)

        narrow = _width(data, data.default_readout) <= _MAX_SINGLE_THREAD_WIDTH
        with one_blas_thread() if narrow else nullcontext():
            return _Search(data, self.shrinkage).run()


class _Search:
    def __init__(self, data: TrainingData, shrinkage: float | None) -> None:
        self.data, self.fixed_shrinkage = data, shrinkage
        self.folds = make_folds(data.labels, data.domains, data.groups)
        self.held = HeldOut(data, self.folds)

    def run(self) -> Trained:
        data = self.data
        if not len(self.folds.scored):
            return self._unvalidated()
        enough = max(_MIN_ROWS_TO_SEARCH, _MIN_ROWS_A_CLASS_TO_SEARCH * data.classes)
        if len(data.labels) < enough and len(data.readouts) > 1:
            return self._stacked(*self._averaged_over_depths(), shallow=[])
        by_depth: list[Candidate] = []
        with progress_bar("Choosing the head", len(data.readouts) + 1, "step") as bar:
            for readout in data.readouts if len(data.readouts) > 1 else ():
                (candidate,) = self._cross_validate(_stacks(data, readout)[0])
                by_depth.append(self.held.calibrated(candidate))
                bar.update()
            chosen = by_depth.index(max(by_depth, key=self._penalised_score)) if by_depth else 0
            return self._stacked(*self._best_at(data.readouts[chosen]), shallow=by_depth[:chosen])

    def _unvalidated(self) -> Trained:
        """With nothing to hold out, as with one row a class, the top layer is the most general."""
        data = self.data
        readout = _stacks(data, data.readouts[-1])[-1]
        # Claim little: raw logits grow with the features' width.
        candidate = self._cross_validate(readout)[0].rescaled(_width(data, readout) ** -0.5)
        thresholds = np.full(data.classes, 0.5) if data.multilabel else None
        return Trained((candidate.stage,), None, self._shrinkage(readout), thresholds=thresholds)

    def _averaged_over_depths(self) -> tuple[Candidate, float]:
        """The mean of a head on each layer from the default depth up."""
        data = self.data
        deeper = data.readouts[data.readouts.index(data.default_readout) :]
        layers = [_stacks(data, readout)[-1 if len(deeper) > 1 else 0] for readout in deeper]
        parts = [self._cross_validate(layer)[0].rescaled(1 / len(layers)) for layer in layers]
        weight = np.vstack([part.head.weight for part in parts])
        head = Head.of(weight, np.sum([part.head.bias for part in parts], axis=0))
        held_out = np.sum([part.held_out for part in parts], axis=0)
        averaged = Candidate(sum(layers, ()), head, held_out)
        return self.held.calibrated(averaged), self._shrinkage(layers[-1])

    def _best_at(self, readout: Readout) -> tuple[Candidate, float]:
        """The best stack of layers at one depth, with or without titles, and its shrinkage."""
        factors = (1.0,) if self.fixed_shrinkage else _SHRINKAGE_FACTORS
        untitled = tuple(tap for tap in readout if tap.pooling != "title")
        variants = dict.fromkeys([readout, untitled] if len(self.data.readouts) > 1 else [readout])
        finalists = []
        stacks = (pair for each in variants for pair in enumerate(_stacks(self.data, each)))
        for dropped, stack in stacks:
            candidates = map(self.held.calibrated, self._cross_validate(stack, factors))
            for factor, candidate in zip(factors, candidates, strict=True):
                score = self._penalised_score(candidate, factor) - dropped * _DROPPED_LAYER_PENALTY
                finalists.append((score, candidate, factor * self._shrinkage(stack)))
        return max(finalists, key=lambda finalist: finalist[0])[1:]

    def _stacked(self, final: Candidate, shrinkage: float, shallow: list[Candidate]) -> Trained:
        """Add the n-grams to the chosen head, and the shallower heads as its exits."""
        data, held, rows = self.data, self.held, self.folds.scored
        ngrams, ngram_logits = fit_ngrams(data, self.folds) or (None, None)
        scored = None if ngram_logits is None else ngram_logits[rows]
        exits, thresholds = [], None
        if data.multilabel:
            final = platt_scaled(final, scored, held)
            thresholds = choose_thresholds(held.labels, sigmoid(final.held_out))
        else:
            final = with_matrix_scaling(final, held)
            if scored is not None and (weight := choose_ngram_weight(final, scored, held)):
                final = held.calibrated(final.with_ngrams(weight, scored))
                shallow = [each.with_ngrams(weight, scored) for each in shallow]
            stages = [(each.stage, each.held_out) for each in shallow]
            exits = [] if data.exact else choose_exits(stages, final.held_out, held.labels)
        validation = Validation(
            final.held_out, held.labels, held.folds, held.by_domain, rows, thresholds
        )
        trained = Trained(
            (*exits, final.stage), validation, shrinkage, held.score(final), thresholds=thresholds
        )
        if ngram_logits is None or not final.ngram_columns:
            return trained if data.exact else replace(trained, ngrams=ngrams)  # for the first exit
        # Held-out logits stand for the source's: on its own rows, the n-gram head is overconfident.
        features = final.stage.join(data.features | {NGRAM_LOGITS: ngram_logits})
        return replace(trained, ngrams=ngrams, features=features)

    def _penalised_score(self, candidate: Candidate, shrinkage_factor: float = 1.0) -> float:
        depth = depth_of(candidate.readout)
        deviation = (10 * (depth / depth_of(self.data.default_readout) - 1)) ** 2
        deviation += math.log(shrinkage_factor) ** 2 / 2
        prior = _PRIOR_STRENGTH * (1 + _PRIOR_ROWS / len(self.folds.scored)) * deviation
        return self.held.score(candidate) - _DEPTH_PENALTY * math.log(depth) - prior

    def _shrinkage(self, readout: Readout) -> float:
        """The default, which grows as features outnumber rows."""
        data = self.data
        targets = len(data.labels) * (2 if data.multilabel else data.classes)
        return self.fixed_shrinkage or 0.2 + 3 * _width(data, readout) / targets

    def _cross_validate(
        self, readout: Readout, factors: tuple[float, ...] = (1.0,)
    ) -> list[Candidate]:
        """An uncalibrated discriminant on this readout for each factor on the default shrinkage."""
        data, folds = self.data, self.folds
        if (width := _width(data, readout)) > MAX_FEATURES:
            raise AfieldError(
                f"A row has {width:,} features, and the limit is {MAX_FEATURES:,}. Read fewer "
                "layers with `readout=`, or reduce precomputed features."
            )
        shrinkages = tuple(self._shrinkage(readout) * factor for factor in factors)
        moments = Moments(data.features, readout, data.labels, folds.of_row)
        held_out = np.zeros((len(shrinkages), len(folds.scored), data.classes))
        for fold, rows in self.held.members.items():
            heads = moments.heads(shrinkages, without=fold)
            for block in row_blocks(rows, width):
                features = joined(data.features, readout, folds.scored[block])
                held_out[:, block] = [features @ head.weight + head.bias for head in heads]
        heads = moments.heads(shrinkages)
        return [Candidate(readout, *each) for each in zip(heads, held_out, strict=True)]


def _stacks(data: TrainingData, readout: Readout) -> list[Readout]:
    """A readout, then the same without its lowest layers; none so wide that it is slow to fit."""
    if len(data.readouts) == 1:  # the user's own
        return [readout]
    layers = sorted({tap.layer for tap in readout})
    *wider, top = (tuple(tap for tap in readout if tap.layer >= layer) for layer in layers)
    return [*(stack for stack in wider if _width(data, stack) <= _MAX_STACK_WIDTH), top]


def _width(data: TrainingData, readout: Readout) -> int:
    return sum(data.features[tap].shape[1] for tap in readout)
