"""Which domains train and which one tests, under each protocol."""

from collections.abc import Sequence
from itertools import combinations
from math import comb

import numpy as np

from afield.errors import AfieldError, listing
from afield.research.evaluation.domains import Rows

PROTOCOLS = ("lodo", "sdg", "pdg", "cross", "domainbed")
_SET_ASIDE = 0.2
_MOST_SOURCE_SETS = 1000


def check_protocol(protocol: str) -> str:
    """Refuse an unknown one."""
    if protocol not in PROTOCOLS:
        raise AfieldError(f"There is no protocol {protocol!r}. Choose from {', '.join(PROTOCOLS)}.")
    return protocol


def in_and_out(rows: Rows, seed: int) -> tuple[Rows, Rows]:
    """DomainBed's split of a target: the rows to score, and those that the oracle may see."""
    order, count = np.random.default_rng(seed).permutation(rows), int(_SET_ASIDE * len(rows))
    return np.sort(order[count:]), np.sort(order[:count])


def source_sets(protocol: str, domains: Sequence[str], size: int | None) -> list[tuple[str, ...]]:
    """The sets of domains to train on. Within one data set, each is tested on all the others."""
    check_protocol(protocol)
    count = len(domains)
    if protocol != "cross" and count < 2:
        raise AfieldError(
            "Holding out a domain takes at least two, and the data has one. Name the domain "
            "column with --domain, give a file for each domain, or use --protocol cross --target."
        )
    fixed = {"lodo": count - 1, "domainbed": count - 1, "sdg": 1}.get(protocol)
    if fixed and size not in (None, fixed):
        raise AfieldError(
            f"{protocol} sets the number of sources. Use --protocol pdg to choose it."
        )
    size = fixed or (size if size is not None else {"pdg": 2, "cross": count}[protocol])
    most = count if protocol == "cross" else count - 1
    if not 1 <= size <= most:
        raise AfieldError(
            f"--sources must be from 1 to {most}: the domains are {listing(domains)}."
        )
    if comb(count, size) > _MOST_SOURCE_SETS:
        raise AfieldError(
            f"{count:,} domains would take over {_MOST_SOURCE_SETS:,} fits. Check --domain, or "
            "group them into fewer."
        )
    return list(combinations(domains, size))
