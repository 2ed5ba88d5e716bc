"""Convert each publisher's files: texts to one table, and images to `domain/class/file`."""

import hashlib
import html
import json
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import polars as pl

from afield.errors import AfieldError
from afield.io.formats.parquet import parquet_table
from afield.io.images import IMAGE_SUFFIXES
from afield.progress import progress_bar
from afield.research.datasets.catalog import Benchmark

_SENTIMENTS = ("negative", "positive")  # in the order of the hub's class numbers
_RELATIONS = ("entailment", "neutral", "contradiction")  # likewise
_COLUMNS = ("text", "text_pair", "label", "domain", "split")


def _saved(read: Callable[[Path], pl.DataFrame]) -> Callable[[Path, Path, Benchmark], None]:
    """Make a preparation of a function that reads the unpacked files."""

    def prepare(folder: Path, target: Path, benchmark: Benchmark) -> None:
        rows = read(folder).drop_nulls("label")
        rows = rows.with_columns(pl.col("^text(_pair)?$").str.strip_chars())
        for column, value in (("domain", benchmark.name), ("split", benchmark.split)):
            if column not in rows.columns and value is not None:
                rows = rows.with_columns(pl.lit(value).alias(column))
        rows = _shuffled(rows.select(name for name in _COLUMNS if name in rows.columns))
        if benchmark.is_sampled:
            place = pl.int_range(pl.len()).over("split", "domain")
            size = pl.col("domain").replace_strict(dict(benchmark.domains), default=rows.height)
            rows = rows.filter((pl.col("split") != benchmark.split) | (place < size))
        rows.write_parquet(target)

    return prepare


def _shuffled(rows: pl.DataFrame) -> pl.DataFrame:
    """Order by a hash of the content, which is the same by any route and in any version."""
    keys = [hashlib.sha256(json.dumps(row).encode()).digest() for row in rows.iter_rows()]
    return rows.sort(pl.Series(keys, dtype=pl.Binary))


def _frame(rows: Iterator[tuple[str, ...]], *columns: str) -> pl.DataFrame:
    return pl.DataFrame(list(rows), dict.fromkeys(columns, pl.String), orient="row")


def _text(file: Path) -> str:
    return file.read_text("utf-8", errors="replace")


def _named(classes: tuple[str, ...]) -> pl.Expr:
    """Name the hub's class numbers; -1, for no gold label, becomes null."""
    return pl.col("label").replace_strict(dict(enumerate(classes)), default=None)


@_saved
def amazon(folder: Path) -> pl.DataFrame:
    """Its files look like XML, but do not parse as XML."""
    rows = (
        (html.unescape(review), label, file.parent.name.partition("_")[0])  # kitchen_&_housewares
        for label in _SENTIMENTS
        for file in folder.glob(f"sorted_data_acl/*/{label}.review")
        for review in re.findall("<review_text>(.*?)</review_text>", _text(file), re.DOTALL)
    )
    return _frame(rows, "text", "label", "domain")


@_saved
def sst2(folder: Path) -> pl.DataFrame:
    """A line is a tree such as `(3 (2 Good) (2 .))`, scored from 0 to 4; neutral ones are left."""
    rows = (
        (" ".join(re.findall(r"\(\d ([^()]+)\)", tree)).lower(), _SENTIMENTS[int(tree[1]) > 2])
        for tree in _text(folder / "trees/test.txt").split("\n")
        if tree and tree[1] != "2"
    )
    return _frame(rows, "text", "label")


@_saved
def imdb(folder: Path) -> pl.DataFrame:
    """A file is a review."""
    rows = (
        (_text(file), label)
        for label in _SENTIMENTS
        for file in folder.glob(f"aclImdb/test/{label[:3]}/[!.]*.txt")
    )
    return _frame(rows, "text", "label")


@_saved
def hub_sentiment(folder: Path) -> pl.DataFrame:
    """One file, of SST-2 or IMDB."""
    (file,) = folder.iterdir()
    read = pl.read_ndjson if file.suffix == ".jsonl" else pl.read_parquet
    return read(file.read_bytes()).select("text", _named(_SENTIMENTS))


@_saved
def pheme(folder: Path) -> pl.DataFrame:
    """A thread is `event/rumours/id/`, and only its first tweet is classified."""
    rows = (
        (json.loads(_text(file))["text"], label, file.parts[-5].removesuffix("-crash"))
        for label in ("rumour", "non-rumour")
        for file in folder.glob(f"pheme-rnr-dataset/*/{label}s/*/source-tweet/[!.]*.json")
    )
    return _frame(rows, "text", "label", "domain")


@_saved
def sick(folder: Path) -> pl.DataFrame:
    """One tab-separated table holds all splits."""
    table = (folder / "SICK.txt").read_bytes()
    rows = pl.read_csv(table, separator="\t", quote_char=None, infer_schema=False)
    return rows.filter(pl.col("SemEval_set").str.strip_chars() == "TEST").select(
        text="sentence_A",
        text_pair="sentence_B",
        label=pl.col("entailment_label").str.to_lowercase(),
    )


def _pairs(file: Path, **more: str) -> pl.DataFrame:
    """Read SNLI's and MNLI's format, where "-" stands for no gold label."""
    names = {"text": "sentence1", "text_pair": "sentence2", "label": "gold_label", **more}
    with file.open("rb") as lines:
        rows = (tuple(record[key] for key in names.values()) for record in map(json.loads, lines))
        return _frame(rows, *names).filter(pl.col("label") != "-")


def _hub_pairs(folder: Path, pattern: str, **more: str) -> pl.DataFrame:
    rows = pl.scan_parquet(sorted(folder.glob(pattern)), glob=False, hive_partitioning=False)
    return rows.select(_named(_RELATIONS), text="premise", text_pair="hypothesis", **more).collect()


@_saved
def snli(folder: Path) -> pl.DataFrame:
    """The test set."""
    return _pairs(folder / "snli_1.0/snli_1.0_test.jsonl")


@_saved
def hub_snli(folder: Path) -> pl.DataFrame:
    """The test set."""
    return _hub_pairs(folder, "test-*")


@_saved
def mnli(folder: Path) -> pl.DataFrame:
    """The training set and the matched dev set, whose genres are the domains."""
    return pl.concat(
        _pairs(folder / f"multinli_1.0/multinli_1.0_{name}.jsonl", domain="genre").with_columns(
            split=pl.lit(split)
        )
        for split, name in (("train", "train"), ("dev", "dev_matched"))
    )


@_saved
def hub_mnli(folder: Path) -> pl.DataFrame:
    """As `mnli`."""
    return pl.concat(
        _hub_pairs(folder, pattern, domain="genre").with_columns(split=pl.lit(split))
        for split, pattern in (("train", "train-*"), ("dev", "validation_matched-*"))
    )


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
