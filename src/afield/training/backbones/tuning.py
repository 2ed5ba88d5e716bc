"""How images and texts reach an encoder whose upper layers are trained."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor, nn

from afield.encoders.encoder import Encoder
from afield.encoders.pixels import ImageReader, image_key
from afield.encoders.pytorch.network import Feed, padded
from afield.encoders.readout import Floats, Readout
from afield.encoders.runtime import Row, batches
from afield.encoders.threads import in_parallel
from afield.io.inputs import Inputs
from afield.training.backbones.backbone import Backbone, Rows, Usual
from afield.training.backbones.tuned_backbone import TunedBackbone
from afield.training.backbones.views import augmented, with_words_dropped

_MOST_BYTES_OF_STATES = 4 * 2**30


def open_tuned(encoder: Encoder, inputs: Inputs, readout: Readout, layers: int | None) -> Backbone:
    """A copy of the encoder that trains this many layers, down from the readout's; None is all."""
    return (_Images if inputs.kind == "image" else _Texts)(encoder, inputs, readout, layers)


class _Images(TunedBackbone):
    usual = Usual(learning_rate=1e-3, encoder_rate=5e-5, batch_size=32, least_steps=100)

    def _open(self, encoder: Encoder) -> None:
        self._reader = ImageReader(encoder.checkpoint)
        keys = in_parallel(image_key, self._inputs.items)  # a path says nothing of what is there
        self.lots = np.frombuffer(b"".join(key[:8] for key in keys), dtype="<u8")

    def prepare(self, rows: Rows, seed: Sequence[int], *, second: bool = False) -> Tensor:
        """Pixels, augmented if there is a seed."""

        def pixels(place: int) -> Floats:
            source = self._inputs.items[rows[place]]
            if not seed:
                return self._reader(source)
            random = np.random.default_rng([*seed, place, second])
            return self._reader.normalised(augmented(source, self._reader.size, random))

        stacked = np.stack(in_parallel(pixels, range(len(rows))))
        return torch.from_numpy(stacked).to(self.device).permute(0, 3, 1, 2)

    def forward(self, inputs: Tensor) -> Tensor:
        return self._read({"pixel_values": inputs})


class _Texts(TunedBackbone):
    """Runs a step's texts in groups of like length, from the cached states of the frozen layers."""

    usual = Usual(learning_rate=1e-3, encoder_rate=2e-5, batch_size=8, least_steps=100)

    def _open(self, encoder: Encoder) -> None:
        self._tokenise = encoder.tokenise
        self._rows: dict[int, Row] = {}
        self._tokens_at_once = 768 if self.device.type == "cpu" else 16384
        self._cached_depth = min(self._frozen_layers, *(tap.layer for tap in self._readout))
        if self._cached_depth and not self._can_cache():
            self._cached_depth = 0

    def prepare(self, rows: Rows, seed: Sequence[int], *, second: bool = False) -> Tensor:
        """Row numbers, where second views count on from the last row."""
        return torch.tensor(rows + second * len(self._inputs), device=self.device)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = self._tokenised(inputs.tolist())
        order = np.argsort([-row.length for row in rows], kind="stable")
        ends = accumulate(map(len, batches(rows, self._tokens_at_once)), initial=0)
        parts = [self._run([rows[at] for at in order[start:end]]) for start, end in pairwise(ends)]
        return torch.cat(parts)[torch.tensor(np.argsort(order))]

    def _tokenised(self, numbers: Sequence[int]) -> list[Row]:
        count = len(self._inputs)
        for second in (False, True):
            new = [n for n in numbers if n not in self._rows and (n >= count) == second]
            texts = self._inputs[np.array(new, dtype=np.intp) % count]
            found = self._tokenise(list((with_words_dropped(texts) if second else texts).items))
            self._rows |= {n: Row(b"", tokens) for n, tokens in zip(new, found, strict=True)}
        return [self._rows[number] for number in numbers]

    def _feed(self, rows: Sequence[Row]) -> Feed:
        return {name: tensor.to(self.device) for name, tensor in padded(rows).items()}

    def _run(self, rows: list[Row]) -> Tensor:
        mask_at = torch.tensor([row.mask_at for row in rows], device=self.device)
        if not self._cached_depth:
            return self._read(self._feed(rows), mask_at)
        states = nn.utils.rnn.pad_sequence(list(map(self._states, rows)), batch_first=True)
        with _answering(self.network.blocks[: self._cached_depth], states.to(self.device)):
            return self._read(self._feed(rows), mask_at)

    def _states(self, row: Row) -> Tensor:
        """Computed for the row alone, so that a resumed run finds the same numbers."""
        if row.states is None:
            with torch.no_grad():
                states = self.network.states(self._feed([row]), {self._cached_depth})
            row.states = states[self._cached_depth][0].numpy(force=True)
        return torch.from_numpy(row.states)

    def _can_cache(self) -> bool:
        """Whether all that a layer passes on is its states, and those of all rows fit in memory."""
        outputs = []
        sample = self._tokenised(range(0, len(self._inputs), len(self._inputs) // 500 + 1))
        with (
            self.network.blocks[0].register_forward_hook(lambda *call: outputs.append(call[2])),
            torch.no_grad(),
        ):
            self.network.states(self._feed(sample[:1]), {2})
        if not isinstance(outputs[0], Tensor):
            return False
        tokens = np.mean([row.length for row in sample]) * len(self._inputs)
        return bool(tokens * outputs[0][0, 0].nbytes < _MOST_BYTES_OF_STATES)


@contextmanager
def _answering(blocks: Sequence[nn.Module], states: Tensor) -> Iterator[None]:
    """Have these layers give out known states rather than compute them."""
    for block in blocks:
        vars(block)["forward"] = lambda *_, **__: states
    try:
        yield
    finally:
        for block in blocks:
            del vars(block)["forward"]
