"""Class-balanced linear discriminant analysis, from sums that one pass over the rows gives."""

from collections.abc import Iterator

import numpy as np

from afield.encoders.readout import Features, Readout, joined
from afield.heads.head import IMPOSSIBLE, Head
from afield.io.classes import Codes

_NUMBERS_AT_ONCE = 2**23


def row_blocks(rows: Codes, width: int) -> Iterator[Codes]:
    """These rows in lots whose features take little memory."""
    step = max(1, _NUMBERS_AT_ONCE // width)
    return (rows[start : start + step] for start in range(0, len(rows), step))


def class_sums(features: np.ndarray, labels: Codes, classes: int) -> np.ndarray:
    """The sum of each class's rows."""
    from scipy.sparse import csr_array

    members = csr_array(
        (np.ones(len(labels)), (labels, np.arange(len(labels)))), (classes, len(labels))
    )
    return np.asarray(members @ features)


def shrink_variances(variances: np.ndarray, rows: int) -> np.ndarray:
    """Pull variances from few rows toward their median: one may be near 0 by chance."""
    trust = rows / (rows + 10)
    typical = np.median(variances[variances > 0]) if (variances > 0).any() else 1.0
    return np.asarray(np.where(variances > 0, variances, typical) ** trust * typical ** (1 - trust))


class Moments:
    """Each fold's class sums and scatter, so that any fold is left out without another pass."""

    def __init__(self, features: Features, readout: Readout, labels: Codes, folds: Codes) -> None:
        sizes = np.bincount(labels)
        self._weights = 1 / sizes  # every class weighs the same
        # Sums of squares about a point near the data keep their precision in float32.
        self._origin = joined(features, readout, slice(None, None, len(labels) // 512 + 1)).mean(0)
        width, count = len(self._origin), int(folds.max()) + 1
        self._counts = np.zeros((count, len(sizes)))
        np.add.at(self._counts, (folds, labels), 1)
        self._sums = np.zeros((count, len(sizes), width))
        self._scatter = np.zeros((count, width, width), dtype=np.float32)
        for fold in range(count):
            for rows in row_blocks(np.flatnonzero(folds == fold), width):
                block = joined(features, readout, rows) - self._origin
                self._sums[fold] += class_sums(block, labels[rows], len(sizes))
                block *= np.sqrt(self._weights, dtype=np.float32)[labels[rows], None]
                self._scatter[fold] += block.T @ block
        self._all_scatter = self._scatter.sum(axis=0)

    def heads(self, shrinkages: tuple[float, ...], without: int | None = None) -> list[Head]:
        """A head for each shrinkage: the share of a feature's variance that is added as noise."""
        from scipy.linalg import cho_factor, cho_solve

        kept = np.arange(len(self._counts)) != without
        counts = self._counts[kept].sum(axis=0)
        means = self._sums[kept].sum(axis=0) / np.maximum(counts, 1)[:, None]
        mass, seen = counts * self._weights, counts > 0
        scatter = self._all_scatter - (0 if without is None else self._scatter[without])
        variance = np.diagonal(scatter) / mass.sum() - (mass @ means / mass.sum()) ** 2
        noise = np.maximum(variance, 1e-4 * np.diagonal(self._all_scatter) / len(mass))
        between = (means * np.sqrt(mass)[:, None]).astype(np.float32)
        scatter -= between.T @ between
        scatter /= mass.sum()
        noise = np.maximum(shrink_variances(noise, int(counts.sum())), np.diagonal(scatter) / 4)
        centre = means[seen].mean(axis=0)
        offsets = np.where(seen[:, None], means - centre, 0)
        heads = []
        for shrinkage in shrinkages:
            covariance = scatter.copy()
            covariance[np.diag_indices(len(noise))] += shrinkage * noise
            factor = cho_factor(covariance.T, overwrite_a=True, check_finite=False)
            weight = cho_solve(factor, offsets.T.astype(np.float32), check_finite=False)
            bias = -(centre + self._origin) @ weight - (offsets * weight.T).sum(axis=1) / 2
            heads.append(Head.of(weight, np.where(seen, bias, 1e12 * IMPOSSIBLE)))
        return heads
