"""What the user settles about a source."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

Purpose = Literal["any", "fit", "predict"]


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The keywords of `afield.read`, which describes them."""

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
