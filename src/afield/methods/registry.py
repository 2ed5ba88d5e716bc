"""Methods by name. Most of them import PyTorch, so each is imported when it is asked for."""

import inspect
import math
import pkgutil
import sys
import traceback
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from difflib import get_close_matches
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from afield.encoders.cache import content_key
from afield.errors import AfieldError
from afield.heads.auto import Auto
from afield.heads.method import Method
from afield.methods.settings import read_setting
from afield.methods.tuned_auto import TunedAuto

METHODS = {
    "auto": "heads.auto:Auto",
    "co4s": "training.co4s:CO4S",
    "ddn": "training.ddn:DDN",
    "erm": "training.baselines.erm:ERM",
    "irm": "training.baselines.invariance:IRM",
    "groupdro": "training.baselines.groupdro:GroupDRO",
    "mixup": "training.baselines.mixup:Mixup",
    "mldg": "training.baselines.mldg:MLDG",
    "coral": "training.baselines.alignment:CORAL",
    "mmd": "training.baselines.alignment:MMD",
    "dann": "training.baselines.adversarial:DANN",
    "cdann": "training.baselines.adversarial:CDANN",
    "mtl": "training.baselines.contextual:MTL",
    "sagnet": "training.baselines.sagnet:SagNet",
    "arm": "training.baselines.contextual:ARM",
    "vrex": "training.baselines.invariance:VREx",
    "rsc": "training.baselines.rsc:RSC",
    "selfreg": "training.baselines.selfreg:SelfReg",
    "fishr": "training.baselines.invariance:Fishr",
    "da-coral": "training.baselines.contextual:DACORAL",
    "mdsdi": "training.baselines.mdsdi:MDSDI",
    "itl": "training.baselines.itl:ITL",
    "pcl": "training.baselines.supervised_contrast:PCL",
    "pda": "training.baselines.pda:PDA",
    "eagle": "training.baselines.two_views:EAGLE",
    "mscl": "training.baselines.supervised_contrast:MSCL",
    "swav": "training.baselines.two_views:SwAV",
    "els": "training.baselines.adversarial:ELS",
    "domclp": "training.baselines.domclp:DomCLP",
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
    if home := METHODS.get(name.lower().replace("_", "-")):
        return pkgutil.resolve_name(f"afield.{home}")
    if ":" in name:
        return own_class(name)
    raise AfieldError(
        f"There is no method {name!r}.{_choices(name.lower(), list(METHODS))} "
        "Your own is file.py:Class."
    )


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
    trained = name in _settings_of(method_class("erm"))
    return AfieldError(
        f"The method {' or '.join(kind.name for kind in kinds)} has no setting {name!r}."
        + (
            " It is one of the trainer's: add --method erm, or --tune."
            if trained
            else _choices(name, known)
        )
    )


def _choices(given: str, known: list[str]) -> str:
    close = "".join(f" Did you mean {each}?" for each in get_close_matches(given, known, n=1))
    return f"{close} Choose from {', '.join(known)}."


def own_class(name: str) -> Any:
    """The class behind `file.py:Class` or `module:Class`."""
    home, _, title = name.rpartition(":")
    path = Path(home).expanduser().absolute()
    if str(path.parent) not in sys.path:  # last, so that it hides no installed package
        sys.path.append(str(path.parent))
    is_file = path.suffix == ".py"
    if is_file and not path.is_file():
        raise AfieldError(f"There is no file {path}, which should hold the method {title}.")
    try:
        module = import_module(path.name.removesuffix(".py"))
        if is_file and not path.samefile(getattr(module, "__file__", None) or path.parent):
            raise AfieldError(f"Python has another module {path.stem}. Rename {path}.")
        kind = getattr(module, title)
    except (ImportError, AttributeError) as error:
        is_missing = isinstance(error, ModuleNotFoundError) and error.name == path.name
        remedy = " Give the path of its file, as in folder/mine.py:Class." * is_missing
        raise AfieldError(f"The method {name} does not load ({error}).{remedy}") from error
    if not (isinstance(kind, type) and is_dataclass(kind) and hasattr(kind, "train")):
        raise AfieldError(f"{name} is not a method. Derive it from afield.Objective.")
    return kind


def place_of(error: Exception, kind: type) -> str | None:
    """The last line of this class's module that the error came through."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__") == kind.__module__:
            return f"{Path(frame.f_code.co_filename).name}, line {line}"
    return None


@cache
def code_digest(kind: type) -> str:
    """A hash of the module that defines a class."""
    try:
        return content_key(inspect.getsource(inspect.getmodule(kind) or kind)).hex()
    except (OSError, TypeError):  # typed at a prompt, where each new definition counts as an edit
        return uuid.uuid4().hex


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
