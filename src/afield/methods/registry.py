"""Methods by name. Most of them import PyTorch, so each is imported when it is asked for."""

import math
import pkgutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from difflib import get_close_matches
from typing import Any

import numpy as np

from afield.errors import AfieldError, require_extra
from afield.heads.auto import Auto
from afield.heads.method import Method
from afield.methods.objective import Objective
from afield.methods.plugins import load_object
from afield.methods.settings import read_setting
from afield.methods.tuned_auto import TunedAuto

_CLASSES = {
    "heads.auto": ("Auto",),
    "training.co4s": ("CO4S",),
    "training.ddn": ("DDN",),
    "training.baselines.risk": ("ERM", "IRM", "VREx", "Fishr", "GroupDRO"),
    "training.baselines.augmentation": ("Mixup", "RSC", "SagNet"),
    "training.baselines.alignment": ("CORAL", "MMD", "DANN", "CDANN", "ELS"),
    "training.baselines.contextual": ("MTL", "ARM", "DACORAL"),
    "training.baselines.meta_learning": ("MLDG", "MDSDI", "ITL"),
    "training.baselines.contrastive": ("SelfReg", "PCL", "MSCL"),
    "training.baselines.self_supervised": ("EAGLE", "SwAV", "DomCLP"),
    "training.baselines.pda": ("PDA",),
}
METHODS = {
    "da-coral" if name == "DACORAL" else name.lower(): f"afield.{module}:{name}"
    for module, names in _CLASSES.items()
    for name in names
}


@dataclass(frozen=True, eq=False)
class SavedMethod:
    """Stands for a loaded model's method, so that prediction need not import its class."""

    name: str
    settings: Mapping[str, Any]
    own: bool = False  # a user's class, of which this is only a record

    def made(self) -> Method:
        """The method itself."""
        if self.own:
            raise AfieldError(
                f"A saved model holds no code. To fit {self.name} again, give it as the method."
            )
        tuned = "steps" in self.settings  # of the two that are named auto, only TunedAuto has it
        return make_methods([self.name], self.settings, tuned=tuned)[0]

    def __getattr__(self, setting: str) -> Any:
        try:
            return vars(self)["settings"][setting]
        except KeyError:
            raise AttributeError(setting) from None

    def __eq__(self, other: object) -> bool:
        if isinstance(other, SavedMethod):
            return vars(self) == vars(other)
        return not self.own and self.made() == other


def make_method(name: str, /, **settings: Any) -> Method:
    """The method of this name, or of your own `file.py:Class`, with these settings."""
    return make_methods([name], settings)[0]


def make_methods(
    methods: Sequence[str | Method], settings: Mapping[str, Any], *, tuned: bool = False
) -> list[Method]:
    """Each setting goes to the methods that have it, and `ddn.penalty` to that method alone."""
    bases: list[Any] = [
        method_class(each, tuned=tuned) if isinstance(each, str) else find_method(each, tuned=tuned)
        for each in methods
    ]
    given: list[dict[str, Any]] = [{} for _ in bases]
    for key, value in sorted(settings.items(), key=lambda item: "." in item[0]):
        owner, _, name = key.replace("-", "_").rpartition(".")
        named = [base for base in bases if _stands_for(owner, base)]
        if not named:
            raise AfieldError(
                f"The setting {key} is for none of the methods, which are "
                f"{', '.join(dict.fromkeys(base.name for base in bases))}."
            )
        if not any(name in _settings_of(base) for base in named):
            raise _unknown_setting(name, named)
        for base, own in zip(bases, given, strict=True):
            if _stands_for(owner, base) and name in _settings_of(base):
                own[name] = read_setting(_class_of(base), name, value)
    return [
        base(**own) if isinstance(base, type) else replace(base, **own) if own else base
        for base, own in zip(bases, given, strict=True)
    ]


def with_settings(method: Method, settings: Mapping[str, Any]) -> Method:
    """A copy of the method, with these settings changed."""
    return make_methods([method], settings)[0]


