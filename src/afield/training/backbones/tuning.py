"""How images and texts reach an encoder whose upper layers are trained."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from afield.encoders.checkpoint import TunedWeights
from afield.encoders.encoder import Encoder, choose_device
from afield.encoders.pixels import ImagePreprocessor, image_key
from afield.encoders.pytorch.network import Feed, TorchNetwork, padded
from afield.encoders.pytorch.runtime import clear_memory_error
from afield.encoders.readout import Floats, Readout, depth_of
from afield.encoders.runtime import Row, batches
from afield.encoders.threads import in_parallel
from afield.errors import AfieldError
from afield.io.inputs import Inputs
from afield.progress import progress_bar
from afield.training.backbones.backbone import Backbone, Rows, TrainingDefaults
from afield.training.backbones.views import augmented, with_words_dropped

_BATCH_ROWS = 64


class TunedBackbone(Backbone):
    """Batch normalisation keeps its statistics, as in DomainBed's published tables."""

    def __init__(
        self, encoder: Encoder, inputs: Inputs, readout: Readout, layers: int | None
    ) -> None:
        super().__init__()
        self.device = torch.device(choose_device(encoder.device))
        with clear_memory_error():
            self.network = TorchNetwork(encoder.checkpoint).to(self.device)
        if self.device.type == "mps":  # its fused attention has no dropout
            self.use_eager_attention()
        self.batch_tokens = 768 if self.device.type == "cpu" else 16384
        self.content_hashes = inputs.content_hashes()
        self.identity = f"{encoder.spec} {readout} {layers}"
        self._inputs, self._readout = inputs, readout
        stages = self.network.blocks[: depth_of(readout)] or _stages(self.network.model)
        if layers is not None and layers > len(stages):
            raise AfieldError(
                f"The encoder {encoder.spec.name} has {len(stages)} layers up to its readout, "
                f"so `tune={layers}` is too many. Give fewer, or `tune=all`."
            )
        self._frozen_layers = len(stages) - (layers or len(stages))
        self._trained = [self.network] if layers is None else stages[-layers:]
        first, reached = next(self._trained[0].parameters()), False
        for weight in self.network.parameters():  # what follows the layers is trained with them
            reached |= weight is first
            weight.requires_grad_(reached)
        for block in self.network.blocks[depth_of(readout) :]:
            block.requires_grad_(False)
        self._pretrained = {name: array.copy() for name, array in self._trainable().items()}

    def use_eager_attention(self) -> None:
        """Plain matrix products in place of the fused kernel, in a transformers model."""
        if hasattr(self.network.model, "set_attn_implementation"):
            self.network.model.set_attn_implementation("eager")

    def train(self, mode: bool = True) -> "TunedBackbone":
        """Dropout acts in the trained layers alone."""
        super().train(False)
        self.training = mode
        for part in (part for layer in self._trained for part in layer.modules()):
            part.training = mode and not isinstance(part, nn.modules.batchnorm._BatchNorm)
        return self

    def features(self, rows: Rows) -> Floats:
        """In float32, with no dropout or augmentation."""
        mode, parts = self.training, []
        self.eval()
        with torch.no_grad(), progress_bar("Encoding", len(rows)) as bar:
            for part in np.array_split(rows, (len(rows) - 1) // _BATCH_ROWS + 1):
                parts.append(self(self.prepare(part, ())).cpu().numpy())
                bar.update(len(part))
        self.train(mode)
        return np.vstack(parts)

    def tuned(self) -> TunedWeights:
        """The weights that training has changed."""
        now, before = self._trainable(), self._pretrained
        return TunedWeights(
            {k: a.copy() for k, a in now.items() if not np.array_equal(a, before[k])}
        )

    def _trainable(self) -> dict[str, Floats]:
        weights = self.network.model.named_parameters()
        return {name: w.numpy(force=True) for name, w in weights if w.requires_grad}

    def _read(self, feed: Feed, marker: Tensor | None = None) -> Tensor:
        with self._mixed_precision():
            return torch.cat(self.network(feed, self._readout, marker), dim=1)

    def _mixed_precision(self) -> AbstractContextManager[Any]:
        """Bfloat16 has float32's range, so no method has to scale its loss."""
        cuda = self.training and self.device.type == "cuda"
        if cuda and torch.cuda.is_bf16_supported(including_emulation=False):
            return torch.autocast("cuda", torch.bfloat16)
        return nullcontext()


def _stages(model: Any) -> list[nn.Module]:
    """A convolutional network's layers are its stages, each of one resolution."""
    if hasattr(model, "feature_info"):
        found = [model.get_submodule(stage["module"]) for stage in model.feature_info]
    else:
        stacks = [part for part in model.modules() if isinstance(part, nn.ModuleList)]
        found = list(stacks[0]) if stacks else []
    return [stage for stage in found if list(stage.parameters())]


_MAX_STATE_BYTES = 4 * 2**30


def open_tuned(
    encoder: Encoder,
    inputs: Inputs,
    readout: Readout,
    layers: int | None,
    *,
    cache_states: bool = True,
) -> TunedBackbone:
    """A copy of the encoder that trains this many layers, down from the readout's; None is all."""
    if inputs.kind == "image":
        return TunedImageBackbone(encoder, inputs, readout, layers)
    return TunedTextBackbone(encoder, inputs, readout, layers, cache_states=cache_states)


class TunedImageBackbone(TunedBackbone):
    """Decodes and augments a step's images anew."""

    defaults = TrainingDefaults(learning_rate=1e-3, encoder_rate=5e-5, batch_size=32, min_steps=100)

    def __init__(
        self, encoder: Encoder, inputs: Inputs, readout: Readout, layers: int | None
    ) -> None:
        super().__init__(encoder, inputs, readout, layers)
        self._reader = ImagePreprocessor(encoder.checkpoint)
        keys = in_parallel(image_key, self._inputs.items)  # a path says nothing of what is there
        self.content_hashes = np.frombuffer(b"".join(key[:8] for key in keys), dtype="<u8")
        self.width = self.features(np.arange(1)).shape[1]

    def prepare(self, rows: Rows, seed: Sequence[int], *, second: bool = False) -> Tensor:
        """Pixels, augmented if there is a seed."""

        def pixels(place: int) -> Floats:
            source = self._inputs.items[rows[place]]
            if not seed:
                return self._reader(source)
            random = np.random.default_rng([*seed, place, second])
            return self._reader.normalised(augmented(source, self._reader.size, random))

        stacked = np.stack(in_parallel(pixels, range(len(rows))))
        return torch.from_numpy(stacked).permute(0, 3, 1, 2)

    def forward(self, inputs: Tensor) -> Tensor:
        """The features of these pixels."""
        return self._read({"pixel_values": inputs.to(self.device)})


class TunedTextBackbone(TunedBackbone):
    """Runs a step's texts in groups of like length, from the cached states of the frozen layers."""

    defaults = TrainingDefaults(learning_rate=1e-3, encoder_rate=2e-5, batch_size=8, min_steps=100)

    def __init__(
        self,
        encoder: Encoder,
        inputs: Inputs,
        readout: Readout,
        layers: int | None,
        *,
        cache_states: bool,
    ) -> None:
        super().__init__(encoder, inputs, readout, layers)
        self._tokenize = encoder.tokenize
        self._rows: dict[int, Row] = {}
        self._cached_depth = min(self._frozen_layers, *(tap.layer for tap in self._readout))
        if self._cached_depth and not (cache_states and self._can_cache()):
            self._cached_depth = 0
        self.width = self.features(np.arange(1)).shape[1]

    def prepare(self, rows: Rows, seed: Sequence[int], *, second: bool = False) -> Tensor:
        """Row numbers, where second views count on from the last row."""
        return torch.tensor(rows + second * len(self._inputs))

    def forward(self, inputs: Tensor) -> Tensor:
        """The features of the rows with these numbers."""
        rows = self._tokenized(inputs.tolist())
        order = np.argsort([-row.length for row in rows], kind="stable")
        ends = accumulate(map(len, batches(rows, self.batch_tokens)), initial=0)
        parts = [self._run([rows[at] for at in order[start:end]]) for start, end in pairwise(ends)]
        return torch.cat(parts)[torch.tensor(np.argsort(order))]

    def _tokenized(self, numbers: Sequence[int]) -> list[Row]:
        count = len(self._inputs)
        for second in (False, True):
            new = [n for n in numbers if n not in self._rows and (n >= count) == second]
            texts = self._inputs[np.array(new, dtype=np.intp) % count]
            found = self._tokenize(list((with_words_dropped(texts) if second else texts).items))
            self._rows |= {n: Row(b"", tokens) for n, tokens in zip(new, found, strict=True)}
        return [self._rows[number] for number in numbers]

    def _feed(self, rows: Sequence[Row]) -> Feed:
        return {name: tensor.to(self.device) for name, tensor in padded(rows).items()}

    def _run(self, rows: list[Row]) -> Tensor:
        marker = torch.tensor([row.marker for row in rows], device=self.device)
        if not self._cached_depth:
            return self._read(self._feed(rows), marker)
        states = nn.utils.rnn.pad_sequence(list(map(self._states, rows)), batch_first=True)
        with _skipping(self.network.blocks[: self._cached_depth], states.to(self.device)):
            return self._read(self._feed(rows), marker)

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
        sample = self._tokenized(range(0, len(self._inputs), len(self._inputs) // 500 + 1))
        with (
            self.network.blocks[0].register_forward_hook(lambda *call: outputs.append(call[2])),
            torch.no_grad(),
        ):
            self.network.states(self._feed(sample[:1]), {2})
        if not isinstance(outputs[0], Tensor):
            return False
        tokens = np.mean([row.length for row in sample]) * len(self._inputs)
        return bool(tokens * outputs[0][0, 0].nbytes < _MAX_STATE_BYTES)


@contextmanager
def _skipping(blocks: Sequence[nn.Module], states: Tensor) -> Iterator[None]:
    """Have these layers give out known states rather than compute them."""
    for block in blocks:
        vars(block)["forward"] = lambda *_, **__: states
    try:
        yield
    finally:
        for block in blocks:
            del vars(block)["forward"]
