"""Decide which columns hold the inputs, the labels and the domain."""

import logging
from dataclasses import dataclass
from typing import Any

import polars as pl

from afield.errors import AfieldError, listing
from afield.io import names
from afield.io.formats.table import Table
from afield.io.inputs import Kind
from afield.io.labels import label_key
from afield.io.options import ReadOptions
from afield.io.reading import guessing
from afield.io.reading.cells import label_texts, paths_in, with_paths
from afield.io.reading.image_files import ImageFiles

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Roles:
    """What a table's columns are for."""

    kind: Kind
    inputs: tuple[str, ...]  # of a pair, the last is its second text
    labels: tuple[str, ...]
    domain: str | None
    split: str | None
    where: dict[str, set[str]]  # by column, the `label_key` of each value whose rows are kept
    verdicts: tuple[str, ...]  # columns that seem to accept or reject each row's label
    paths: tuple[str, ...]  # those of the above that lie inside another column
    likely_domains: tuple[str, ...]  # never taken unasked: a wrong one would harm the model
    ignored: tuple[str, ...]
    guessed: dict[str, Any]  # by option, the header's names that were taken unasked
    images: ImageFiles | None


def find_roles(table: Table, sample: pl.DataFrame, options: ReadOptions) -> Roles:
    """Take the columns that the user named, then the standard names, then what is unambiguous."""
    finder = _Finder(table, sample, options)
    options = finder.options
    labels = finder.named_labels()
    domain = finder.take("domain", options.domain)
    split = finder.take("split", None)
    where = {
        finder.find("where", column): set(map(label_key, values))
        for column, values in (options.where or {}).items()
    }
    kind, inputs = finder.inputs()
    split = split or finder.guess_split()
    labels = labels or finder.guess_labels(inputs)
    unused = [column for column in finder.unused() if column.name not in where]
    nested = finder.unused(nested=True) if set(labels) & set(finder.paths) else []
    verdicts = [
        column.name
        for column in unused + nested
        if labels and column.name not in where and guessing.holds_verdicts(column)
    ]
    unused = [column for column in unused if column.name not in verdicts]
    used = [*inputs, *labels, domain, *where, *verdicts]
    paths = [path for path in finder.paths if path in used]
    if kind == "image" and finder.sample[inputs[0]].dtype in (pl.String, pl.Int64):
        finder.images.choose_lookup(label_texts(finder.sample[inputs[0]]))
    return Roles(
        kind=kind,
        inputs=tuple(inputs),
        labels=tuple(labels),
        domain=domain,
        split=split,
        where=where,
        verdicts=tuple(verdicts),
        paths=tuple(paths),
        likely_domains=() if domain or table.hidden else tuple(guessing.likely_domains(unused)),
        ignored=tuple(
            column.name
            for column in unused
            if column.name != names.FEATURES_BY
            and not any(path.startswith(f"{column.name}.") for path in paths)
        ),
        guessed=finder.guessed,
        images=finder.images if kind == "image" else None,
    )


