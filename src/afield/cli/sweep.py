"""afield sweep."""

from typing import Annotated

from typer import Argument, Option

from afield.cli import options
from afield.cli.cluster_option import Ray
from afield.errors import AfieldError


def sweep(
    spec: Annotated[str, Argument(help="A TOML file of data, methods, settings and seeds.")],
    output: Annotated[str, Option("--output", "-o", help="The folder for the runs and tables.")],
    format: options.Format = None,
    ray: Ray = None,
    force: options.Force = False,
) -> None:
    """Run a grid or a random search.

    Run it again to do what is missing.
    """
    from afield.deploy.cluster import connected, spread
    from afield.io.output.tables import write_stdout
    from afield.research.evaluation import sweeps
    from afield.research.evaluation.evaluation import find_format

    shown = find_format(format or "table")
    with connected(ray):
        evaluation = sweeps.sweep(spec, output, spread=spread, force=force)
    if not evaluation.results:
        raise AfieldError(f"Every run failed. The first cause: {evaluation.failures[0].cause}")
    write_stdout(evaluation.formatted(shown) + "\n")
