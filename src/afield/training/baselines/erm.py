"""Empirical risk minimisation."""

from dataclasses import dataclass

from afield.methods.objective import Objective


@dataclass(frozen=True, kw_only=True)
class ERM(Objective):
    """Cross-entropy on as many rows of each source. The other baselines depart from this."""
