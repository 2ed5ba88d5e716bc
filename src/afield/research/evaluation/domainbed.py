"""The protocol domainbed: DomainBed's own defaults and ranges, and what still differs."""

from collections.abc import Sequence, Set
from dataclasses import replace
from typing import Any

from afield.heads.method import Method
from afield.methods.objective import Objective
from afield.methods.registry import is_registered
from afield.methods.settings import Draw, between, kind_of, one_of, powers
from afield.research.evaluation.selection import TUNING_RATES, Entry, random_stream

_STEPS, _RATE, _IMAGE_SIZE, _TRIALS, _SEEDS = 5000, 5e-5, 224, 20, 3
_ENCODER = "timm/resnet50.tv_in1k"
_CRITIC = {
    "beta1": (0.5, one_of(0, 0.5)),
    "critic_rate": (None, powers(10, -4, -2.5)),
    "critic_weight_decay": (None, powers(10, -6, -2)),
    "critic_width": (256, powers(2, 6, 10)),
    "critic_depth": (3, one_of(3, 4, 5)),
    "critic_dropout": (0.0, one_of(0, 0.1, 0.5)),
}
# A default and a range, where they are not the method's own. Here a warm-up counts steps.
_HYPERPARAMETERS: dict[str, dict[str, tuple[Any, Draw]]] = {
    "dann": _CRITIC,
    "cdann": _CRITIC,
    "mldg": {"meta_test_domains": (2, one_of(1, 2))},
    "arm": {"batch_size": (8, one_of(8))},
    "irm": {"penalty": (100.0, powers(10, -1, 5)), "warm_up": (500, powers(10, 0, 4))},
    "vrex": {"warm_up": (500, powers(10, 0, 4))},
    "fishr": {"warm_up": (1500, between(0, 5000))},
}
_DEPARTURES = {
    "arm": "ARM's context is of features, and is trained",
    "mtl": "MTL reads the real domain mean",
    "selfreg": "SelfReg's projection is trained",
}


def with_tuning_defaults(method: Method) -> Method:
    """DomainBed's length and rate for training an encoder, where nothing else was asked for."""
    if not isinstance(method, Objective):
        return method
    if not (method.steps or method.epochs):
        method = replace(method, steps=_STEPS)
    if method.learning_rate:
        return method
    return replace(method, learning_rate=_RATE, encoder_rate=method.encoder_rate or _RATE)


def with_hyperparameters(
    method: Method, trial: int, seed: int, *, tuned: bool, fixed: Set[str]
) -> Method:
    """DomainBed's holdout, checkpoints and random search, but for the settings in `fixed`."""
    if not isinstance(method, Objective):
        return method
    values: dict[str, Any] = {"max_holdout": None, "keep_warm_up": True}
    own = _HYPERPARAMETERS.get(method.name, {}) if is_registered(method) else {}
    for name, (default, draw) in own.items():
        draw = TUNING_RATES if tuned and name == "critic_rate" else draw
        kind = kind_of(type(method), name)[0]
        values[name] = kind(draw(random_stream(name, trial, seed))) if trial else default
    if "warm_up" in values:  # A shorter run takes the same share.
        values["warm_up"] = int(values["warm_up"]) / max(method.steps or 0, _STEPS)
    return replace(method, **{name: value for name, value in values.items() if name not in fixed})


def caption(entries: Sequence[Entry], encoders: Set[str], trials: int, seeds: int) -> str:
    """Every way in which these runs are not DomainBed's, for the table itself to say."""
    tunes = {entry.options.get("tune", 0) for entry in entries}
    sizes = {entry.options.get("image_size") for entry in entries}
    given = sorted({name for entry in entries for name in entry.given})
    names = {entry.method.name for entry in entries}
    differences = {
        "the encoder is frozen, with afield's adapter, steps and learning rates": 0 in tunes,
        "only some layers of the encoder are trained": tunes - {0, "all"},
        "the encoder is not its ResNet-50": encoders != {_ENCODER},
        f"images are not {_IMAGE_SIZE} pixels wide": sizes - {None, _IMAGE_SIZE},
        f"trials: {trials}, not {_TRIALS}": trials != _TRIALS,
        f"seeds: {seeds}, not {_SEEDS}": seeds != _SEEDS,
        f"set by hand: {', '.join(given)}": given,
        "auto trains on every source row": not all(
            isinstance(e.method, Objective) for e in entries
        ),
        "batch sizes reach 45, which it lowers to 32 on DomainNet": trials > 1,
        **{text: name in names for name, text in _DEPARTURES.items()},
        "held-out source rows are not augmented": True,
    }
    return f"Unlike DomainBed: {'; '.join(text for text, holds in differences.items() if holds)}."
