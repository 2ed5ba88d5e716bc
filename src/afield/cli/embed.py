"""afield embed."""

from dataclasses import replace
from typing import Annotated, Any

from typer import Option, echo

from afield.cli import options
from afield.cli.cluster_option import Ray
from afield.cli.reading_options import reading_options
from afield.io.options import ReadOptions


@options.with_options(encoding=options.encoding_options, reading=reading_options)
def embed(
    data: options.Data,
    output: Annotated[
        str, Option("--output", "-o", help="The table to write, best as .parquet, or FOLDER/.")
    ],
    encoding: dict[str, Any],
    reading: ReadOptions,
    ray: Ray = None,
    force: options.Force = False,
) -> None:
    """Add a column of features to the data. The other commands take the result as their data."""
    from afield.deploy.batch.embedding import write_features
    from afield.deploy.jobs import open_job
    from afield.encoders.choice import EncoderOptions

    with open_job(data, replace(reading, purpose="predict"), output, ray, force=force) as job:
        made_by = write_features(job, EncoderOptions(**encoding))
    echo(f"Wrote {job.source.rows:,} rows to {output}, with {made_by}")
