"""Groups of duplicate and near-duplicate inputs, which no train/validation split may separate.

Locality-sensitive hashing sorts the rows several times so that near duplicates are adjacent. Only
adjacent rows are compared, which keeps the time near-linear.
"""

import re
import zlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from afield.encoders.readout import Floats
from afield.encoders.threads import in_parallel
from afield.io.classes import Codes
from afield.io.images import BrokenImage, open_image
from afield.io.inputs import Inputs

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_SORTS = 16
_MANY_ROWS = 50
# What reposting adds: a leading "RT" or "Fwd:", mentions and shortened links.
_REPOST_MARKS = re.compile(r"^(?:\s*(?:rt\b|re:|fwd?:))+|(?<!\w)@\w+|https?://\S+")
# A word, a symbol such as an emoji, or one character of a script that has no spaces.
_TOKEN = re.compile(r"[\u0e00-\u0eff\u2600-\u9fff\U0001f000-\U0001faff]|\w+")
_MIN_JACCARD = 0.75
# The most that a near duplicate's distance may be, as a share of an ordinary neighbour's.
_MAX_DISTANCE_RATIO = {"features": 0.4, "image": 0.25}
_NEIGHBOUR_OFFSET = 8  # rows this far apart in a sort are ordinary neighbours
_MIN_WIDTH = 16  # in fewer dimensions, distinct rows are close by chance
_THUMBNAIL_SIDE = 12
_PROJECTIONS = 128
_BITS_A_SORT = 32


def duplicate_groups(inputs: Inputs) -> Codes:
    """Each row's group: equal for copies and near copies. Every row must have an input.

    Groups are numbered from 0 by a hash of their content: at random, but alike in any row order.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    order = np.argsort(inputs.content_hashes(), kind="stable")
    if inputs.kind in ("text", "pair"):
        rows = [(item,) if isinstance(item, str) else item for item in inputs.items[order]]
        texts = [tuple(map(_normalise, row)) for row in rows]
        first, distinct = _deduplicate(texts)
        links = _similar_texts([texts[row] for row in first])
    else:
        vectors = _thumbnails(inputs) if inputs.kind == "image" else inputs.items
        first, distinct = _deduplicate([hash(vectors[row].tobytes()) for row in order])
        links = _close_vectors(vectors[order[first]], _MAX_DISTANCE_RATIO[inputs.kind])
    edges = np.hstack([np.zeros((2, 0), np.intp), *links])
    graph = coo_array((np.ones(edges.shape[1]), tuple(edges)), (len(first), len(first)))
    components = connected_components(graph, directed=False)[1]
    # A huge component is a chain of similar rows, and would leave nothing to hold out.
    chained = np.bincount(components)[components] > max(_MANY_ROWS, len(first) // 10)
    components = np.where(chained, len(first) + np.arange(len(first)), components)
    return _deduplicate(components[distinct].tolist())[1][np.argsort(order)]


def _deduplicate(keys: Sequence[Any]) -> tuple[Codes, Codes]:
    """Where each distinct key first occurs, and each key's number in that order."""
    numbers: dict[Any, int] = {}
    codes = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.intp)
    return np.unique(codes, return_index=True)[1], codes


def _normalise(text: str) -> bytes:
    tokens = _TOKEN.findall(_REPOST_MARKS.sub(" ", text.casefold()))
    return (" ".join(tokens) or text).encode(errors="backslashreplace")


def _similar_texts(rows: Sequence[tuple[bytes, ...]]) -> Iterator[Codes]:
    """Rows whose shingles mostly agree, found by MinHash. In a pair, both texts must agree."""
    sides = [_shingles(texts) for texts in zip(*rows, strict=True)]
    random = np.random.default_rng(0)
    for _ in range(_SORTS):
        order = np.lexsort([_minhash(side, random) for _ in range(2) for side in sides])
        left, right = order[:-1], order[1:]
        similar, evidence = np.ones(len(left), bool), np.zeros(len(left))
        for side in sides:
            shared, sizes = np.diff(side[left].multiply(side[right]).indptr), np.diff(side.indptr)
            similar &= shared >= _MIN_JACCARD * (sizes[left] + sizes[right] - shared)
            evidence += shared
        yield np.stack([left, right])[:, similar & (evidence > 2)]


def _shingles(texts: Sequence[bytes]) -> "csr_array":
    """Each text's set of word bigrams, less boilerplate: those that many texts have."""
    from scipy.sparse import csr_array

    split = (text.split(b" ") if b" " in text else [text, b""] for text in texts)
    words = [np.fromiter(map(zlib.crc32, own), np.uint64) for own in split]
    bigrams = np.concatenate([own[:-1] << np.uint64(32) | own[1:] for own in words])
    columns = np.unique(bigrams, return_inverse=True)[1]
    rows = np.repeat(np.arange(len(texts)), [len(own) - 1 for own in words])
    matrix = csr_array((np.ones(len(rows), bool), (rows, columns)))
    return matrix[:, np.bincount(matrix.indices) <= max(_MANY_ROWS, len(texts) // 50)]


def _minhash(shingles: "csr_array", random: np.random.Generator) -> NDArray[np.float64]:
    values = np.append(random.random(shingles.shape[1])[shingles.indices], 1.0)
    least = np.minimum.reduceat(values, shingles.indptr[:-1])
    return np.where(np.diff(shingles.indptr) > 0, least, 1.0)


def _thumbnails(images: Inputs) -> Floats:
    """A few pixels of each image, which resizing and saving again hardly change."""

    def thumbnail(image: Any) -> NDArray[np.uint8]:
        side = _THUMBNAIL_SIDE
        try:
            return np.asarray(open_image(image, size=8 * side).resize((side, side))).ravel()
        except BrokenImage:  # it is reported when it is encoded
            return np.zeros(3 * side**2, np.uint8)

    pixels = np.array(in_parallel(thumbnail, images.items), np.float32)
    pixels -= pixels.mean(axis=1, keepdims=True)
    return np.asarray(pixels / (pixels.std(axis=1, keepdims=True) + 1))


def _close_vectors(vectors: Floats, max_ratio: float) -> Iterator[Codes]:
    """Rows far closer to each other than to their other neighbours, found by random hyperplanes."""
    count, width = vectors.shape
    if width < _MIN_WIDTH or count <= 2 * _NEIGHBOUR_OFFSET:
        return
    random = np.random.default_rng(0)
    vectors = (vectors - vectors.mean(axis=0)) / (vectors.std(axis=0) + 1e-12)
    points = vectors @ random.standard_normal((width, _PROJECTIONS), np.float32)
    planes = (random.permutation(_PROJECTIONS)[:_BITS_A_SORT] for _ in range(_SORTS))
    orders = [np.lexsort(np.packbits(points[:, own] > 0, axis=1).T) for own in planes]
    radius = np.zeros(count)
    for order in orders:
        others = np.roll(order, _NEIGHBOUR_OFFSET)
        radius[order] += np.linalg.norm(points[order] - points[others], axis=1)
    radius *= max_ratio / _SORTS
    for order in orders:
        left, right = order[:-1], order[1:]
        distances = np.linalg.norm(points[left] - points[right], axis=1)
        yield np.stack([left, right])[:, distances < np.minimum(radius[left], radius[right])]
