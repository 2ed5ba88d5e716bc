"""The options that settle how DATA is read."""

from typing import Annotated

from typer import Option

from afield.io.options import ReadOptions


def reading_options(
    text: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="The text column; several are joined.")
    ] = None,
    text_pair: Annotated[
        str | None, Option(metavar="COLUMN", help="The column of a pair's second text.")
    ] = None,
    image: Annotated[
        str | None, Option(metavar="COLUMN", help="The column of images or their paths.")
    ] = None,
    label: Annotated[str | None, Option(metavar="COLUMN", help="The label column.")] = None,
    domain: Annotated[
        str | None, Option(metavar="COLUMN", help="The column that says where a row is from.")
    ] = None,
    delimiter: Annotated[str | None, Option(help="A character, tab, or none.")] = None,
    no_header: Annotated[bool, Option("--no-header", help="The first row is data.")] = False,
    sheet: Annotated[str | None, Option(help="A workbook's sheet, by name or number.")] = None,
    split: Annotated[str | None, Option(help="The split to read, such as train, or all.")] = None,
) -> ReadOptions:
    """What settles how DATA is read."""
    return ReadOptions(**locals())
