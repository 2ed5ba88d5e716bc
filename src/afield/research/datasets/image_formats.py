"""Turn each publisher's files into `domain/class/file`."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import polars as pl

from afield.errors import AfieldError
from afield.io.formats.parquet import parquet_table
from afield.io.images import IMAGE_SUFFIXES
from afield.progress import progress_bar
from afield.research.datasets.catalog import Benchmark


def inside(folder: Path, *names: str) -> Path:
    """Join names that came from outside, refusing any that lead out of `folder`."""
    for name in names:
        path = PureWindowsPath(name)  # which knows both separators, and drives
        if path.anchor or ".." in path.parts:
            raise AfieldError(f"the path {name[:100]!r} leads out of its folder")
    return folder.joinpath(*names)


def top_folder(folder: Path, target: Path, benchmark: Benchmark) -> None:
    """The archive has the right layout."""
    folder.rename(target)


def domain_net(folder: Path, target: Path, benchmark: Benchmark) -> None:
    """Each domain has its own archive. DomainBed drops the duplicates that it lists."""
    target.mkdir()
    for domain in benchmark.domains:
        (folder / domain).rename(target / domain)
    for line in (folder / "domain_net_duplicates.txt").read_text("utf-8").splitlines():
        if (duplicate := inside(target, line.strip())).is_file():
            duplicate.unlink()


def terra_incognita(folder: Path, target: Path, benchmark: Benchmark) -> None:
    """Sort the frames of four cameras by their annotations. One with two species goes in both."""
    kept = () if isinstance(benchmark.classes, int) else benchmark.classes
    for file in folder.glob("eccv_18_annotation_files/[!.]*_annotations.json"):
        part = json.loads(file.read_bytes())
        frames = {image["id"]: image for image in part["images"]}
        species = {category["id"]: category["name"] for category in part["categories"]}
        for annotation in part["annotations"]:
            frame, label = frames.get(annotation["image_id"]), species[annotation["category_id"]]
            domain = frame and f"location_{frame['location']}"
            if frame and domain in benchmark.domains and label in kept:
                original = inside(folder / "eccv_18_all_images_sm", frame["file_name"])
                shutil.copyfile(original, _new_file(target, str(domain), label, original.name))


def hub_images(folder: Path, target: Path, benchmark: Benchmark) -> None:
    """Write out the images that Parquet shards hold, under their own names where they have one."""
    with progress_bar(f"Unpacking {benchmark.name}", benchmark.rows, "image") as bar:
        for number, (image, domain, label) in enumerate(_hub_rows(folder)):
            name = Path(image["path"] or "").name
            file = _new_file(target, domain, label, name)
            if file.suffix.lower() not in IMAGE_SUFFIXES or file.exists():
                suffix = ".png" if image["bytes"].startswith(b"\x89PNG") else ".jpg"
                file = _new_file(target, domain, label, f"row_{number:06}{suffix}")
            file.write_bytes(image["bytes"])
            bar.update()


def _hub_rows(folder: Path) -> Iterator[tuple[Any, ...]]:
    for shard in sorted(folder.iterdir()):
        # The hub stores a class as a number, and its name in the file's metadata.
        features = json.loads(pl.read_parquet_metadata(shard)["huggingface"])["info"]["features"]
        named = [
            pl.col(column).replace_strict(dict(enumerate(features[column]["names"])))
            if "names" in features[column]
            else pl.col(column)
            for column in ("domain", "label")
        ]
        for frame in parquet_table(shard, shard.name).frames(256):
            yield from frame.select("image", *named).iter_rows()


def _new_file(target: Path, domain: str, label: str, name: str) -> Path:
    inside(target, domain, label).mkdir(parents=True, exist_ok=True)
    return inside(target, domain, label, name)
