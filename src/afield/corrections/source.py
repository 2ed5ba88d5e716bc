"""What a correction knows of the source."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from afield.data.classes import Codes
from afield.encoders.readout import Floats

Shares = NDArray[np.float64]

MOST_ROWS = 20_000  # that a mean or a median is taken over


@dataclass(frozen=True, eq=False)
class SourceStatistics:
    """The source rows' features, as the head reads them."""

    class_means: Floats
    class_sizes: Codes
    deviations: Floats  # of each feature, within a class and a domain
    axes: Floats  # from scores to coordinates in which a class has unit variance
    centres: Floats  # of the classes, in those coordinates
    median: Floats
    sample: Floats  # a few rows of each domain
    sample_domains: Codes
    # The rest is for the report. Models of format 1 lack it.
    sample_labels: Codes | None = None
    held_out_scores: Floats | None = None  # of a few rows, by heads that were not trained on them
    held_out_labels: Codes | None = None

    @property
    def shares(self) -> Shares:
        """Each class's share of the rows."""
        return np.asarray(self.class_sizes / self.class_sizes.sum())

    @property
    def centroid(self) -> Shares:
        """The mean of all rows."""
        return np.asarray(self.shares @ self.class_means)

    def standardised(self, features: Floats) -> Floats:
        """Rows about the source's mean, in the deviations of a source class."""
        return np.asarray((features - self.centroid) / self.deviations, np.float32)
