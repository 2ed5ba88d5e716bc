"""Which of an encoder's weights are trained, and what training has changed of them."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from afield.encoders.checkpoint import Tuned
from afield.encoders.devices import choose_device
from afield.encoders.encoder import Encoder
from afield.encoders.pytorch.network import Feed, TorchNetwork
from afield.encoders.readout import Floats, Readout, depth_of
from afield.errors import AfieldError
from afield.io.inputs import Inputs
from afield.progress import progress_bar
from afield.training.backbones.backbone import Backbone, Rows

_ROWS_AT_ONCE = 64


class TunedBackbone(Backbone):
    """Batch normalisation keeps its statistics, as in DomainBed's published tables."""

    def __init__(
        self, encoder: Encoder, inputs: Inputs, readout: Readout, layers: int | None
    ) -> None:
        super().__init__()
        self.device = torch.device(choose_device(encoder.device))
        self.network = TorchNetwork(encoder.checkpoint).to(self.device)
        self.lots, self.identity = inputs.content_hashes(), f"{encoder.spec} {readout} {layers}"
        self._inputs, self._readout = inputs, readout
        stages = self.network.blocks[: depth_of(readout)] or _stages(self.network.model)
        if layers is not None and layers > len(stages):
            raise AfieldError(
                f"The encoder {encoder.spec.name} has {len(stages)} layers up to its readout, "
                f"so --tune {layers} is too many. Give fewer, or --tune all."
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
        self._open(encoder)
        self.width = self.features(np.arange(1)).shape[1]

    def _open(self, encoder: Encoder) -> None:
        raise NotImplementedError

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
            for part in np.array_split(rows, (len(rows) - 1) // _ROWS_AT_ONCE + 1):
                parts.append(self(self.prepare(part, ())).cpu().numpy())
                bar.update(len(part))
        self.train(mode)
        return np.vstack(parts)

    def tuned(self) -> Tuned:
        """The weights that training has changed."""
        now, before = self._trainable(), self._pretrained
        return Tuned({k: a.copy() for k, a in now.items() if not np.array_equal(a, before[k])})

    def _trainable(self) -> dict[str, Floats]:
        weights = self.network.model.named_parameters()
        return {name: w.numpy(force=True) for name, w in weights if w.requires_grad}

    def _read(self, feed: Feed, mask_at: Tensor | None = None) -> Tensor:
        with self._mixed_precision():
            return torch.cat(self.network(feed, self._readout, mask_at), dim=1)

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