def find_method(method: str | Method, *, tuned: bool = False) -> Method:
    """A method object is itself, and a name stands for that method with its usual settings."""
    if isinstance(method, type):
        raise AfieldError(f"Give a method object, {method.__name__}(), rather than its class.")
    if isinstance(method, SavedMethod):
        method = method.made()
    found = method if isinstance(method, Method) else make_method(str(method))
    return TunedAuto() if tuned and isinstance(found, Auto) else found


def method_class(name: str, *, tuned: bool = False) -> Any:
    """The class behind a name."""
    if tuned and name.lower() == Auto.name:
        return TunedAuto
    if path := METHODS.get(name.lower().replace("_", "-")):
        if name.lower() != Auto.name:
            require_extra("train", f"The method {name}")
        return pkgutil.resolve_name(path)
    if ":" not in name:
        choices = _choices(name.lower(), list(METHODS))
        raise AfieldError(f"There is no method {name!r}.{choices} Your own is file.py:Class.")
    kind = load_object(name)
    if not (isinstance(kind, type) and is_dataclass(kind) and hasattr(kind, "train")):
        raise AfieldError(f"{name} is not a method. Derive it from afield.Objective.")
    return kind


def names_given(method: Method, keys: Iterable[str]) -> frozenset[str]:
    """Of the keys that `make_methods` took, the names of this method's settings."""
    parts = (key.replace("-", "_").rpartition(".") for key in keys)
    return frozenset(
        name for owner, _, name in parts if _stands_for(owner, method) and name in vars(method)
    )


def is_registered(method: Method) -> bool:
    """Whether its name stands for its own class, and not for one that it derives from."""
    return method.name in METHODS and type(method) in (method_class(method.name), TunedAuto)


def _stands_for(owner: str, method: Any) -> bool:
    """Whether a setting's prefix is none, the method's name, or its `file.py:Class`."""
    if ":" in owner:
        return owner.rpartition(":")[2] == _class_of(method).__name__
    return owner.lower() in ("", method.name.lower().replace("-", "_"))


def _class_of(method: Any) -> type:
    return method if isinstance(method, type) else type(method)


def _settings_of(kind: Any) -> list[str]:
    return [each.name for each in fields(kind)] if is_dataclass(kind) else []


def _unknown_setting(name: str, kinds: list[Any]) -> AfieldError:
    known = list(dict.fromkeys(each for kind in kinds for each in _settings_of(kind)))
    remedy = _choices(name, known)
    if name in _settings_of(Objective):
        remedy = " It is one of the trainer's: use `method=erm`, or give `tune=`."
    names = " or ".join(kind.name for kind in kinds)
    return AfieldError(f"The method {names} has no setting {name!r}.{remedy}")


def _choices(given: str, known: list[str]) -> str:
    close = "".join(f" Did you mean {each}?" for each in get_close_matches(given, known, n=1))
    return f"{close} Choose from {', '.join(known)}."


def plain(value: Any) -> Any:
    """A setting as JSON can hold it."""
    return value.item() if isinstance(value, np.generic) else value


def stored_method(method: str | Method) -> Any:
    """A user's own class may share a name with ours, and its settings may be anything."""
    if isinstance(method, str) and ":" not in method:
        return method
    if not isinstance(method, SavedMethod):
        found = find_method(method)
        settings = {key: _recorded(value) for key, value in vars(found).items()}
        return asdict(SavedMethod(found.name, settings, own=not is_registered(found)))
    return asdict(method)


def restored_method(stored: Any) -> str | SavedMethod:
    """A model predicts without its method, and never says what to import to fit it again."""
    if not isinstance(stored, dict):
        return SavedMethod(stored, {}, own=True) if ":" in stored else str(stored)
    name, settings = stored["name"], stored["settings"]
    own = bool(stored.get("own")) or name not in METHODS or settings is None
    return SavedMethod(name, dict(settings or {}), own)


def _recorded(value: Any) -> Any:
    value = plain(value)
    if isinstance(value, list | tuple):
        return list(map(_recorded, value))
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if isinstance(value, str | int | float | None) else type(value).__name__
