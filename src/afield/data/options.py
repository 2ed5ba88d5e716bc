"""What the user settles about a source."""

from collections.abc import Sequence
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

    @property
    def text_columns(self) -> list[str]:
        """The text columns that the user named."""
        return [self.text] if isinstance(self.text, str) else list(self.text or ())

    @property
    def named_columns(self) -> list[str]:
        """Every column that the user named."""
        others = (self.text_pair, self.image, self.label, self.domain)
        return self.text_columns + [name for name in others if name is not None]
