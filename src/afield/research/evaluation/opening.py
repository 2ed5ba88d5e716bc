"""Read the data that a command or a spec names, and settle what its target is."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from afield.errors import AfieldError
from afield.io.dataset import Dataset
from afield.io.labels import label_key
from afield.io.options import ReadOptions
from afield.io.reading import read_with
from afield.research.datasets import is_benchmark


def open_data(
    data: Sequence[str],
    targets: Sequence[str],
    protocol: str | None,
    reading: ReadOptions,
    folder: Path = Path(),
) -> tuple[Dataset, Dataset | str | None, str]:
    """The source, the target and the protocol: unless one is named, cross for other data.

    A target that is other data is looked for in `folder`.
    """
    reading = replace(reading, purpose="fit")
    source = read_with(list(data), reading)
    if protocol is None:
        # A domain may share its name with a folder or a benchmark.
        domains = set() if source.domains is None else set(map(label_key, set(source.domains)))
        others = [name for name in targets if label_key(name) not in domains]
        is_data = any(Path(placed(name, folder)).exists() or is_benchmark(name) for name in others)
        protocol = "cross" if is_data else "lodo"
    if targets and protocol.lower() == "cross":
        paths = [placed(name, folder) for name in targets]
        return source, read_with(paths, replace(reading, split=None)), "cross"
    if len(targets) > 1:
        raise AfieldError("Name one domain as the target, or none to test on each in turn.")
    return source, targets[0] if targets else None, protocol.lower()


def placed(name: str, folder: Path) -> str:
    """The file or folder of this name in `folder`, or else the name."""
    path = folder / Path(name).expanduser()
    return str(path) if path.exists() else name
