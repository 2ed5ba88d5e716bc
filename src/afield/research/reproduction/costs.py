"""What a method costs to train and to store."""

import math
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from afield.classifier import Classifier
from afield.encoders.readout import depth_of
from afield.encoders.runtime import Row
from afield.io.inputs import Inputs
from afield.research.evaluation.experiment import Experiment, Fit

_ROWS_TIMED = 32


def measure_cost(experiment: Experiment, fit: Fit) -> dict[str, float]:
    """In a process of its own, since a peak of memory never falls."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_measure, experiment, fit).result()


def _measure(experiment: Experiment, fit: Fit) -> dict[str, float]:
    experiment.train(fit)  # which fills the cache
    start = time.perf_counter()
    model = experiment.train(fit)
    seconds, parameters = time.perf_counter() - start, model.model_.summary.parameters or 0
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        saved = sum(file.stat().st_size for file in Path(folder).iterdir())
    encoding = _seconds_to_encode(model, experiment.training.together(fit.sources)[0])
    return {
        "millions": parameters / 1e6,
        "kilobytes": 4 * parameters / 1024,
        "saved": saved / 1024,
        "gigabytes": _peak_bytes() / 2**30,
        "encoding": encoding * (1 + fit.entry.method.needs.views),
        "seconds": seconds,
    }


def _seconds_to_encode(model: Classifier, texts: Inputs) -> float:
    """The runtime is called directly, past the cache; its first call also loads it."""
    encoder, readout = model.model_.encoder, model.model_.final.readout
    for count in (1, _ROWS_TIMED):
        rows = [Row(b"", each) for each in encoder.tokenize(list(texts[texts.sample(count)].items))]
        start = time.perf_counter()
        encoder.runtime.advance(rows, readout, depth_of(readout))
    return (time.perf_counter() - start) * len(texts) / len(rows)


def _peak_bytes() -> float:
    import torch

    if torch.cuda.is_available() and (peak := torch.cuda.max_memory_allocated()):
        return peak
    if sys.platform == "linux":  # its getrusage would count the parent's peak too
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return math.nan
