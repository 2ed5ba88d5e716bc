"""What runs in a Ray worker, and what it sends back."""

import logging
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from afield.encoders.problems import Problems, gathered_problems
from afield.errors import AfieldError

RETRIES = 5  # after a worker's death; an exception would only come again
Note = tuple[str, int, str]  # a logger's name, a level and a message


@dataclass(frozen=True)
class Assignment:
    """What all the tasks of a job have in common. It goes into the object store once."""

    function: Callable[[Any], Any]
    paths: Sequence[Path] = ()  # which every worker must see
    folder: Path = field(default_factory=Path.cwd)  # where relative paths start


@dataclass(frozen=True)
class Outcome:
    """A task's result or error, and what one process would have said on the way."""

    result: Any = None
    error: Exception | None = None
    notes: Sequence[Note] = ()
    problems: Problems = field(default_factory=Problems)

    def deliver(self) -> Any:
        """On the driver: say the notes, then return or raise as the function did."""
        for name, level, message in self.notes:
            logging.getLogger(name).log(level, "%s", message)
        self.problems.report()
        if self.error is not None:
            raise self.error
        return self.result


def thread_settings(threads: int) -> dict[str, str]:
    """The variables that size the thread pools of afield, PyTorch, tokenizers and Polars."""
    names = ("OMP_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS")
    return dict.fromkeys(names, str(threads))


def carry_out(boxed: list[Any], threads: int, item: Any) -> Outcome:
    """Run an assignment on one item. In a list, its reference is not fetched anew for each task."""
    os.environ.update(thread_settings(threads))
    result = mistake = None
    with _recorded_notes() as notes, gathered_problems() as problems:
        try:
            assignment = _fetch(*boxed)
            with _inside(assignment.folder):
                result = assignment.function(item)
        except AfieldError as error:
            mistake = error
    return Outcome(result, mistake, notes, problems)


def failure_of(error: Exception) -> Exception:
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
        f"Ray could not finish a task ({cause}). If workers run out of memory, start the nodes "
        "with a lower --num-cpus, or for a local Ray set a lower OMP_NUM_THREADS."
    )


@lru_cache(maxsize=1)
def _fetch(reference: Any) -> Assignment:
    """Kept between tasks, and with it the model's opened tokenizer and runtime."""
    import ray

    assignment: Assignment = ray.get(reference)
    for path in assignment.paths:
        if not (assignment.folder / path).exists():
            raise AfieldError(
                f"The Ray worker on {socket.gethostname()} cannot see {assignment.folder / path}. "
                "Put it on storage that every node has at the same path."
            )
    return assignment


def _inside(folder: Path) -> Any:
    """An image's path decides if it is sampled, so it must stay as the user spelt it."""
    return chdir(folder) if folder.is_dir() else nullcontext()


class _Recorder(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.notes: list[Note] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.notes.append((record.name, record.levelno, record.getMessage()))


@contextmanager
def _recorded_notes() -> Iterator[list[Note]]:
    log, recorder = logging.getLogger("afield"), _Recorder()
    log.setLevel(logging.INFO)
    log.addHandler(recorder)
    try:
        yield recorder.notes
    finally:
        log.removeHandler(recorder)
