"""Which of a file's domains a report covers."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from afield.classifier import Classifier
from afield.errors import listing
from afield.model import NoInputError
from afield.report.answers import NOTHING_TO_READ
from afield.report.diagnosis import Diagnosis
from afield.report.domain_sample import DomainSample

log = logging.getLogger(__name__)

_MOST_DOMAINS = 8


def diagnose_domains(
    model: Classifier,
    samples: Mapping[str, DomainSample],
    balance: Mapping[Any, Any] | None,
    *,
    keep: bool,
) -> dict[str, Diagnosis]:
    """Judge the largest domains that have inputs. `keep` takes an adapted model as it is."""
    found: dict[str, Diagnosis] = {}
    for name in sorted(samples, key=lambda name: -samples[name].rows):
        if len(found) < _MOST_DOMAINS:
            with suppress(NoInputError):
                found[name] = Diagnosis(model, samples[name], balance, keep=keep)
    if not found:
        raise NoInputError(NOTHING_TO_READ)
    if left_out := [name for name in samples if name not in found]:
        log.warning(
            "A report covers the %d largest domains that have inputs, so it leaves out %s.",
            _MOST_DOMAINS,
            listing(left_out, 5),
        )
    return found
