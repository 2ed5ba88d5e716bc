"""afield serve."""

from typing import Annotated

from typer import Option

from afield.cli import options
from afield.deploy.server.limits import Limits
from afield.errors import require_extra


def limit_options(
    max_body_mb: Annotated[int, Option(min=1, help="A request's size.")] = Limits.body_mb,
    max_rows: Annotated[int, Option(min=1, help="Inputs in a request.")] = Limits.rows,
    max_queue: Annotated[int, Option(min=1, help="Requests waiting or running.")] = Limits.queue,
    max_domains: Annotated[int, Option(min=0, help="Domains that are kept.")] = Limits.domains,
    max_megapixels: Annotated[int, Option(min=1, help="An image's size.")] = Limits.megapixels,
    max_read_seconds: Annotated[
        int, Option(min=1, help="The time for a request's body to arrive.")
    ] = Limits.read_seconds,
) -> Limits:
    """How much the server takes on."""
    return Limits(max_body_mb, max_rows, max_queue, max_domains, max_megapixels, max_read_seconds)


@options.with_options(limits=limit_options)
def serve(
    model: options.Model,
    limits: Limits,
    host: Annotated[str, Option(help="Any address but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    token_file: Annotated[
        str | None, Option(help="A file that holds the bearer token; or set AFIELD_TOKEN.")
    ] = None,
    state: Annotated[
        str | None, Option(help="A folder that keeps the domains' corrections over a restart.")
    ] = None,
    half_life: Annotated[
        int | None, Option(min=1, help="A domain's row counts half as much this many rows later.")
    ] = None,
    device: options.Device = "auto",
) -> None:
    """Answer predictions over HTTP.

    It corrects for each domain as its inputs arrive.
    """
    require_extra("serve", "The server")
    from afield.deploy.server import running

    running.serve(
        model,
        host,
        port,
        limits,
        token_file=token_file,
        state=state,
        half_life=half_life,
        device=device,
    )
