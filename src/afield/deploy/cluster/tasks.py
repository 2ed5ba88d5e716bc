"""Independent pieces of work as Ray tasks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from afield.deploy.cluster.capacity import capacity_for
from afield.deploy.cluster.worker import RETRIES, Assignment, carry_out, failure_of

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")

_on_ray: ContextVar[bool] = ContextVar("on_ray", default=False)


@contextmanager
def spreading() -> Iterator[None]:
    """Send `spread`'s work to the Ray that this process is connected to."""
    token = _on_ray.set(True)
    try:
        yield
    finally:
        _on_ray.reset(token)


def on_ray() -> bool:
    """Whether this is inside `connected`, with an address."""
    return _on_ray.get()


def spread(
    function: Callable[[Shared, Item], Result],
    items: Iterable[Item],
    shared: Shared,
    *,
    device: str = "auto",
    paths: Sequence[Path] = (),
) -> Iterator[tuple[Item, Result | Exception]]:
    """Yield each item with `function(shared, item)` as it finishes, or with the exception.

    Outside `connected`, they run here, one by one. On Ray, a task whose worker dies runs again.

    Args:
        function: It must pickle. Its notes are logged here.
        items: Taken only a little ahead of the workers.
        shared: Goes into the object store once. Its arrays are read-only on the workers.
        device: Unless it is "cpu", each task gets a GPU where the cluster has any.
        paths: Files or folders that every worker must see.

    """
    work = partial(function, shared)
    if on_ray():
        yield from _as_tasks(Assignment(work, paths), iter(items), device)
    else:
        for item in items:
            yield item, _attempt(work, item)


def _as_tasks(
    assignment: Assignment, items: Iterator[Item], device: str
) -> Iterator[tuple[Item, Any]]:
    import ray

    capacity = capacity_for(device)
    # Ray gives each GPU task a new process, so none keeps hold of a GPU that is now another's.
    task = ray.remote(num_cpus=capacity.cpus, num_gpus=capacity.gpus, max_retries=RETRIES)(
        carry_out
    )
    boxed = [ray.put(assignment)]
    running: dict[Any, Item] = {}
    try:
        while True:
            # More than can run, so that no slot waits and an autoscaler sees the demand.
            room = max(0, 2 * capacity_for(device).slots - len(running))
            for item in islice(items, room):
                running[task.remote(boxed, max(1, capacity.cpus), item)] = item
            if not running:
                return
            (done,), _ = ray.wait(list(running))
            yield running.pop(done), _attempt(_result, done)
    finally:
        for reference in running if ray.is_initialized() else ():
            ray.cancel(reference, force=True)


def _result(reference: Any) -> Any:
    import ray

    try:
        outcome = ray.get(reference)
    except ray.exceptions.RayError as error:
        raise failure_of(error) from None
    return outcome.deliver()


def _attempt(work: Callable[[Item], Result], item: Item) -> Result | Exception:
    try:
        return work(item)
    except Exception as error:
        return error
