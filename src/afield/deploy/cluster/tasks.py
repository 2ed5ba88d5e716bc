"""Independent pieces of work as Ray tasks, with their outcomes as they finish."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from afield.deploy.cluster.capacity import capacity_for
from afield.deploy.cluster.worker import RETRIES, Assignment, Outcome, carry_out, failure_of

Item = TypeVar("Item")


def as_tasks(
    assignment: Assignment, items: Iterable[Item], device: str
) -> Iterator[tuple[Item, Outcome]]:
    """Items are taken only a little ahead of the workers. A task whose worker dies runs again."""
    import ray

    capacity, waiting = capacity_for(device), iter(items)
    # Ray gives each GPU task a new process, so none keeps hold of a GPU that is now another's.
    placed = ray.remote(num_cpus=capacity.cpus, num_gpus=capacity.gpus, max_retries=RETRIES)
    task, boxed = placed(carry_out), [ray.put(assignment)]
    running: dict[Any, Item] = {}
    try:
        while True:
            # More than can run, so that no slot waits and an autoscaler sees the demand.
            room = max(0, 2 * capacity_for(device).slots - len(running))
            for item in islice(waiting, room):
                running[task.remote(boxed, capacity.threads, item)] = item
            if not running:
                return
            (done,), _ = ray.wait(list(running))
            try:
                outcome = ray.get(done)
            except ray.exceptions.RayError as error:
                outcome = Outcome(error=failure_of(error))
            yield running.pop(done), outcome
    finally:
        for reference in running if ray.is_initialized() else ():
            ray.cancel(reference, force=True)
