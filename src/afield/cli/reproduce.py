"""afield reproduce."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from afield.cli import options
from afield.cli.cluster_option import Ray
from afield.errors import AfieldError

Names = list[str] | None


def reproduce(
    paper: Annotated[str, Argument(help="co4s or ddn.")],
    output: Annotated[
        str | None, Option("--output", "-o", help="The folder to fill; else reproduce-PAPER.")
    ] = None,
    show: Annotated[bool, Option("--list", help="Name the tables, and run nothing.")] = False,
    table: Annotated[Names, Option(help="Only this table; may be repeated.")] = None,
    data: Annotated[Names, Option(help="Only with this source data; may be repeated.")] = None,
    method: Annotated[Names, Option(help="Only this method; may be repeated.")] = None,
    small: Annotated[bool, Option("--small", help="A size for a laptop.")] = False,
    rows: options.Rows = None,
    seeds: Annotated[int | None, Option(min=1, help="How many seeds to run.")] = None,
    trials: Annotated[int | None, Option(min=1, help="How many settings to try.")] = None,
    encoder: Annotated[str | None, Option(help="An encoder in place of the paper's.")] = None,
    tune: Annotated[str | None, Option(help="How many of its layers to train, or all.")] = None,
    image_size: Annotated[int | None, Option(min=16, help="The side of images, in pixels.")] = None,
    settings: options.MethodSettings = None,
    device: options.Device = "auto",
    ray: Ray = None,
    force: options.Force = False,
) -> None:
    """Make a paper's tables and figures.

    The published values stand beside ours.
    """
    from afield.deploy.cluster import connected, spread
    from afield.io.output.tables import write_stdout
    from afield.research.reproduction import papers

    tables = papers.tables_of(paper)
    if show:
        echo("\n".join(tables))
        return
    if not (small or rows):
        echo("At full size this takes days and large downloads. --small fits a laptop.", err=True)
    changes = {"rows": rows, "seeds": seeds, "trials": trials, "encoder": encoder, "device": device}
    changes |= {"tune": tune and options.parse_tune(tune), "image_size": image_size}
    given = {key: value for key, value in changes.items() if value is not None}
    part = papers.Part(
        *(table or [], data or [], method or []),
        small=small,
        changes=given | {"settings": options.parse_settings(settings)},
    )
    folder = Path(output or f"reproduce-{paper.lower()}").expanduser()
    with connected(ray):
        made = papers.reproduce(paper, folder, part, spread, force=force)
    if all(each.failed for each in made):
        raise AfieldError(f"Nothing could be run. {made[0].notes[-1]}")
    write_stdout("\n\n".join([*(each.text() for each in made), f"Saved to {folder}.\n"]))
