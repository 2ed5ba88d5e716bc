"""Pieces of work through Ray Data, with their results in order.

A row of the dataset is a whole piece, pickled: afield reads and writes the tables itself, so that
their columns and types come out as they do on one machine.
"""

import logging
import pickle
import warnings
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from afield.deploy.cluster.capacity import Capacity
from afield.deploy.cluster.worker import RETRIES, Assignment, carry_out, failure_of

# A dataset cannot grow, so pieces that hold their own rows go in waves of this size.
_WAVE_BYTES = 2**27


def in_order(assignment: Assignment, items: Iterable[Any], capacity: Capacity) -> Iterator[Any]:
    """Yield the function's result for each item, once, however many workers die on the way."""
    import ray
    import ray.cloudpickle

    boxed = [ray.put(assignment)]
    dumps: Any = ray.cloudpickle.dumps  # only Ray's pickler keeps a reference usable
    calls = (dumps((boxed, capacity.threads, item)) for item in items)
    for wave in _waves(calls):
        with _quiet(), closing(_outcomes(_dataset(wave, capacity))) as outcomes:
            yield from (outcome.deliver() for outcome in outcomes)


def _waves(calls: Iterable[bytes]) -> Iterator[list[bytes]]:
    wave: list[bytes] = []
    size = 0
    for call in calls:
        wave.append(call)
        size += len(call)
        if size >= _WAVE_BYTES:
            yield wave
            wave, size = [], 0
    if wave:
        yield wave


def _dataset(wave: list[bytes], capacity: Capacity) -> Any:
    import ray.data

    pieces = ray.data.from_items(wave, override_num_blocks=len(wave))
    context = pieces.context  # the dataset's own copy
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    context.raise_original_map_exception = True
    context.issue_detectors_config.detectors = []  # one of them calls the dashboard
    context.execution_no_progress_timeout_s = -1  # a large encoder's piece may take any time
    placement: dict[str, Any] = {"max_retries": RETRIES}
    if capacity.gpus:  # an actor keeps the encoder on its GPU from piece to piece
        pool = ray.data.ActorPoolStrategy(min_size=1, max_size=min(capacity.slots, len(wave)))
        placement = {"compute": pool, "num_gpus": capacity.gpus, "max_task_retries": RETRIES}
    run: Any = _Actor if capacity.gpus else _run_block
    with warnings.catch_warnings():
        # Ray Data has no other bound on retries, and a piece may kill every worker that takes it.
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
        return pieces.map_batches(
            run, batch_size=1, batch_format="pyarrow", num_cpus=capacity.cpus, **placement
        )


def _outcomes(dataset: Any) -> Generator[Any, None, None]:
    from ray.exceptions import RayError

    try:
        for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
            yield from (pickle.loads(cell.as_buffer()) for cell in block["outcome"])
    except RayError as error:
        raise failure_of(error) from None


def _run_block(block: Any) -> Any:
    import pyarrow as pa  # type: ignore[import-untyped]

    calls = (pickle.loads(cell.as_buffer()) for cell in block["item"])
    outcomes = [pickle.dumps(carry_out(*call)) for call in calls]
    return pa.table({"outcome": pa.array(outcomes, pa.large_binary())})


class _Actor:
    __call__ = staticmethod(_run_block)


@contextmanager
def _quiet() -> Iterator[None]:
    """Keep Ray Data's commentary off standard error. Its log file still gets it."""
    import ray.data  # noqa: F401 (which sets up the handler)

    consoles = [h for h in logging.getLogger("ray.data").handlers if h.name == "console"]
    for console in consoles:
        console.addFilter(_never)
    try:
        yield
    finally:
        for console in consoles:
            console.removeFilter(_never)


def _never(_: logging.LogRecord) -> bool:
    return False
