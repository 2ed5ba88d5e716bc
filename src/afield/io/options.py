"""What the user settles about a source."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from afield.errors import AfieldError, listing
from afield.io.names import ALL_SPLITS, name_key

Purpose = Literal["any", "fit", "predict"]
NO_SEPARATOR = "none"
_INPUTS = ("text", "text_pair", "image")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The keywords of `afield.read`, which describes them, and what a model adds to them."""

    text: str | Sequence[str] | None = None
    text_pair: str | None = None
    image: str | None = None
    image_folder: str | os.PathLike[str] | None = None
    label: str | Sequence[str] | None = None
    label_separator: str | None = None
    domain: str | None = None
    where: Mapping[str, Any] | None = None
    delimiter: str | None = None
    no_header: bool = False
    sheet: str | int | None = None
    split: str | None = None
    purpose: Purpose = "any"
    remembered: Mapping[str, Any] = field(default_factory=dict)  # the `columns` that fit was given
    multilabel: bool | None = None  # whether a row may have several labels; None: the file tells

    def __post_init__(self) -> None:
        """A column may be given as a number, which is matched as text."""
        if self.text is not None:
            vars(self)["text"] = list(map(str, _as_list(self.text)))
        labels = list(dict.fromkeys(map(str, _as_list(self.label))))
        vars(self)["label"] = labels if len(labels) > 1 else next(iter(labels), None)
        for option in ("text_pair", "image", "domain", "split"):
            if (value := getattr(self, option)) is not None:
                vars(self)[option] = str(value)
        if self.where is not None:
            if not isinstance(self.where, Mapping):
                raise AfieldError("`where=` takes columns with values, as {'answer': 'accept'}.")
            vars(self)["where"] = {str(c): _as_list(v) or [None] for c, v in self.where.items()}
        if self.label_separator == "":
            raise AfieldError("`label_separator=` takes what stands between labels, or 'none'.")

    @property
    def text_columns(self) -> list[str]:
        """The text columns that the user named."""
        return _as_list(self.text)

    @property
    def label_columns(self) -> list[str]:
        """The label columns that the user named."""
        return _as_list(self.label)

    @property
    def named_columns(self) -> list[str]:
        """Every column that the user named for a role."""
        others = filter(None, (self.text_pair, self.image, self.domain))
        return [*self.text_columns, *self.label_columns, *others]

    @property
    def known_columns(self) -> list[str]:
        """Those, and the ones that the model remembers."""
        return self.named_columns + ReadOptions(**self.remembered).named_columns

    @property
    def columns(self) -> dict[str, Any]:
        """The options that say what the columns hold."""
        options = (*_INPUTS, "label", "label_separator", "domain")
        return {option: getattr(self, option) for option in options if getattr(self, option)}

    def with_remembered(self, header: Iterable[str]) -> "ReadOptions":
        """With the remembered columns that the table has, where the user named no others."""
        options, keys = self, set(map(name_key, header))
        for group in (_INPUTS, ("label",), ("domain",)):
            known = {option: name for option, name in self.remembered.items() if option in group}
            wanted = set(map(name_key, ReadOptions(**known).named_columns))
            free = keys - set(map(name_key, self.named_columns))
            if wanted <= free and not self.columns.keys() & group:
                options = replace(options, **known)
        return options


def splits_error(name: object, splits: Iterable[str]) -> AfieldError:
    """The refusal to mix a source's splits unasked, which would train on its test rows."""
    return AfieldError(
        f"{name} has the splits {listing(sorted(splits))}. Name one with `split=`, or read every "
        f"split with `split={ALL_SPLITS}`."
    )


def _as_list(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
