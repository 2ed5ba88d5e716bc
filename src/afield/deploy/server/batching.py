"""Dynamic batching: waiting requests share a batch, and none waits for a batch to fill."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from afield.io.inputs import Inputs

Rows = TypeVar("Rows")
"""Anything that has a row for each input, and can be sliced."""


@dataclass(eq=False)
class _Job:
    work: Callable[[Inputs], Any]
    inputs: Inputs
    result: Future[Any] = field(default_factory=Future)


class Batcher:
    """Runs batches of up to `batch_size` rows on `threads` threads, oldest job first."""

    def __init__(self, batch_size: int, threads: int, on_batch: Callable[[int], None]) -> None:
        self._batch_size, self._on_batch = batch_size, on_batch
        self.threads = ThreadPoolExecutor(threads, "afield-batch")
        self._waiting: list[_Job] = []
        self._lock = threading.Lock()

    async def run(self, work: Callable[[Inputs], Rows], inputs: Inputs) -> list[Rows]:
        """The result for each slice. Each slice queues anew, so that short requests get a turn."""
        size = self._batch_size
        slices = (inputs[start : start + size] for start in range(0, len(inputs), size))
        return [await self._enqueue(_Job(work, each)) for each in slices]

    async def _enqueue(self, job: _Job) -> Any:
        with self._lock:
            self._waiting.append(job)
        self.threads.submit(self._run_next_batch)
        try:
            return await asyncio.wrap_future(job.result)
        except asyncio.CancelledError:
            with self._lock:
                self._waiting = [other for other in self._waiting if other is not job]
            raise

    def _run_next_batch(self) -> None:
        batch, rows = [], 0
        with self._lock:
            for job in self._waiting:
                if job.work == self._waiting[0].work and rows + len(job.inputs) <= self._batch_size:
                    batch.append(job)
                    rows += len(job.inputs)
            self._waiting = [job for job in self._waiting if job not in batch]
        if batch := [job for job in batch if job.result.set_running_or_notify_cancel()]:
            self._on_batch(rows)
            _run(batch)


def _run(batch: list[_Job]) -> None:
    """If a batch fails, its jobs run alone, so that only the one at fault fails."""
    try:
        rows = batch[0].work(Inputs.concatenate([job.inputs for job in batch]))
    except BaseException as error:  # a panic in the tokenizer's Rust is no Exception
        if len(batch) > 1:
            for job in batch:
                _run([job])
        else:
            panic = RuntimeError(type(error).__name__).with_traceback(error.__traceback__)
            batch[0].result.set_exception(error if isinstance(error, Exception) else panic)
        return
    for job in batch:
        job.result.set_result(rows[: len(job.inputs)])
        rows = rows[len(job.inputs) :]
