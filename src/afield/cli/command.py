"""What every command shares: no option is lost, and messages spell options as they are typed."""

import re
from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperOption

from afield.cli.cluster_option import RayCommand
from afield.errors import AfieldError

_KEYWORD = re.compile(r"`([a-z_]+)=([^`]*)`")
_OTHER_SPELLINGS = {"random_state": "seed", "domains": "domain", "settings": "set"}


class _RefusesRepeats(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Typer would keep the last value of a repeated option, and drop the others."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            single = isinstance(option, TyperOption) and not (option.multiple or option.is_flag)
            if single and count > 1:
                raise AfieldError(f"{option.opts[0]} is given {count} times. Give it once.")
        return super().parse_args(ctx, args)


class Command(RayCommand, _RefusesRepeats):
    """An option either joins its repeats or refuses them."""


def with_option_names(message: str) -> str:
    """The library names keywords, as in `text=` or `method=erm`; here they are options."""

    def option(keyword: re.Match[str]) -> str:
        name, value = _OTHER_SPELLINGS.get(keyword[1], keyword[1]), keyword[2].strip("\"'")
        return f"--{name.replace('_', '-')} {'' if value == 'True' else value}".strip()

    return _KEYWORD.sub(option, message)
