"""Dynamic batching: waiting requests share a batch, and none waits for a batch to fill."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from afield.io.inputs import Inputs
from afield.predictions import Predictions


@dataclass(eq=False)
class _Job:
    inputs: Inputs
    domain: str | None
    result: Future[Predictions] = field(default_factory=Future)


class Batcher:
    """Joins the jobs of one domain, or of none, into batches, oldest job first.

    A domain's batches run one at a time, since each learns from those before. Two with no domain
    may overlap: a compiled encoder leaves cores idle at the end of each layer.
    """

    def __init__(
        self, predict: Callable[[Inputs, str | None], Predictions], batch_size: int, threads: int
    ) -> None:
        self._predict, self._batch_size = predict, batch_size
        self.threads = ThreadPoolExecutor(threads, "afield-batch")
        self._waiting: list[_Job] = []
        self._running: list[str | None] = []
        self._lock = threading.Lock()

    async def predict(self, inputs: Inputs, domain: str | None) -> Predictions:
        """Each slice of a long request queues anew, so that short requests get a turn."""
        size = self._batch_size
        jobs = (_Job(inputs[start : start + size], domain) for start in range(0, len(inputs), size))
        return Predictions.concatenate([await self._enqueue(job) for job in jobs])

    async def _enqueue(self, job: _Job) -> Predictions:
        with self._lock:
            self._waiting.append(job)
        self.threads.submit(self._work)
        try:
            return await asyncio.wrap_future(job.result)
        except asyncio.CancelledError:
            with self._lock:
                self._waiting = [other for other in self._waiting if other is not job]
            raise

    def _work(self) -> None:
        while batch := self._take():
            if live := [job for job in batch if job.result.set_running_or_notify_cancel()]:
                self._run(live)
            with self._lock:
                self._running.remove(batch[0].domain)

    def _take(self) -> list[_Job]:
        batch: list[_Job] = []
        with self._lock:
            room = self._batch_size
            for job in self._waiting:
                free = self._running.count(job.domain) < (1 if job.domain else 2)
                if free and len(job.inputs) <= room and job.domain == (batch or [job])[0].domain:
                    batch.append(job)
                    room -= len(job.inputs)
            self._waiting = [job for job in self._waiting if job not in batch]
            self._running += [job.domain for job in batch[:1]]
        return batch

    def _run(self, batch: list[_Job]) -> None:
        """If a batch fails, its jobs run alone, so that only the one at fault fails."""
        try:
            rows = self._predict(Inputs.concatenate([job.inputs for job in batch]), batch[0].domain)
        except BaseException as error:  # a panic in the tokenizer's Rust is no Exception
            if len(batch) > 1:
                for job in batch:
                    self._run([job])
            else:
                panic = RuntimeError(type(error).__name__).with_traceback(error.__traceback__)
                batch[0].result.set_exception(error if isinstance(error, Exception) else panic)
            return
        for job in batch:
            job.result.set_result(rows[: len(job.inputs)])
            rows = rows[len(job.inputs) :]
