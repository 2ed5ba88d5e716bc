"""Methods by name. Most of them import PyTorch, so each is imported when it is asked for."""

import pkgutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from difflib import get_close_matches
from typing import Any

from afield.errors import AfieldError
from afield.methods.auto import Auto, TunedAuto
from afield.methods.method import Method
from afield.methods.own_code import own_class
from afield.methods.settings import read_setting

METHODS = {
    "auto": "auto:Auto",
    "co4s": "co4s:CO4S",
    "ddn": "ddn:DDN",
    "erm": "baselines.erm:ERM",
    "irm": "baselines.invariance:IRM",
    "groupdro": "baselines.groupdro:GroupDRO",
    "mixup": "baselines.mixup:Mixup",
    "mldg": "baselines.mldg:MLDG",
    "coral": "baselines.alignment:CORAL",
    "mmd": "baselines.alignment:MMD",
    "dann": "baselines.adversarial:DANN",
    "cdann": "baselines.adversarial:CDANN",
    "mtl": "baselines.contextual:MTL",
    "sagnet": "baselines.sagnet:SagNet",
    "arm": "baselines.contextual:ARM",
    "vrex": "baselines.invariance:VREx",
    "rsc": "baselines.rsc:RSC",
    "selfreg": "baselines.selfreg:SelfReg",
    "fishr": "baselines.invariance:Fishr",
    "da-coral": "baselines.contextual:DACORAL",
    "mdsdi": "baselines.mdsdi:MDSDI",
    "itl": "baselines.itl:ITL",
    "pcl": "baselines.supervised_contrast:PCL",
    "pda": "baselines.pda:PDA",
    "eagle": "baselines.two_views:EAGLE",
    "mscl": "baselines.supervised_contrast:MSCL",
    "swav": "baselines.two_views:SwAV",
    "els": "baselines.adversarial:ELS",
    "domclp": "baselines.domclp:DomCLP",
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
        return pkgutil.resolve_name(f"afield.methods.{home}")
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
