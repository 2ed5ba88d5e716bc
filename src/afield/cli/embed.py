"""afield embed."""

from dataclasses import replace
from typing import Annotated, Any

from typer import Option, echo

from afield.cli import options
from afield.data.options import ReadOptions


@options.with_options(encoding=options.encoding_options, reading=options.reading_options)
def embed(
    data: options.Data,
    output: Annotated[str, Option("--output", "-o", help="The table to write, best as .parquet.")],
    encoding: dict[str, Any],
    reading: ReadOptions,
) -> None:
    """Add a column of features to the data. The other commands take the result as their data."""
    from afield.data.atomic import check_writable
    from afield.data.reading import open_source
    from afield.data.writing import open_output
    from afield.deploy.embedding import write_features
    from afield.encoders.choice import EncoderOptions

    check_writable(output, data)
    with (
        open_output(output) as writer,
        open_source(data, replace(reading, purpose="predict")) as source,
    ):
        made_by = write_features(source, EncoderOptions(**encoding), writer)
    echo(f"Wrote {source.rows:,} rows to {output}, with {made_by}")