class _Finder:
    def __init__(self, table: Table, sample: pl.DataFrame, options: ReadOptions) -> None:
        self.table, self.header = table, sample.columns
        paths = dict.fromkeys([*options.known_columns, *(options.where or ()), *paths_in(sample)])
        deep = with_paths(sample, list(paths))
        self.paths = [c.name for c in deep[:, sample.width :] if c.null_count() < sample.height]
        self.sample = pl.DataFrame([deep[name] for name in self.header + self.paths])
        self.options = options = options.with_remembered(self.sample.columns)
        named = {column for name in options.named_columns for column in self._matches(name)}
        self.free = [column for column in self.sample.columns if column not in named]
        self.images = ImageFiles(table, options.image_folder)
        self.guessed: dict[str, Any] = {}

    def error(self, cause: str, remedy: str) -> AfieldError:
        columns = listing(self.sample.columns, 30)
        return AfieldError(f"{self.table.name} {cause}; its columns are {columns}. {remedy}.")

    def find(self, option: str, asked: str) -> str:
        """Return the column that the user named."""
        if not (found := self._matches(asked)):
            raise self.error(f"has no column {asked!r}", f"Name one of them with `{option}=`")
        return self._only(found, option)

    def take(self, role: str, asked: str | None) -> str | None:
        """Return the column that the user named, or else the free one that is called `role`."""
        if asked is not None:
            return self.find(role, asked)
        found = [column for column in self.free if names.name_key(column) == role]
        self._use(found)
        return self._only(found, role) if found else None

    def guess_split(self) -> str | None:
        found = [column.name for column in self.unused() if guessing.holds_splits(column)]
        self._use(found)
        return found[0] if found else None

    def named_labels(self) -> list[str]:
        asked = self.options.label_columns
        missing = [name for name in asked if not self._matches(name)]
        if missing and self.options.purpose == "predict":
            logger.warning("%s has no column %s, so no labels.", self.table.name, listing(missing))
            return []
        found = [self.take("label", name) for name in asked] or [self.take("label", None)]
        return self._with_repeats(list(filter(None, found)))

    def inputs(self) -> tuple[Kind, list[str]]:
        options = self.options
        wants_text = bool(options.text_columns or options.text_pair)
        if wants_text and (options.image or options.image_folder):
            raise AfieldError("A model reads texts or images. Give `text=` or `image=`, not both.")
        if options.image or options.image_folder:
            return "image", [self.take("image", options.image) or self._guess_inputs()[1][0]]
        if not wants_text:
            features = self.take("afield_features", None) or self.take("features", None)
            if features and guessing.holds_vectors(self.sample[features]):
                return "features", [features]
        texts = [self.find("text", name) for name in options.text_columns]
        if not texts and (text := self.take("text", None)):
            texts = [text]
        if not wants_text and (image := self.take("image", None)):
            if texts:
                raise self.error("has texts and images", "Choose with `text=` or `image=`")
            return "image", [image]
        pair = self.take("text_pair", options.text_pair)
        kind: Kind = "text"
        if not texts:
            kind, texts = self._guess_inputs()
        self._use(texts)
        return ("pair", [*texts, pair]) if pair else (kind, texts)

    def guess_labels(self, inputs: list[str]) -> list[str]:
        purpose = self.options.purpose
        # A file to predict may have lost its label column, and what is left is not it.
        columns = guessing.likely_labels(
            self.unused(), has_header=self.table.has_header, maybe_none=purpose == "predict"
        )
        paths = guessing.named_label_paths(self.unused(nested=True))
        # Around nested inputs, the plain columns are a tool's own records.
        is_named = any(names.name_key(column) in names.LABEL for column in columns)
        prefers_paths = paths and inputs[0] in self.paths and not is_named
        found = paths if prefers_paths or not columns else columns
        found = list(dict.fromkeys(self._same_heading(name)[0] for name in found))
        if len(found) == 1 or guessing.are_one_hot([self.sample[name] for name in found]):
            return self._with_repeats(self._guess(found, "label"))
        if purpose != "fit":
            return []
        if self.table.hidden:
            raise AfieldError(
                f"{self.table.name} has no classes. Put its files in a folder for each."
            )
        if found:
            raise AfieldError(
                f"{self.table.name} has no column 'label', and each of {listing(found)} could be "
                "it. Name one with `label=`, or several if each is a label of 0 or 1; and the "
                "domain, if there is one, with `domain=`."
            )
        remedy = ", or give the character before it with `delimiter=`" * (len(self.header) == 1)
        raise self.error("has no label column", f"Name it with `label=`{remedy}")

    def unused(self, *, nested: bool = False) -> list[pl.Series]:
        if self.table.hidden:  # A folder's other column is only the path.
            return []
        return [self.sample[column] for column in self.free if (column in self.paths) == nested]

    def _guess_inputs(self) -> tuple[Kind, list[str]]:
        columns = self.unused()
        if not guessing.has_plain_input(columns):
            columns += self.unused(nested=True)
        by_key = {names.leaf_key(column.name): column.name for column in columns}
        wants_image = self.options.image_folder is not None
        for first, second in () if wants_image or self.options.text_pair else names.PAIRS:
            if first in by_key and second in by_key:
                return "pair", [by_key[first], by_key[second]]
        texts, images = guessing.likely_inputs(columns, self.images, wants_image=wants_image)
        if len(texts + images) == 1:
            kind: Kind = "text" if texts else "image"
            return kind, self._guess(texts + images, kind)
        raise self.error(
            f"has several columns that could be the input ({listing(texts + images)})"
            if texts or images
            else "has no text, and no column that names images in its folder",
            "Name the input with `text=` (several columns are joined), or with `image=` and "
            "perhaps `image_folder=`",
        )

    def _matches(self, name: str) -> list[str]:
        columns = self.sample.columns
        if name in columns:
            return [name]
        found = [column for column in columns if names.name_key(column) == names.name_key(name)]
        return found or [
            column for place, column in enumerate(self.header, 1) if str(place) == name
        ]

    def _only(self, found: list[str], option: str) -> str:
        if len(found) > 1:
            raise self.error(f"has several {option} columns", f"Name one exactly with `{option}=`")
        return found[0]

    def _use(self, columns: list[str]) -> None:
        self.free = [column for column in self.free if column not in columns]

    def _same_heading(self, name: str) -> list[str]:
        """The columns that the header calls as it does this one."""
        headings = self.table.style.headings
        same = [column for column in self.header if headings.get(column, "") == headings.get(name)]
        return same or [name]

    def _with_repeats(self, labels: list[str]) -> list[str]:
        labels = [column for name in labels for column in self._same_heading(name)]
        self._use(labels)
        return list(dict.fromkeys(labels))

    def _guess(self, columns: list[str], role: str) -> list[str]:
        self._use(columns)
        if self.table.has_header:
            self.guessed[role] = columns if len(columns) > 1 else columns[0]
        if self.sample.width > 1:
            note = "%s: taking %s as the %s; `%s=` names another."
            logger.warning(note, self.table.name, listing(columns), role, role)
        return columns
