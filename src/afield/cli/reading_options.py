"""The options that settle how DATA is read."""

import inspect
from typing import Annotated, Any

from typer import Option

from afield.errors import AfieldError
from afield.io.options import ReadOptions


def reading_options(
    text: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="The text column; several are joined.")
    ] = None,
    text_pair: Annotated[
        str | None, Option(metavar="COLUMN", help="The column of a pair's second text.")
    ] = None,
    image: Annotated[
        str | None, Option(metavar="COLUMN", help="The column of images, their paths or ids.")
    ] = None,
    image_folder: Annotated[
        str | None, Option(metavar="FOLDER", help="The folder that holds those images.")
    ] = None,
    label: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="The label column; repeat it for several.")
    ] = None,
    label_separator: Annotated[
        str | None, Option(help="What joins several labels in a cell, or none.")
    ] = None,
    domain: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that says where a row is from.")
    ] = None,
    where: Annotated[
        list[str] | None, Option(metavar="COLUMN=VALUE", help="Read only the rows with this value.")
    ] = None,
    delimiter: Annotated[str | None, Option(help="A character, tab, or none.")] = None,
    no_header: Annotated[bool, Option("--no-header", help="The first row is data.")] = False,
    sheet: Annotated[str | None, Option(help="A workbook's sheet, by name or number.")] = None,
    split: Annotated[str | None, Option(help="The split to read, such as train, or all.")] = None,
) -> ReadOptions:
    """What settles how DATA is read."""
    given: dict[str, Any] = dict(locals())
    given["where"] = _parse_where(where) if where else None
    return ReadOptions(**given)


def as_arguments(reading: ReadOptions) -> list[str]:
    """The options again, so that another command reads the data as this one did."""
    where = [
        f"{column}={value}" for column, values in (reading.where or {}).items() for value in values
    ]
    arguments = []
    for name in inspect.signature(reading_options).parameters:
        option, value = (
            f"--{name.replace('_', '-')}",
            where if name == "where" else getattr(reading, name),
        )
        if value is True:
            arguments.append(option)
        elif value:
            arguments += [
                f"{option}={item}" for item in (value if isinstance(value, list) else [value])
            ]
    return arguments


def _parse_where(conditions: list[str]) -> dict[str, list[str]]:
    """Values given for one column are alternatives."""
    where: dict[str, list[str]] = {}
    for condition in conditions:
        column, equals, value = condition.partition("=")
        if not (column.strip() and equals):
            raise AfieldError(
                f"--where takes COLUMN=VALUE, such as answer=accept, not {condition!r}."
            )
        where.setdefault(column.strip(), []).append(value)
    return where
