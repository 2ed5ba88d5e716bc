"""The architectures that compile: their weights, read straight from safetensors."""

import json
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from afield.encoders.checkpoint import Checkpoint
from afield.encoders.readout import Floats
from afield.errors import require_extra


class NotCompilableError(Exception):
    """Why the encoder must run on PyTorch, which also explains a damaged one."""


class Affine(NamedTuple):
    """A linear layer (outputs x inputs) or a layer norm's scale, with its bias."""

    weight: Floats
    bias: Floats


@dataclass(frozen=True)
class Block:
    """One transformer layer."""

    attention_in: Affine  # queries, keys and values, stacked
    attention_out: Affine
    attention_norm: Affine
    expand: Affine
    contract: Affine
    mlp_norm: Affine
    heads: int
    epsilon: float
    norm_first: bool
    outlier_heavy: bool  # int8 in `contract` would cost as much accuracy as in all other layers


# A layer's prefix, then: query, key, value, output, its norm; expand, contract, their norm.
_BERT = (
    "encoder.layer attention.self.query attention.self.key attention.self.value "
    "attention.output.dense attention.output.LayerNorm "
    "intermediate.dense output.dense output.LayerNorm"
)
_DISTILBERT = (
    "transformer.layer attention.q_lin attention.k_lin attention.v_lin attention.out_lin "
    "sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm"
)
_VISION = (
    "encoder.layer attention.attention.query attention.attention.key attention.attention.value "
    "attention.output.dense"
)
_VIT = f"{_VISION} layernorm_before intermediate.dense output.dense layernorm_after"
_DINOV2 = f"{_VISION} norm1 mlp.fc1 mlp.fc2 norm2"
_LAYER_NAMES = {
    "bert": _BERT,
    "camembert": _BERT,
    "roberta": _BERT,
    "xlm-roberta": _BERT,
    "distilbert": _DISTILBERT,
    "vit": _VIT,
    "dinov2": _DINOV2,
    "dinov2_with_registers": _DINOV2,
}
_PLAIN_SETTINGS = {
    "hidden_act": "gelu",
    "activation": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "use_swiglu_ffn": False,
    "qkv_bias": True,
}
_NUMBER_TYPES = {"F32": "<f4", "F16": "<f2"}
# Tuned weights have the names of transformers' modules, which differ from those in its files.
_VISION_FILE_NAMES = {
    "layers.": "encoder.layer.",
    "q_proj": "attention.query",
    "k_proj": "attention.key",
    "v_proj": "attention.value",
    "o_proj": "output.dense",
}
_VIT_FILE_NAMES = _VISION_FILE_NAMES | {"mlp.fc1": "intermediate.dense", "mlp.fc2": "output.dense"}


def has_compiled_architecture(checkpoint: Checkpoint) -> bool:
    """Whether its settings are those of a plain BERT or ViT."""
    config = checkpoint.config
    plain = all(config.get(name, value) == value for name, value in _PLAIN_SETTINGS.items())
    causal = config.get("is_causal") and not checkpoint.legacy
    return config.get("model_type") in _LAYER_NAMES and plain and not causal


def require_torch(checkpoint: Checkpoint) -> None:
    """Refuse an architecture that needs PyTorch, if that is missing."""
    if checkpoint.config and not has_compiled_architecture(checkpoint):
        require_extra("train", f"The encoder {checkpoint.name}")


class Weights:
    """A checkpoint's tensors, mapped into memory so that only those in use are read."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        config, file = checkpoint.config, checkpoint.folder / "model.safetensors"
        if not (has_compiled_architecture(checkpoint) and file.is_file()):
            raise NotCompilableError("it is no plain BERT or ViT in one safetensors file")
        self._names = _LAYER_NAMES[config["model_type"]].split()
        self._norm_first = checkpoint.takes_images
        self.epsilon = float(config.get("layer_norm_eps", 1e-12))
        try:
            self._heads = int(config.get("num_attention_heads") or config["n_heads"])
            self.layers = int(config.get("num_hidden_layers") or config["n_layers"])
            self.width = int(config.get("hidden_size") or config["dim"])
            self._tensors = _map_tensors(np.asarray(np.memmap(file, mode="r")), self._names[0])
        except (ValueError, KeyError, StopIteration) as error:
            raise NotCompilableError("its files are damaged") from error
        parts = product(self._names[:1], range(self.layers), self._names[1:], ("weight", "bias"))
        if not all(".".join(map(str, part)) in self for part in parts):
            raise NotCompilableError("weights are missing, or not in float32 or float16")
        file_names = _VIT_FILE_NAMES if config["model_type"] == "vit" else _VISION_FILE_NAMES
        for name, array in (checkpoint.tuned.weights if checkpoint.tuned else {}).items():
            stored = reduce(lambda text, pair: text.replace(*pair), file_names.items(), name)
            if stored not in self:
                raise NotCompilableError(f"it has no place for the tuned weight {name}")
            self._tensors[stored] = array

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def __getitem__(self, name: str) -> Floats:
        if name not in self:
            raise NotCompilableError(f"it lacks the weight {name}")
        return self._tensors[name].astype(np.float32, copy=False)

    def affine(self, name: str) -> Affine:
        """The weight and bias of one module."""
        return Affine(self[f"{name}.weight"], self[f"{name}.bias"])

    def block(self, layer: int) -> Block:
        """The layer with this number, counted from 1."""
        prefix = f"{self._names[0]}.{layer - 1}"
        *inward, out, attention_norm, expand, contract, mlp_norm = (
            self.affine(f"{prefix}.{name}") for name in self._names[1:]
        )
        if f"{prefix}.layer_scale1.lambda1" in self:
            out = _scaled(out, self[f"{prefix}.layer_scale1.lambda1"])
            contract = _scaled(contract, self[f"{prefix}.layer_scale2.lambda1"])
        stacked = Affine(*(np.concatenate(parts) for parts in zip(*inward, strict=True)))
        return Block(
            *(stacked, out, attention_norm, expand, contract, mlp_norm),
            heads=self._heads,
            epsilon=self.epsilon,
            norm_first=self._norm_first,
            outlier_heavy=self._norm_first and layer == 1,
        )


def _scaled(linear: Affine, scale: Floats) -> Affine:
    return Affine(linear.weight * scale[:, None], linear.bias * scale)


def _map_tensors(file: np.ndarray, layer_prefix: str) -> dict[str, np.ndarray]:
    """The safetensors library copies each tensor, and a vocabulary can take 400 MB."""
    start = 8 + int(file[:8].view("<u8")[0])
    header = json.loads(file[8:start].tobytes())
    root = next(name.partition(layer_prefix)[0] for name in header if layer_prefix in name)
    tensors = {}
    for name, entry in header.items():
        if name.startswith(root) and entry.get("dtype") in _NUMBER_TYPES:
            first, last = entry["data_offsets"]
            numbers = file[start + first : start + last].view(_NUMBER_TYPES[entry["dtype"]])
            modern = name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
            tensors[modern.removeprefix(root)] = numbers.reshape(entry["shape"])
    return tensors
