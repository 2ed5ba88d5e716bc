"""The CPU runtime: each layer is an ONNX graph, and each core takes whole rows."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from afield.encoders import cache
from afield.encoders.checkpoint import Checkpoint
from afield.encoders.compiled.architectures import Weights
from afield.encoders.compiled.onnx_session import open_session
from afield.encoders.compiled.stems import ImageStem, TextStem
from afield.encoders.pixels import ImagePreprocessor
from afield.encoders.readout import Floats, Readout, Tap, pool
from afield.encoders.runtime import Row, batches
from afield.encoders.threads import in_parallel, thread_count

_GRAPH_VERSION = 2  # raise it with any change to the numbers that the graphs give
# A task runs layer by layer, so short rows find the weights in the CPU's cache. A larger one would
# keep the other cores waiting for longer at the end of each depth.
_TOKENS_PER_TASK = 256


class _Step(NamedTuple):
    layer: int
    session: Any
    taps: list[Tap]


class CompiledRuntime:
    """Runs rows one at a time, so that a row's features owe nothing to its neighbours."""

    def __init__(self, checkpoint: Checkpoint, *, int8: bool) -> None:
        self._checkpoint, self.is_quantized = checkpoint, int8
        self._weights = Weights(checkpoint)
        self.name = f"onnx {_GRAPH_VERSION} {'int8' if int8 else 'float32'}"
        self.name += " legacy" if checkpoint.legacy and not checkpoint.takes_images else ""
        self.layers = self._weights.layers
        self.batch_rows = (32 if checkpoint.takes_images else 128) * thread_count()
        self._images = ImagePreprocessor(checkpoint) if checkpoint.takes_images else None
        stem = ImageStem if self._images else TextStem
        self.stem: Any = stem(checkpoint, self._weights, self._remember)
        self._sessions: dict[tuple[int, bool], Any] = {}
        self._opening = threading.Lock()
        self._calibrated: tuple[int, list[Floats]] = (0, [])

    def advance(self, rows: Sequence[Row], taps: Readout, depth: int) -> None:
        """Take each row on from the layer that it has reached to this depth."""
        steps = [step for layer in range(1, depth + 1) for step in self._steps(layer, taps)]
        share = sum(row.length for row in rows) // thread_count()
        tasks = batches(rows, min(_TOKENS_PER_TASK, share))
        in_parallel(partial(self._run, steps=steps), tasks)

    def _steps(self, layer: int, taps: Readout) -> list[_Step]:
        here = [tap for tap in taps if tap.layer == layer]
        if layer < self.layers:
            return [_Step(layer, self._session(layer, first_only=False), here)]
        # Nothing reads on from the last layer, so its first token can be computed alone.
        groups = {
            first: [tap for tap in here if (tap.pooling == "first") == first]
            for first in (True, False)
        }
        return [
            _Step(layer, self._session(layer, first_only=first), group)
            for first, group in groups.items()
            if group
        ]

    def _run(self, rows: list[Row], steps: list[_Step]) -> None:
        for row in rows:
            if row.states is None:
                content = row.pixels(self._images) if self._images else row.content
                row.states = None if content is None else self.stem.embed(content)
        for layer, session, taps in steps:
            for row in rows:
                if row.states is not None and row.depth < layer:
                    (states,) = session.run(None, {"x": row.states})
                    if layer < self.layers:
                        row.states, row.depth = states, layer
                    else:
                        states = self.stem.finish(states)
                    row.features |= {tap: pool(states, tap.pooling, row.marker) for tap in taps}

    def graph(self, layer: int, *, first_only: bool) -> bytes:
        """A layer in ONNX, which is compiled once and then kept in the cache."""
        part = f"layer {layer}{' first' * first_only}"
        return self._remember(part, partial(self._compile, layer, first_only))

    def _session(self, layer: int, *, first_only: bool) -> Any:
        part = layer, first_only
        with self._opening:
            if part not in self._sessions:
                self._sessions[part] = open_session(self.graph(layer, first_only=first_only))
        return self._sessions[part]

    def _remember(self, part: str, build: Callable[[], bytes]) -> bytes:
        key = cache.content_key(self._checkpoint.digest, self.name, part)
        graph = cache.fetch([key]).get(key)
        if graph is None:
            graph = build()
            cache.store({key: graph})
        return graph

    def _compile(self, layer: int, first_only: bool) -> bytes:
        from afield.encoders.compiled.graphs import layer_graph

        samples = self._calibrate(layer) if self.is_quantized else None
        return layer_graph(self._weights.block(layer), samples, first_only=first_only)

    def _calibrate(self, layer: int) -> list[Floats]:
        """What each linear part of a layer reads, exactly, on the stem's fixed inputs."""
        from afield.encoders.compiled.graphs import sampling_graph

        reached, states = self._calibrated
        if not 0 < reached < layer:
            reached, states = 0, [self.stem.embed(x) for x in self.stem.calibration_inputs()]
        for number in range(reached + 1, layer + 1):
            run = partial(open_session(sampling_graph(self._weights.block(number))).run, None)
            results = in_parallel(run, [{"x": state} for state in states])
            states = [result[0] for result in results]
        self._calibrated = (layer, states)
        return [np.vstack(parts) for parts in zip(*results, strict=True)][1:]
