"""Corrections by name, and what a user may tell them."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from afield.adaptation import baselines, safe
from afield.adaptation.examples import Examples
from afield.adaptation.source import MAX_ROWS, Shares, SourceStatistics
from afield.adaptation.target import Target
from afield.adaptation.teaching import teach
from afield.errors import AfieldError, listing
from afield.heads.head import Head
from afield.io.classes import UNLABELLED, class_codes
from afield.labels import LabelSpace
from afield.methods.plugins import load_object

Correct = Callable[[Head, SourceStatistics, Target], Head]
CorrectionSpec = str | Correct


@dataclass(frozen=True)
class Correction:
    """How to correct a head, and on which sample of a domain."""

    correct: Correct
    rows_wanted: Callable[[SourceStatistics], int] = lambda _: MAX_ROWS
    reads_target: bool = True  # whether the domain's rows decide anything


def _mean_shift(head: Head, source: SourceStatistics, target: Target) -> Head:
    """CO4S: move the target's mean onto the source's. It assumes that there is no label shift."""
    return head.shifted(source.centroid - target.rows.mean(axis=0, dtype=np.float64))


def _median_shift(head: Head, source: SourceStatistics, target: Target) -> Head:
    return head.shifted(source.median - np.median(target.rows, axis=0))


def _random_shift(head: Head, source: SourceStatistics, target: Target, *, scaled: bool) -> Head:
    """CO4S's ablation: a standard normal vector, perhaps `scaled` to the mean shift's length."""
    shift = source.centroid - target.rows.mean(axis=0, dtype=np.float64)
    # Signs tell targets apart, and unlike last digits are the same on another processor.
    random = np.random.default_rng([target.seed, *np.packbits(shift < 0)])
    vector = random.standard_normal(len(shift))
    return head.shifted(vector * (np.linalg.norm(shift) / np.linalg.norm(vector) if scaled else 1))


CORRECTIONS = {
    "safe": Correction(safe.correct, safe.sample_size),
    "none": Correction(lambda head, *_: head, lambda _: 256, reads_target=False),
    "mean": Correction(_mean_shift),
    "median": Correction(_median_shift),
    "random": Correction(partial(_random_shift, scaled=False), lambda _: 256, reads_target=False),
    "random-scaled": Correction(partial(_random_shift, scaled=True)),
    "t3a": Correction(baselines.t3a, lambda _: baselines.SAMPLE_SIZE),
    "lame": Correction(baselines.lame, lambda _: baselines.SAMPLE_SIZE),
    "em": Correction(baselines.em_prior, lambda _: baselines.SAMPLE_SIZE),
}


@dataclass(frozen=True, eq=False)
class CachedCorrection:
    """The default correction before any label, and a digest of the sample that it came from."""

    sample_digest: int
    head: Head


def adapt_head(
    correction: CorrectionSpec,
    head: Head,
    source: SourceStatistics,
    target: Target,
    examples: Examples | None = None,
    earlier: CachedCorrection | None = None,
) -> tuple[Head, CachedCorrection | None]:
    """The source's head, corrected and then taught; and what a further round need not redo."""
    if correction != "safe" or (target.balance is not None and not examples):
        corrected = resolve_correction(correction).correct(head, source, target)
        fits = isinstance(corrected, Head) and corrected.weight.shape == head.weight.shape
        if not (fits and np.isfinite(corrected.logits(target.features[:1])).all()):
            raise AfieldError(
                f"The correction {correction_name(correction)} must return a Head of the same "
                "shape, with finite weights."
            )
        return corrected, None
    digest = zlib.crc32(np.ascontiguousarray(target.features).data)
    if not (earlier and earlier.sample_digest == digest):
        earlier = CachedCorrection(
            digest, safe.correct(head, source, replace(target, balance=None))
        )
    return teach(earlier.head, source, target, examples) if examples else earlier.head, earlier


class SavedName(str):
    """The name of a user's own correction, read from a saved model. It is never imported."""


def restored_correction(name: str) -> str:
    """The setting `correction` of a saved model."""
    return name if name.lower() in ("auto", *CORRECTIONS) else SavedName(name)


def correction_name(correction: CorrectionSpec) -> str:
    """What tables and saved models call it."""
    if isinstance(correction, str):
        return correction if ":" in correction else correction.lower()
    return f"{correction.__module__}:{getattr(correction, '__name__', type(correction).__name__)}"


def resolve_correction(correction: CorrectionSpec) -> Correction:
    """A built-in correction, or a user's own: a function, `file.py:name` or `module:name`."""
    if isinstance(correction, SavedName):
        raise AfieldError(
            f"The correction {correction} is your own code, and a saved model holds none. "
            "Give it again with `correction=`."
        )
    if isinstance(correction, str) and correction.lower() in CORRECTIONS:
        return CORRECTIONS[correction.lower()]
    is_path = isinstance(correction, str) and ":" in correction
    if not callable(function := load_object(str(correction)) if is_path else correction):
        raise AfieldError(
            f"There is no correction {correction!r}. Choose from auto, {', '.join(CORRECTIONS)}, "
            "or name your own function as file.py:name."
        )
    return Correction(function)


def check_correction(correction: CorrectionSpec) -> str:
    """Refuse an unknown correction, and return a known one's name."""
    if not isinstance(correction, SavedName) and str(correction).lower() != "auto":
        resolve_correction(correction)
    return correction_name(correction)


def find_correction(correction: CorrectionSpec, default: str, informed: bool) -> CorrectionSpec:
    """What the setting stands for. `informed`: the user gave labels or class shares."""
    if (name := check_correction(correction)) == "auto":
        return "safe" if informed else restored_correction(default)
    if informed and name != "safe":
        raise AfieldError(
            f"The correction {name} cannot use labels or a known balance. Use `correction=safe`."
        )
    return name if name in CORRECTIONS else correction


def balance_shares(balance: Mapping[Any, Any], space: LabelSpace) -> Shares:
    """Each class's share. Classes that are left out divide the rest; counts will do for all."""
    if space.multi_label:
        raise AfieldError("A balance needs one class a row. Leave `balance=` out, or give labels.")
    classes = space.classes
    try:
        given = np.array([_share(value) for _, value in balance.items()])
    except (AttributeError, TypeError, ValueError):
        raise AfieldError("The balance maps classes to numbers, as in a=0.9,b=0.1.") from None
    codes = class_codes(np.fromiter(dict(balance), dtype=object), classes)
    if UNLABELLED in codes or len(set(codes)) < len(codes):
        raise AfieldError(f"The balance must name each class once, from {listing(classes)}.")
    total, left_out = given.sum(), len(classes) - len(codes)
    if not (np.isfinite(total) and (given >= 0).all() and (total > 0 or left_out)):
        raise AfieldError("The shares of the balance must be numbers from 0 up, and not all 0.")
    if (left_out and total > 1.02) or (not left_out and given.max() < 1 and abs(total - 1) > 0.05):
        raise AfieldError(f"The shares of the balance add up to {total:g}. Make them add up to 1.")
    shares = np.full(len(classes), max(1 - total, 0) / max(left_out, 1), dtype=np.float64)
    shares[codes] = given
    return np.asarray(shares / shares.sum())


def _share(value: Any) -> float:
    percent = isinstance(value, str) and value.endswith("%")
    return float(value[:-1]) / 100 if percent else float(value)
