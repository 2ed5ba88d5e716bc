"""Named data sets, protocols, sweeps and the papers' tables."""
