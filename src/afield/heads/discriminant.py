"""Class-balanced linear discriminant analysis, from sums that one pass over the rows gives."""

from collections.abc import Iterator

import numpy as np

from afield.encoders.readout import Features, Readout, joined
from afield.heads.head import IMPOSSIBLE, Head
from afield.io.classes import Codes

_BLOCK_VALUES = 2**23


def row_blocks(rows: Codes, width: int) -> Iterator[Codes]:
    """These rows in blocks whose features take little memory."""
    step = max(1, _BLOCK_VALUES // width)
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
    reliability = rows / (rows + 10)
    median = np.median(variances[variances > 0]) if (variances > 0).any() else 1.0
    variances = np.where(variances > 0, variances, median)
    return np.asarray(variances**reliability * median ** (1 - reliability))


class Moments:
    """Each fold's class sums and scatter, so that any fold is left out without another pass.

    With several labels a row, each label is set against all rows, under their one covariance.
    """

    def __init__(
        self, features: Features, readout: Readout, labels: np.ndarray, folds: Codes
    ) -> None:
        tags = labels if labels.ndim == 2 else np.zeros((len(labels), 0), bool)
        labels = labels if labels.ndim == 1 else np.zeros(len(labels), np.intp)
        sizes = np.bincount(labels)
        self._weights = 1 / sizes  # every class weighs the same
        # Sums of squares about a point near the data keep their precision in float32.
        self._origin = joined(features, readout, slice(None, None, len(labels) // 512 + 1)).mean(0)
        width, count = len(self._origin), int(folds.max()) + 1
        self._counts = np.zeros((count, len(sizes)))
        np.add.at(self._counts, (folds, labels), 1)
        self._sums = np.zeros((count, len(sizes), width))
        self._scatter = np.zeros((count, width, width), dtype=np.float32)
        self._tag_counts = class_sums(tags, folds, count)
        self._tag_sums = np.zeros((count, tags.shape[1], width))
        for fold in range(count):
            for rows in row_blocks(np.flatnonzero(folds == fold), width):
                block = joined(features, readout, rows) - self._origin
                self._sums[fold] += class_sums(block, labels[rows], len(sizes))
                self._tag_sums[fold] += tags[rows].T @ block
                block *= np.sqrt(self._weights, dtype=np.float32)[labels[rows], None]
                self._scatter[fold] += block.T @ block
        self._all_scatter = self._scatter.sum(axis=0)

    def heads(self, shrinkages: tuple[float, ...], without: int | None = None) -> list[Head]:
        """A head for each shrinkage: the share of its variance that is added to each feature.

        The weights are inverse(covariance) @ class means, with a uniform class prior.
        """
        from scipy.linalg import cho_factor, cho_solve

        kept = np.arange(len(self._counts)) != without
        counts = self._counts[kept].sum(axis=0)
        means = self._sums[kept].sum(axis=0) / np.maximum(counts, 1)[:, None]
        class_mass, seen = counts * self._weights, counts > 0
        scatter = self._all_scatter - (0 if without is None else self._scatter[without])
        total = class_mass.sum()
        variance = np.diagonal(scatter) / total - (class_mass @ means / total) ** 2
        ridge = np.maximum(variance, 1e-4 * np.diagonal(self._all_scatter) / len(class_mass))
        between = (means * np.sqrt(class_mass)[:, None]).astype(np.float32)
        scatter -= between.T @ between
        scatter /= total  # now the pooled within-class covariance
        ridge = np.maximum(shrink_variances(ridge, int(counts.sum())), np.diagonal(scatter) / 4)
        centre = means[seen].mean(axis=0)
        if self._tag_counts.size:
            counts = self._tag_counts[kept].sum(axis=0)[:, None]
            tag_means = self._tag_sums[kept].sum(axis=0) / np.maximum(counts, 1)
            means, seen = np.where(counts > 0, tag_means, centre), np.ones(len(counts), bool)
        offsets = np.where(seen[:, None], means - centre, 0)
        heads = []
        for shrinkage in shrinkages:
            covariance = scatter.copy()
            covariance[np.diag_indices(len(ridge))] += shrinkage * ridge
            factor = cho_factor(covariance.T, overwrite_a=True, check_finite=False)
            weight = cho_solve(factor, offsets.T.astype(np.float32), check_finite=False)
            bias = -(centre + self._origin) @ weight - (offsets * weight.T).sum(axis=1) / 2
            heads.append(Head.of(weight, np.where(seen, bias, 1e12 * IMPOSSIBLE)))
        return heads
