"""A sweep's spec: the keys of its TOML, and those that each experiment inherits."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice, product
from math import prod
from pathlib import Path
from typing import Any

from afield.classifier import Classifier
from afield.encoders.choice import trains_layers
from afield.errors import AfieldError
from afield.io.options import ReadOptions
from afield.methods.registry import make_methods, names_given, with_settings
from afield.research.evaluation.experiment import Callback, Experiment
from afield.research.evaluation.selection import (
    ORACLE,
    RULES,
    SOURCE_ROWS,
    Entry,
    find_baseline,
    find_rule,
    labelled,
)
from afield.research.evaluation.splits import check_protocol, open_data, resolve_path
from afield.research.evaluation.tables import find_metric

Spec = dict[str, Any]
OPTIONS: dict[str, Any] = {"encoder": str, "tune": (int, str), "readout": str, "max_length": int}
OPTIONS |= {"exact": bool, "image_size": int, "device": str}
_LISTS: dict[str, Any] = {
    "data": str,
    "target": (str, int),
    "protocol": str,
    "sources": int,
    "seeds": int,
    "selection": str,
}
_LISTS |= {"method": (str, dict), "correction": str} | OPTIONS
_KEYS: dict[str, Any] = {"name": str, "baseline": str, "trials": int, "rows": int, "metric": str}
_KEYS |= {"choose": bool, "save_models": bool, "settings": dict, "read": dict} | _LISTS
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


_MAX_ENTRIES = 1000


@dataclass(frozen=True)
class Study:
    """One table of a sweep. Its data is read when it is opened."""

    title: str
    data: str
    targets: Sequence[str]
    folder: Path  # where the targets' paths start
    reading: ReadOptions
    arguments: Mapping[str, Any]  # of `Experiment`
    entries: Sequence[Entry]
    seeds: Sequence[int]
    trials: int

    def open(self, callback: Callback | None = None) -> Experiment:
        """Read its data."""
        arguments = dict(self.arguments)
        source, target, arguments["protocol"] = open_data(
            [self.data], self.targets, arguments["protocol"], self.reading, self.folder
        )
        return Experiment(source, target, callback=callback, **arguments)


def studies_of(experiments: Sequence[Spec], folder: Path) -> list[list[Study]]:
    """Each experiment's, with all checked that can be without the data. Paths count from `folder`.

    Experiments share settings, so one is refused only if no method in the whole spec has it.
    """
    names = {method["name"] for each in experiments for method in _methods(checked(each), folder)}
    studies = [list(_studies(each, folder, sorted(names))) for each in experiments]
    titles = [study.title for own in studies for study in own]
    if twice := [title for title in titles if titles.count(title) > 1]:
        raise AfieldError(f"Two experiments would be called {twice[0]!r}. Give each its own name.")
    return studies


def _studies(spec: Spec, folder: Path, all_methods: Sequence[str]) -> Iterator[Study]:
    seeds, selection = spec.get("seeds", 1), spec.get("selection", SOURCE_ROWS)
    rules = list(RULES) if selection == "all" else list(map(find_rule, listed(selection)))
    corrections = [_located(name, folder) for name in listed(spec.get("correction", "auto"))]
    entries = list(islice(_entries(spec, folder, all_methods), _MAX_ENTRIES + 1))
    if len(entries) > _MAX_ENTRIES:
        raise _too_large()
    entries = labelled(entries, candidates=spec.get("choose", False))
    find_baseline(spec.get("baseline"), entries)
    for entry, correction in product(entries, corrections):
        Classifier(method=entry.method, correction=correction, **entry.options).check_settings()
    try:
        reading = ReadOptions(**spec.get("read", {}), purpose="fit")
    except TypeError:
        known = [
            key for key in vars(ReadOptions()) if key not in ("purpose", "remembered", "multilabel")
        ]
        raise AfieldError(f"Under [read], a spec takes {', '.join(known)}.") from None
    targets = list(map(str, listed(spec.get("target", []))))
    for point in _grid(
        {key: spec.get(key) for key in ("data", "protocol", "sources")} | {"rule": rules}
    ):
        data, protocol, count, rule = point.values()
        protocol = protocol and check_protocol(protocol.lower())
        about = [data + f" to {', '.join(targets)}" * bool(targets), protocol]
        about.append(count and f"{count} source{'s' * (count > 1)}")
        about.append(rule if len(rules) > 1 else None)
        yield Study(
            ": ".join(filter(None, [spec.get("name"), ", ".join(filter(None, about))])),
            str(folder / Path(data).expanduser())
            if Path(data).suffix
            else resolve_path(data, folder),
            targets,
            folder,
            reading,
            {
                "protocol": protocol,
                "sources": count,
                "selection": rule,
                "other_rules": [SOURCE_ROWS, ORACLE, *rules],  # The first two train nothing more.
                "baseline": spec.get("baseline"),
                "save_models": spec.get("save_models", False),
                "corrections": corrections,
                "rows": spec.get("rows"),
                "metric": find_metric(spec["metric"]) if "metric" in spec else None,
            },
            entries,
            range(seeds) if isinstance(seeds, int) else list(dict.fromkeys(seeds)),
            spec.get("trials", 1),
        )


def _entries(spec: Spec, folder: Path, others: Sequence[str]) -> Iterator[Entry]:
    methods, shared = _methods(spec, folder), _flat(spec.get("settings", {}))
    options = {key: spec[key] for key in OPTIONS if key in spec}
    if "encoder" in options:
        options["encoder"] = [resolve_path(each, folder) for each in listed(options["encoder"])]
    names = [*(method["name"] for method in methods), *others]
    for chosen, common in product(_grid(options), _grid(shared)):
        bases = make_methods(names, common, tuned=trains_layers(chosen.get("tune", 0)))
        for method, base in zip(methods, bases, strict=False):
            own = {key: value for key, value in method.items() if key not in ("name", "label")}
            label, fixed = str(method.get("label", "")), names_given(base, [*common, *own])
            yield from (Entry(with_settings(base, one), chosen, label, fixed) for one in _grid(own))


def _methods(spec: Spec, folder: Path) -> list[Spec]:
    """A method is a name, or a table with its `name`, any `label`, and settings of its own."""
    given = listed(spec.get("method", "auto"))
    methods = [each if isinstance(each, dict) else {"name": each} for each in given]
    if not all(isinstance(method.get("name"), str) for method in methods):
        raise AfieldError('Give each method its name, as in { name = "ddn", penalty = 5 }.')
    return [each | {"name": _located(each["name"], folder)} for each in methods]


def _located(name: str, folder: Path) -> str:
    """The path in a user's own `file.py:name` counts from the spec's folder."""
    return str(folder / Path(name).expanduser()) if ":" in name else name


def _flat(settings: Spec) -> Spec:
    """TOML reads `ddn.penalty = 5` as a table."""
    flat: Spec = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{name}": each for name, each in value.items()}
        else:
            flat[key] = value
    return flat


def _grid(axes: Spec) -> Iterator[Spec]:
    """Every way to take one value from each list."""
    lists = [listed(values) for values in axes.values()]
    if not all(lists):
        raise AfieldError("A list in the spec is empty. Give it a value, or leave its key out.")
    if prod(map(len, lists)) > _MAX_ENTRIES:
        raise _too_large()
    return (dict(zip(axes, values, strict=True)) for values in product(*lists))


def _too_large() -> AfieldError:
    return AfieldError(f"The grid has over {_MAX_ENTRIES:,} points. Use trials, a random search.")
