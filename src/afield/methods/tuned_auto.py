"""The method `auto` on an encoder that is fine-tuned."""

from dataclasses import dataclass
from typing import ClassVar

from afield.heads.auto import Auto
from afield.heads.method import Needs
from afield.methods.objective import Objective


@dataclass(frozen=True, kw_only=True)
class TunedAuto(Objective):
    """What `auto` is with `tune`: ERM. No domain can be held out from a tuned encoder."""

    name: ClassVar[str] = Auto.name
    needs: ClassVar[Needs] = Auto.needs
