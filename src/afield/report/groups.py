"""Cluster the rows that fit no class, since a cluster is often a class that the model lacks."""

import re
from collections import Counter

import numpy as np

from afield.encoders.readout import Floats
from afield.heads.network import unit
from afield.io.classes import Codes

_MOST_GROUPS = 6
_ROWS_TO_SPLIT = 5  # for each group
_WORDS_SHOWN = 4
_LEAST_LIFT = 3  # how many times commoner a word must be in a group than outside it


def cluster(features: Floats) -> list[Codes]:
    """Ward's clusters, as many as give the best silhouette: largest first, and centre first."""
    from scipy.cluster.hierarchy import fcluster, ward
    from sklearn.metrics import silhouette_score

    points, codes = unit(features.astype(np.float64)), np.ones(len(features), int)
    if (most := min(len(np.unique(points, axis=0)) // _ROWS_TO_SPLIT, _MOST_GROUPS)) > 1:
        tree = ward(points)
        cuts = [fcluster(tree, count, "maxclust") for count in range(2, most + 1)]
        cuts = [cut for cut in cuts if cut.max() > 1]
        codes = max(cuts, key=lambda cut: silhouette_score(points, cut), default=codes)
    groups = sorted((np.flatnonzero(codes == code) for code in np.unique(codes)), key=len)
    return [rows[np.argsort(-points[rows] @ points[rows].mean(axis=0))] for rows in groups[::-1]]


def distinctive_words(texts: list[str], groups: list[Codes]) -> list[list[str]]:
    """For each group of these texts, its commonest words of those that are rare outside it."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    words = [dict.fromkeys(re.findall(r"[^\W\d_]{3,20}", text.lower())) for text in texts]
    everywhere = Counter(word for own in words for word in own)
    found = []
    for rows in groups:
        inside, others = (
            Counter(word for row in rows for word in words[row]),
            len(texts) - len(rows),
        )
        distinctive = [
            word
            for word, count in inside.most_common()
            if word not in ENGLISH_STOP_WORDS
            and count > 1
            and count * others > _LEAST_LIFT * (everywhere[word] - count) * len(rows)
        ]
        found.append(distinctive[:_WORDS_SHOWN])
    return found
