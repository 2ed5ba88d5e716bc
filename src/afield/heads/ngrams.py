"""A sparse linear head on TF-IDF of hashed token unigrams and bigrams.

It sees the whole of a long text, and rare words that an encoder blurs. The tokens are the
encoder's own, so an exported graph needs no second input.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from afield.encoders.encoder import Encoder
from afield.encoders.readout import Floats, Tap
from afield.io.inputs import Inputs

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Ngrams = NDArray[np.object_]
"""For each row, the sorted hashes of its n-grams; None where it has no input."""

NGRAM_LOGITS = Tap(0, "ngrams")
"""The key under which a head's logits stand among the encoder's features."""
MAX_TOKENS = 4096  # of a text
MULTIPLIER = 1_000_003
BUCKETS = 1_048_573
_CG_STEPS = 8  # stopping early regularises too
_BATCH_ROWS = 1024


def hash_ngrams(encoder: Encoder, inputs: Inputs) -> Ngrams:
    """The n-grams of texts, or of pairs of texts."""
    ngrams, rows = np.full(len(inputs), None), np.flatnonzero(inputs.present)
    for start in range(0, len(rows), _BATCH_ROWS):
        batch = rows[start : start + _BATCH_ROWS]
        tokenized = encoder.tokenize.token_ids(list(inputs.items[batch]), MAX_TOKENS)
        for row, texts in zip(batch, tokenized, strict=True):
            ids = [np.array(text, np.int64) for text in texts]
            tokens = ids[0] if len(ids) == 1 else _pair_tokens(*ids)
            bigrams = (tokens[:-1] + 1) * MULTIPLIER + tokens[1:]
            ngrams[row] = np.unique(np.concatenate([tokens, bigrams]) % BUCKETS).astype(np.int32)
    return ngrams


def _pair_tokens(first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each side's own tokens. Shared ones become a placeholder: a pair's class is what differs."""
    shared = first[:, None] == second
    own_first = np.where(shared.any(axis=1), 0, 2 * first + 2)
    return np.concatenate([own_first, np.where(shared.any(axis=0), 1, 2 * second + 3)])


@dataclass(frozen=True, eq=False)
class NgramHead:
    """A row of weights for each known hash, with its IDF multiplied in."""

    buckets: NDArray[np.int32]  # sorted
    idf: Floats
    weight: Floats  # buckets x classes

    def logits(self, ngrams: Ngrams) -> Floats:
        """Row by row, so that none depends on its batch; NaN where there is no input."""
        logits = np.full((len(ngrams), self.weight.shape[1]), np.nan, np.float32)
        for row, hashes in enumerate(ngrams):
            if hashes is not None:
                places = self.buckets[:-1].searchsorted(hashes)
                known = places[self.buckets[places] == hashes]
                norm = np.sqrt(np.square(self.idf[known], dtype=np.float64).sum() + 1)
                logits[row] = self.weight[known].sum(axis=0, dtype=np.float64) / norm
        return logits


class TfIdf:
    """Rows as unit TF-IDF vectors, over the n-grams that two or more distinct rows have.

    What only one row has would teach little, and would let the weights give that row away.
    """

    def __init__(self, distinct: Ngrams, limit: int) -> None:
        hashes, counts = np.unique(np.concatenate(list(distinct)), return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[: min(limit, (counts > 1).sum())]
        kept = np.sort(commonest)
        self.buckets = hashes[kept]
        self.idf = (1 + np.log(len(distinct) / counts[kept])).astype(np.float32)

    def entries(self, ngrams: Ngrams) -> tuple[Floats, tuple[NDArray[np.int32], ...]]:
        """The vectors' non-zero values, with their rows and columns."""
        column_of = np.full(BUCKETS, -1, np.int32)
        column_of[self.buckets] = np.arange(len(self.buckets))
        columns = column_of[np.concatenate(list(ngrams))]
        rows = np.repeat(np.arange(len(ngrams), dtype=np.int32), list(map(len, ngrams)))
        rows, columns = rows[columns >= 0], columns[columns >= 0]
        norms = np.sqrt(np.bincount(rows, self.idf[columns] ** 2, len(ngrams)) + 1)
        return self.idf[columns] / norms.astype(np.float32)[rows], (rows, columns)

    def head(self, weight: Floats) -> NgramHead:
        """The head with these weights on the TF-IDF vectors."""
        return NgramHead(self.buckets, self.idf, weight * self.idf[:, None])


def sparse_ridge(matrix: "csr_array", targets: Any, row_weights: Any, penalty: float) -> Floats:
    """Weighted ridge regression by conjugate gradients. SciPy's solvers take one target a call."""
    row_weights = np.asarray(row_weights, np.float32)[:, None]
    residual = matrix.T @ (row_weights * np.asarray(targets, np.float32))
    weight, direction = np.zeros_like(residual), residual.copy()
    error = np.einsum("ij,ij->j", residual, residual)
    for _ in range(_CG_STEPS):
        product = matrix.T @ (row_weights * (matrix @ direction)) + penalty * direction
        step = error / (np.einsum("ij,ij->j", direction, product) + 1e-20)
        weight += step * direction
        residual -= step * product
        error, previous = np.einsum("ij,ij->j", residual, residual), error
        direction = residual + error / (previous + 1e-20) * direction
    return np.asarray(weight)
