"""The one scheduler: a function of each item, as Ray tasks."""

import logging
import math
import os
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import chdir, nullcontext
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from logging.handlers import BufferingHandler
from pathlib import Path
from sys import maxsize
from typing import Any, NamedTuple

from afield.encoders.encoder import RunOptions
from afield.encoders.problems import Problems
from afield.errors import AfieldError

THREAD_VARIABLES = ("OMP_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS")
_RETRIES = 5  # after a worker's death; an exception would only come again
_MAX_CPUS_PER_GPU = 8  # they tokenize, and decode images
_TASKS_PER_SLOT = 4  # so that no worker is long alone with the last task
_MIN_TASK_ROWS = 32


class Capacity(NamedTuple):
    """`slots` tasks at once, each with so many CPUs and GPUs."""

    slots: int
    cpus: int = 1
    gpus: int = 0

    def rows_per_task(self, rows: int, limit: int) -> int:
        """Few enough to keep every slot busy. A GPU task loads its encoder anew, so takes more."""
        size = math.ceil(rows / self.slots / (1 if self.gpus else _TASKS_PER_SLOT))
        return min(max(_MIN_TASK_ROWS, size), limit * (8 if self.gpus else 1))


def capacity_for(device: str) -> Capacity:
    """A task for each GPU if there are any and the device allows, else one for each CPU."""
    import ray

    if device not in ("auto", "cpu", "cuda", "mps"):
        raise AfieldError(
            f"On Ray the device is auto, cpu, cuda or mps, not {device!r}: Ray gives each task its "
            "GPU. CUDA_VISIBLE_DEVICES chooses those that it has."
        )
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    with_gpus = [node for node in nodes if node.get("GPU", 0) >= 1]
    if with_gpus and device != "cpu":
        cpus = min(int(node.get("CPU", 0) // node["GPU"]) for node in with_gpus)
        return Capacity(sum(int(n["GPU"]) for n in with_gpus), min(cpus, _MAX_CPUS_PER_GPU), 1)
    if device not in ("auto", "cpu"):
        raise AfieldError(f"This Ray has no GPU for the device {device}. Use `device=auto`.")
    return Capacity(max(1, sum(int(node.get("CPU", 0)) for node in nodes)))


@dataclass
class TaskResult:
    """A task's value or error, and what it would have logged in the driver's process."""

    value: Any = None
    error: Exception | None = None
    records: Sequence[tuple[str, int, str]] = ()
    problems: Problems = field(default_factory=Problems)

    def get(self, problems: Problems | None = None) -> Any:
        """Log its records and report its broken images, then return or raise as it did."""
        for name, level, message in self.records:
            logging.getLogger(name).log(level, "%s", message)
        self.problems.report(problems)
        if self.error is not None:
            raise self.error
        return self.value


@dataclass(frozen=True)
class RemoteFunction:
    """A function of run options and an item. It goes into the object store once."""

    function: Callable[[RunOptions, Any], Any]
    device: str = "cpu"
    paths: Sequence[Path] = ()  # which every worker must see
    folder: Path = field(default_factory=Path.cwd)  # where relative paths start

    def map(self, items: Iterable[Any], problems: Problems | None = None) -> Iterator[Any]:
        """Each item's value, in order."""
        return (result.get(problems) for _, result in self.run(items, ordered=True))

    def run(self, items: Iterable[Any], *, ordered: bool) -> Iterator[tuple[Any, TaskResult]]:
        """Items are taken only a little ahead of the workers. A task whose worker dies reruns."""
        import ray

        _, cpus, gpus = capacity_for(self.device)
        # Ray gives each GPU task a new process, so none keeps hold of a GPU that is now another's.
        task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=_RETRIES)(_run_task)
        boxed, waiting = [ray.put(self)], iter(items)  # in a list, Ray does not fetch it each time
        running: dict[Any, Any] = {}
        try:
            while True:
                # More than can run, so that no slot waits and an autoscaler sees the demand.
                room = max(0, 2 * capacity_for(self.device).slots - len(running))
                for item in islice(waiting, room):
                    running[task.remote(boxed, max(1, cpus), item)] = item
                if not running:
                    return
                (done,), _ = ray.wait(list(running)[: 1 if ordered else None])
                try:
                    result = ray.get(done)
                except ray.exceptions.RayError as error:
                    result = TaskResult(error=_explain(error))
                yield running.pop(done), result
        finally:
            for reference in running if ray.is_initialized() else ():
                ray.cancel(reference, force=True)


def _run_task(boxed: list[Any], threads: int, item: Any) -> TaskResult:
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(threads)))
    result, log, handler = TaskResult(), logging.getLogger("afield"), BufferingHandler(maxsize)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        remote = _fetch(*boxed)
        # An image's path decides if it is sampled, so it must stay as the user spelt it.
        with chdir(remote.folder) if remote.folder.is_dir() else nullcontext():
            result.value = remote.function(RunOptions(problems=result.problems), item)
    except AfieldError as error:
        result.error = error
    finally:
        log.removeHandler(handler)
    result.records = [(each.name, each.levelno, each.getMessage()) for each in handler.buffer]
    return result


@lru_cache(maxsize=1)
def _fetch(reference: Any) -> RemoteFunction:
    """Kept between tasks, and with it the model's opened tokenizer and runtime."""
    import ray

    remote: RemoteFunction = ray.get(reference)
    for path in (remote.folder / path for path in remote.paths):
        if not path.exists():
            raise AfieldError(
                f"The Ray worker on {socket.gethostname()} cannot see {path}. Put it on storage "
                "that every node has at the same path."
            )
    return remote


def _explain(error: Exception) -> Exception:
    """What to tell the user of an error that Ray raised for a task."""
    from ray.exceptions import RayError, RayTaskError

    if "No module named 'afield" in str(error):
        return AfieldError("A Ray worker lacks afield. Install the same version on every node.")
    if isinstance(error, RayTaskError) and isinstance(error.cause, Exception):
        error.cause.add_note(str(error))  # the worker's traceback
        error = error.cause
    if not isinstance(error, RayError):
        return error
    cause = str(error).strip().partition("\n")[0]
    return AfieldError(
        f"Ray could not finish a task ({cause}). If workers run out of memory, give ray start "
        "fewer CPUs, or for a local Ray set a lower OMP_NUM_THREADS."
    )
