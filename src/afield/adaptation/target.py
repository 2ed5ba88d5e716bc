"""What a correction is shown of a new domain."""

from dataclasses import dataclass

import numpy as np

from afield.adaptation.source import Shares
from afield.encoders.readout import Floats
from afield.heads.head import Head
from afield.io.classes import Codes


@dataclass(frozen=True, eq=False)
class Labelled:
    """Rows that the user labelled. They were chosen, so they are no sample of the domain."""

    features: Floats
    labels: Codes


@dataclass(frozen=True, eq=False)
class Target:
    """A sample of the domain's features, and what the user knows."""

    features: Floats
    seed: int
    labelled: Labelled | None = None
    balance: Shares | None = None

    def shares(self, corrected: Head) -> Shares:
        """The known balance, or else each class's share of the corrected predictions.

        Estimates that also undo the head's errors were no closer over the benchmarks' targets.
        """
        if self.balance is not None:
            return self.balance
        best = corrected.logits(self.features).argmax(axis=1)
        return np.asarray(np.bincount(best, minlength=len(corrected.bias)) / len(best))
