"""Arguments and options that several commands share."""

import functools
import inspect
import logging
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from afield.errors import AfieldError

if TYPE_CHECKING:
    from afield.classifier import Classifier

log = logging.getLogger(__name__)

Command = Callable[..., None]

Data = Annotated[
    list[str],
    Argument(
        metavar="DATA...",
        help="A table, an image folder, a benchmark's name, or - for standard input. Several are "
        "several domains.",
    ),
]
Model = Annotated[str, Argument(metavar="MODEL", help="A folder that fit or adapt wrote.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Correction = Annotated[
    str | None,
    Option(
        help="auto, safe, none, mean, median, random, random-scaled, t3a, lame, em or file.py:name."
    ),
]
Balance = Annotated[
    list[str] | None, Option(metavar="SHARES", help="The known class shares, such as a=0.9,b=0.1.")
]
MethodSettings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting of the method.")
]
Labels = Annotated[
    list[str] | None,
    Option(metavar="TABLE", help="Your labels for some rows of DATA; may be repeated."),
]
MinAccuracy = Annotated[
    float | None,
    Option(metavar="P", help="Accept only rows that reach this accuracy, such as 0.95."),
]
Force = Annotated[
    bool, Option("--force", help="Replace the output, even if it is not as afield wrote it.")
]
Format = Annotated[str | None, Option(help="table, json, csv, markdown or latex.")]
Rows = Annotated[int | None, Option(min=1, help="Use at most this many rows of each domain.")]
Seed = Annotated[int, Option(help="The random seed.")]
Tune = Annotated[str, Option(help="How many upper layers to train, all, or auto: where it pays.")]
WithEncoder = Annotated[
    bool, Option("--with-encoder", help="Save the encoder too, for a machine with no network.")
]


def encoding_options(
    encoder: Annotated[str, Option(help="A Hugging Face id, timm/NAME or a folder.")] = "auto",
    readout: Annotated[str, Option(help="Layers and pooling, such as 8:mean.")] = "auto",
    max_length: Annotated[int | None, Option(min=1, help="The most tokens read of a text.")] = None,
    exact: Annotated[bool, Option("--exact", help="Use no approximation.")] = False,
    device: Device = "auto",
    image_size: Annotated[int | None, Option(min=16, help="The side of images, in pixels.")] = None,
) -> dict[str, Any]:
    """The encoder's keywords for `Classifier`."""
    return dict(locals())


def with_options(**groups: Callable[..., Any]) -> Callable[[Command], Command]:
    """Give a command each group's options, and pass it the group's result under that keyword."""
    signatures = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            built = {
                name: group(**{option: given.pop(option) for option in signatures[name]})
                for name, group in groups.items()
            }
            command(**given, **built)

        own = [p for p in inspect.signature(command).parameters.values() if p.name not in groups]
        every = own + [p for parameters in signatures.values() for p in parameters.values()]
        vars(run)["__signature__"] = inspect.Signature(
            [p.replace(kind=p.KEYWORD_ONLY) for p in every]
        )
        run.__annotations__ = {p.name: p.annotation for p in every}
        return run

    return decorate


def parse_pairs(items: Iterable[str], option: str, example: str) -> dict[str, str]:
    """Read `KEY=VALUE` items."""
    pairs: dict[str, str] = {}
    for item in items:
        key, equals, value = (part.strip() for part in item.rpartition("="))
        if not (key and equals) or key in pairs:
            raise AfieldError(f"{option} takes each name once, as in {example}, not {item!r}.")
        pairs[key] = value
    return pairs


def parse_settings(items: list[str] | None) -> dict[str, str]:
    """Read the values of `--set`."""
    return parse_pairs(items or [], "--set", "steps=200 (a sweep compares several values)")


def parse_balance(texts: list[str] | None) -> dict[str, Any] | None:
    """Read `a=0.9,b=0.1`, in one option or several. A class's name may hold a comma."""
    if not texts:
        return None
    between = re.compile(r"(?:(?<=[\d%])|(?<=\d\.))\s*[,;](?=.*=)")
    items = [item for text in texts for item in between.split(text.rstrip(",; "))]
    return parse_pairs(items, "--balance", "a=0.9,b=0.1")


def parse_tune(text: str) -> int | str:
    """A number of layers, or a word."""
    return int(text) if text.isdecimal() else text.lower()


def choose_correction(model: "Classifier", correction: str | None) -> "Classifier":
    """A loaded model with the correction that was asked for. An unknown one is refused at once."""
    from afield.adaptation.registry import check_correction

    model.set_params(correction=correction or model.correction)
    if check_correction(model.correction) not in ("auto", "safe") and correction:
        if model.model_.labels_learnt:
            log.warning("The correction %s cannot use the labels that adapt learnt.", correction)
        return model.with_model(model.model_.unadapted)
    return model


def stays_as_adapted(model: "Classifier", correction: str | None, balance: object) -> bool:
    """An adapted model is used as it is, unless an option asks for a new correction."""
    return model.adapted_ and not (correction or balance)
