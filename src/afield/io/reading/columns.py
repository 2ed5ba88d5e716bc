"""Decide which columns hold the inputs, the label and the domain."""

import logging
from dataclasses import dataclass

import polars as pl

from afield.errors import AfieldError, listing
from afield.io import names
from afield.io.formats.table import Table
from afield.io.inputs import Kind
from afield.io.options import ReadOptions
from afield.io.reading import guessing

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Roles:
    """What a table's columns are for."""

    kind: Kind
    inputs: tuple[str, ...]  # of a pair, the last is its second text
    label: str | None
    domain: str | None
    split: str | None
    likely_domains: tuple[str, ...]  # never taken unasked: a wrong one would harm the model
    ignored: tuple[str, ...]
    guessed: dict[str, str]  # by option, the header's names that were taken unasked


def find_roles(table: Table, sample: pl.DataFrame, options: ReadOptions) -> Roles:
    """Take the columns that the user named, then the standard names, then what is unambiguous."""
    options = options.recalling(sample.columns)
    finder = _Finder(table, sample, options)
    label = finder.take("label", options.label)
    domain = finder.take("domain", options.domain)
    split = finder.take("split", None)
    kind, inputs = finder.inputs()
    label = label or finder.guess_label()
    others = () if domain else tuple(guessing.likely_domains(finder.unused()))
    ignored = tuple(column for column in finder.free if column != names.FEATURES_BY)
    return Roles(kind, tuple(inputs), label, domain, split, others, ignored, finder.guessed)


class _Finder:
    def __init__(self, table: Table, sample: pl.DataFrame, options: ReadOptions) -> None:
        self.table, self.sample, self.options = table, sample, options
        named = {column for name in options.named_columns for column in self._matches(name)}
        self.free = [column for column in sample.columns if column not in named]
        self.guessed: dict[str, str] = {}

    def error(self, cause: str, remedy: str) -> AfieldError:
        columns = listing(self.sample.columns)
        return AfieldError(f"{self.table.name} {cause}; its columns are {columns}. {remedy}.")

    def take(self, role: str, asked: str | None) -> str | None:
        """Return the column that the user named, or else the free one that is called `role`."""
        option = f"`{role}=`"
        if asked is None:
            found = [column for column in self.free if names.name_key(column) == role]
        elif not (found := self._matches(asked)):
            if role == "label" and self.options.purpose == "predict":
                logger.warning("%s has no column %r, so no labels.", self.table.name, asked)
                return None
            raise self.error(f"has no column {asked!r}", f"Name one of them with {option}")
        if len(found) > 1:
            raise self.error(f"has several {role} columns", f"Name one exactly with {option}")
        self.free = [column for column in self.free if column not in found]
        return found[0] if found else None

    def inputs(self) -> tuple[Kind, list[str]]:
        options = self.options
        wants_text = bool(options.text_columns or options.text_pair)
        if wants_text and options.image:
            raise AfieldError("A model reads texts or images. Give `text=` or `image=`, not both.")
        if options.image:
            return "image", [str(self.take("image", options.image))]
        if not wants_text:
            features = self.take("afield_features", None) or self.take("features", None)
            if features and guessing.holds_vectors(self.sample[features]):
                return "features", [features]
        texts = [str(self.take("text", name)) for name in options.text_columns]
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
        self.free = [column for column in self.free if column not in texts]
        return ("pair", [*texts, pair]) if pair else (kind, texts)

    def guess_label(self) -> str | None:
        purpose = self.options.purpose
        # A file to predict may have lost its label column, and what is left is not it.
        found = guessing.likely_labels(
            self.unused(), has_header=self.table.has_header, maybe_none=purpose == "predict"
        )
        if len(found) == 1:
            return self._guess(found[0], "label")
        if purpose != "fit":
            return None
        if self.table.hidden:
            raise AfieldError(
                f"{self.table.name} has no classes. Put its images in a folder for each."
            )
        if found:
            raise AfieldError(
                f"{self.table.name} has no column 'label', and each of {listing(found)} could be "
                "it. Name one with `label=`, and the domain, if there is one, with `domain=`."
            )
        remedy = ", or give the character before it with `delimiter=`" * (self.sample.width == 1)
        raise self.error("has no label column", f"Name it with `label=`{remedy}")

    def unused(self) -> list[pl.Series]:
        return [self.sample[column] for column in self.free]

    def _guess_inputs(self) -> tuple[Kind, list[str]]:
        by_key = {names.name_key(column): column for column in self.free}
        for first, second in names.PAIRS:
            if first in by_key and second in by_key and not self.options.text_pair:
                return "pair", [by_key[first], by_key[second]]
        texts, images = guessing.likely_inputs(self.unused())
        if len(images) == 1 and not texts:
            return "image", [self._guess(images[0], "image")]
        if len(texts) == 1 and not images:
            return "text", [self._guess(texts[0], "text")]
        raise self.error(
            "has several columns that could be the input" if texts or images else "has no text",
            "Name the input with `text=` (several columns are joined) or `image=`",
        )

    def _matches(self, name: str) -> list[str]:
        columns = self.sample.columns
        if name in columns:
            return [name]
        found = [column for column in columns if names.name_key(column) == names.name_key(name)]
        return found or [column for place, column in enumerate(columns, 1) if str(place) == name]

    def _guess(self, column: str, role: str) -> str:
        self.free.remove(column)
        if self.table.has_header and not self.table.hidden:
            self.guessed[role] = column
        if self.sample.width > 1 and not self.table.hidden:
            logger.warning(
                "%s: taking %r as the %s; `%s=` names another.", self.table.name, column, role, role
            )
        return column
