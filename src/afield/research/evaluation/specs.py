"""A sweep's spec: the keys of its TOML, and those that each experiment inherits."""

import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from afield.errors import AfieldError

Spec = dict[str, Any]
OPTIONS: dict[str, Any] = {"encoder": str, "tune": (int, str), "readout": str, "max_length": int}
OPTIONS |= {"exact": bool, "image_size": int, "device": str}
_LISTS: dict[str, Any] = {
    "data": str,
    "target": (str, int),
    "protocol": str,
    "sources": int,
    "seeds": int,
}
_LISTS |= {"method": (str, dict), "correction": str} | OPTIONS
_KEYS: dict[str, Any] = {"name": str, "selection": str, "trials": int, "rows": int, "metric": str}
_KEYS |= {"choose": bool, "settings": dict, "read": dict} | _LISTS
_KIND_NAMES = {str: "text", int: "a whole number", bool: "true or false", dict: "a table"}


def read_spec(path: Path) -> Spec:
    """The file's keys, with each `[[experiment]]` under "experiment"."""
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise AfieldError(f"{path} does not read as TOML in UTF-8 ({cause}).") from None


def experiments_of(spec: Spec) -> list[Spec]:
    """Keys at the top hold for every experiment that does not set them."""
    shared = dict(spec)
    own = shared.pop("experiment", None) or shared.pop("experiments", [{}])
    if not (isinstance(own, list) and all(isinstance(each, dict) for each in own)):
        raise AfieldError("Start each experiment with [[experiment]], in double brackets.")
    return [merged(shared, each) for each in own]


def merged(under: Spec, over: Spec) -> Spec:
    """Tables, such as the settings, are merged key by key."""
    return _merged_tables(_with_known_keys(under), _with_known_keys(over))


def _merged_tables(under: Spec, over: Spec) -> Spec:
    both = dict(under)
    for key, value in over.items():
        tables = isinstance(value, dict) and isinstance(both.get(key), dict)
        both[key] = _merged_tables(both[key], value) if tables else value
    return both


def _with_known_keys(spec: Spec) -> Spec:
    """`methods` is `method`. `seed = 7` is that seed, where `seeds = 7` is seven of them."""
    known = {}
    for key, value in spec.items():
        spelt = key.lower().replace("-", "_")
        forms = (spelt, spelt.removesuffix("s"), f"{spelt}s")
        known[next((f for f in forms if f in _KEYS), key)] = (
            listed(value) if spelt == "seed" else value
        )
    return known


def checked(spec: Spec) -> Spec:
    """Refuse an unknown key, or a value of the wrong kind."""
    for key, value in spec.items():
        if key not in _KEYS:
            close = "".join(f" Did you mean {k}?" for k in get_close_matches(key, _KEYS, n=1))
            raise AfieldError(
                f"A spec has no key {key!r}.{close} It has {', '.join(_KEYS)}; a method's "
                "settings go under [settings]."
            )
        kinds = _KEYS[key] if isinstance(_KEYS[key], tuple) else (_KEYS[key],)
        values = listed(value) if key in _LISTS else [value]
        if not values or any(type(each) not in kinds for each in values):
            wanted = " or ".join(_KIND_NAMES[kind] for kind in kinds)
            raise AfieldError(f"In a spec, {key} takes {wanted}, not {value!r:.60}.")
        if key in ("seeds", "trials", "rows") and min(values) < (type(value) is int):
            raise AfieldError(f"In a spec, {key} cannot be {value}.")
    if "data" not in spec:
        raise AfieldError('The spec names no data. Add a line such as data = "reviews.csv".')
    return spec


def listed(value: Any) -> list[Any]:
    """One value stands for a list of one."""
    return value if isinstance(value, list) else [value]
