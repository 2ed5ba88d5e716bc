"""What the user settles about a source."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from afield.errors import AfieldError, listing
from afield.io.names import ALL_SPLITS, name_key

Purpose = Literal["any", "fit", "predict"]
_INPUTS = ("text", "text_pair", "image")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The keywords of `afield.read`, which describes them, and the `columns` that fit was given."""

    text: str | Sequence[str] | None = None
    text_pair: str | None = None
    image: str | None = None
    label: str | None = None
    domain: str | None = None
    delimiter: str | None = None
    no_header: bool = False
    sheet: str | int | None = None
    split: str | None = None
    purpose: Purpose = "any"
    remembered: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """A column may be given as a number, which is matched as text."""
        if self.text is not None:
            texts = self.text if isinstance(self.text, Iterable) else str(self.text)
            vars(self)["text"] = [texts] if isinstance(texts, str) else list(map(str, texts))
        for option in ("text_pair", "image", "label", "domain", "split"):
            if (value := getattr(self, option)) is not None:
                vars(self)[option] = str(value)

    @property
    def text_columns(self) -> list[str]:
        """The text columns that the user named."""
        return list(self.text or ())

    @property
    def named_columns(self) -> list[str]:
        """Every column that the user named."""
        others = (self.text_pair, self.image, self.label, self.domain)
        return self.text_columns + [name for name in others if name is not None]

    @property
    def columns(self) -> dict[str, Any]:
        """The options that name a column."""
        named = {option: getattr(self, option) for option in (*_INPUTS, "label", "domain")}
        return {option: column for option, column in named.items() if column}

    def recalling(self, header: Iterable[str]) -> "ReadOptions":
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
