"""Join the requests that are waiting into batches. None ever waits for a batch to fill."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.io.inputs import Inputs

Work = Callable[[Inputs], NDArray[Any]]
"""Gives a row for each input, which owes nothing to the other inputs."""
_Outcome = NDArray[Any] | Exception


@dataclass(eq=False)
class _Job:
    work: Work
    inputs: Inputs
    result: "asyncio.Future[NDArray[Any]]"


class Batcher:
    """Runs up to `lanes` batches at a time, each of up to `rows` rows, oldest job first."""

    def __init__(self, rows: int, lanes: int, on_batch: Callable[[int], None]) -> None:
        self._rows, self._free, self._on_batch = rows, lanes, on_batch
        self._threads = ThreadPoolExecutor(lanes, "afield-batch")
        self._waiting: list[_Job] = []

    async def run(self, work: Work, inputs: Inputs) -> NDArray[Any]:
        """The work's rows. A long request queues anew for each piece, so short ones get a turn."""
        pieces = (inputs[start : start + self._rows] for start in range(0, len(inputs), self._rows))
        return np.concatenate([await self._queued(work, piece) for piece in pieces])

    def close(self) -> None:
        """Wait for the batches that are running."""
        self._threads.shutdown()

    async def _queued(self, work: Work, inputs: Inputs) -> NDArray[Any]:
        job = _Job(work, inputs, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        self._dispatch()
        try:
            return await job.result
        except asyncio.CancelledError:
            self._waiting = [other for other in self._waiting if other is not job]
            raise

    def _dispatch(self) -> None:
        while self._waiting and self._free:
            self._free -= 1
            batch = self._take()
            running = asyncio.get_running_loop().run_in_executor(self._threads, _outcomes, batch)
            running.add_done_callback(partial(self._deliver, batch))

    def _take(self) -> list[_Job]:
        batch: list[_Job] = []
        left: list[_Job] = []
        rows, work = 0, self._waiting[0].work
        for job in self._waiting:
            fits = job.work == work and rows + len(job.inputs) <= self._rows
            (batch if fits else left).append(job)
            rows += fits * len(job.inputs)
        self._waiting = left
        self._on_batch(rows)
        return batch

    def _deliver(self, batch: list[_Job], running: "asyncio.Future[list[_Outcome]]") -> None:
        self._free += 1
        self._dispatch()
        for job, outcome in zip(batch, running.result(), strict=True):
            if job.result.cancelled():
                continue
            if isinstance(outcome, Exception):
                job.result.set_exception(outcome)
            else:
                job.result.set_result(outcome)


def _outcomes(batch: list[_Job]) -> list[_Outcome]:
    """If a batch fails, its jobs run alone, so that only the one at fault fails."""
    first = batch[0]
    try:
        items = np.concatenate([job.inputs.items for job in batch])
        rows = first.work(Inputs(first.inputs.kind, items))
        return list(np.split(rows, np.cumsum([len(job.inputs) for job in batch[:-1]], dtype=int)))
    except BaseException as error:  # a panic in the tokenizer's Rust is no Exception
        if len(batch) == 1:
            if isinstance(error, Exception):
                return [error]
            return [RuntimeError(type(error).__name__).with_traceback(error.__traceback__)]
    return [outcome for job in batch for outcome in _outcomes([job])]
