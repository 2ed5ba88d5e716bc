"""The option `--ray [ADDRESS]`."""

import os
import re
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

Ray = Annotated[
    str | None,
    Option(
        "--ray",
        metavar="[ADDRESS]",
        help="Run on Ray: the cluster at HOST:PORT or auto, else one started on this machine.",
    ),
]

_ADDRESS = re.compile(r"auto|local|\w+://.+|(?:[\w.-]+|\[[\w:.%]+\]):\d+")


class RayCommand(TyperCommand):
    """A command whose `--ray` may stand alone. Typer has no option with an optional value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Give a bare `--ray` its value, so that it takes no other word for it."""
        words = list(args)
        for place, (word, following) in enumerate(zip(args, [*args[1:], ""], strict=False)):
            if word == "--":
                break
            if word == "--ray" and not _is_address(following):
                words[place] = "--ray=local"
        return super().parse_args(ctx, words)


def _is_address(word: str) -> bool:
    return bool(_ADDRESS.fullmatch(word)) and not os.path.lexists(word)
