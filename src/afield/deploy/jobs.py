"""From a command's arguments to a job, in this process or on Ray."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path

from afield.deploy.batch.job import Job, check_destination, open_destination
from afield.deploy.cluster.connection import connected
from afield.deploy.cluster.ray_job import RayJob
from afield.deploy.cluster.shard_source import ShardSource
from afield.io.formats.parquet import Shards, is_parquet, open_shards, with_shards
from afield.io.options import ReadOptions
from afield.io.reading import Source, open_source


@contextmanager
def open_job(
    data: Sequence[str],
    options: ReadOptions,
    output: str | None,
    address: str | None,
    protected: Sequence[str | Path] = (),
    *,
    force: bool = False,
) -> Iterator[Job]:
    """Check the data, and that the output replaces no input and nothing `protected`."""
    items = with_shards(data)
    files = [file for item in items if isinstance(item, Shards) for file in item.files]
    check_destination(output, [*data, *files, *protected], force=force)
    # Ray prints news of its workers on standard output, where the table may be going.
    stdout = sys.stdout
    with ExitStack() as stack:
        if address is not None:
            stack.enter_context(redirect_stdout(sys.stderr))
        source: Source
        if address is not None and (tables := _all_parquet(items)):
            stack.enter_context(connected(address))
            source = ShardSource(tables, options)
        else:
            source = stack.enter_context(open_source(items, options))
            stack.enter_context(connected(address))
        with redirect_stdout(stdout):
            destination = stack.enter_context(open_destination(output, source, force=force))
        yield (Job if address is None else RayJob)(source, destination)


def _all_parquet(items: Sequence[str | Shards]) -> list[Shards]:
    """Each as shards, or none if one is anything else."""
    paths = [Path(item) for item in items if not isinstance(item, Shards)]
    if not all(is_parquet(path) and os.path.isfile(path) for path in paths):  # noqa: PTH113
        return []
    return [
        item if isinstance(item, Shards) else open_shards(str(Path(item)), [Path(item)])
        for item in items
    ]
