"""From an encoder's name to its files on disk."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from afield.encoders import cache
from afield.encoders.readout import Floats
from afield.errors import AfieldError

_SETTINGS = ("config.json", "preprocessor_config.json", "tokenizer.json", "vocab.*", "merges.txt")
_SMALL_FILES = (
    "*_config.json",
    "*.index.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "*.model",
    *_SETTINGS,
)
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


@dataclass(frozen=True, eq=False)
class TunedWeights:
    """The weights that training changed, by their names in the PyTorch model."""

    weights: Mapping[str, Floats]

    @cached_property
    def digest(self) -> bytes:
        """A hash of them."""
        return cache.content_key(
            *(
                part
                for name, array in sorted(self.weights.items())
                for part in (name, hashlib.sha256(array.tobytes()).digest())
            )
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TunedWeights) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)


@dataclass(frozen=True)
class Checkpoint:
    """A pretrained encoder's folder, and what a model changes of it.

    `revision` is the hub's commit, or None for a local folder.
    """

    name: str
    revision: str | None
    folder: Path
    image_size: int | None = None
    tuned: TunedWeights | None = None

    def read_json(self, file: str) -> dict[str, Any]:
        """One of its settings files; empty if there is none."""
        path = self.folder / file
        try:
            return dict(json.loads(path.read_bytes())) if path.is_file() else {}
        except (ValueError, TypeError) as error:
            raise AfieldError(f"{path} is damaged ({error}). Get the encoder again.") from error

    @cached_property
    def config(self) -> dict[str, Any]:
        """The architecture's settings."""
        return self.read_json("config.json")

    @property
    def is_timm(self) -> bool:
        """Whether timm wrote it."""
        return "pretrained_cfg" in self.config

    @property
    def takes_images(self) -> bool:
        """Whether it reads images rather than text."""
        return self.is_timm or (self.folder / "preprocessor_config.json").is_file()

    @property
    def is_decoder(self) -> bool:
        """Whether each token sees only those before it."""
        names = self.config.get("architectures") or []
        return any(name.endswith(("CausalLM", "LMHeadModel")) for name in names) or (
            self.config.get("model_type") in ("gpt2", "llama", "mistral", "qwen2", "qwen3")
        )

    @property
    def fills_masks(self) -> bool:
        """Whether it was last trained to fill in masked words."""
        return any(name.endswith("MaskedLM") for name in self.config.get("architectures") or [])

    @cached_property
    def digest(self) -> str:
        """A hash of the weights and of the settings that shape the features."""
        settings = [path for pattern in _SETTINGS for path in sorted(self.folder.glob(pattern))]
        if (self.folder / "tokenizer.json").is_file():  # it makes the others redundant
            settings = [path for path in settings if path.stem not in ("vocab", "merges")]
        parts: list[bytes | str] = [*map(_file_digest, settings + _weights_in(self.folder))]
        parts += [f"size {self.image_size}"] if self.image_size else []
        return cache.content_key(*parts, *([self.tuned.digest] if self.tuned else [])).hex()

    @property
    def files(self) -> list[Path]:
        """All that it takes to run the encoder."""
        small = {path for pattern in _SMALL_FILES for path in self.folder.glob(pattern)}
        return sorted(small) + _weights_in(self.folder)


def find_checkpoint(name: str, revision: str | None = None) -> Checkpoint:
    """A local folder, or a hub model: the copy on disk if there is one, else a download."""
    local = Path(name).expanduser()
    if revision is None and local.is_dir():
        if not _is_complete(local):
            raise AfieldError(
                f"The folder {name} holds no encoder: it needs config.json and model.safetensors, "
                "as save_pretrained writes them."
            )
        return Checkpoint(str(local.resolve()), None, local.resolve())
    if local.is_absolute() or name.startswith("."):
        raise AfieldError(f"The encoder's folder {name} does not exist.")
    folder = _on_disk(name, revision) or _download(name, revision)
    return Checkpoint(name, folder.name, folder)


def _weights_in(folder: Path) -> list[Path]:
    return next((found for kind in _WEIGHTS if (found := sorted(folder.glob(kind)))), [])


def _is_complete(folder: Path) -> bool:
    return (folder / "config.json").is_file() and bool(_weights_in(folder))


def _file_digest(path: Path) -> bytes:
    """Hashing weights takes up to seconds, so it is remembered until the file is touched."""
    stat = path.stat()
    key = cache.content_key(f"{path} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}")
    digest = cache.fetch([key]).get(key)
    if digest is None:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").digest()
        cache.store({key: digest})
    return digest


def _on_disk(name: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json", revision=revision)
    except ValueError:  # not a hub id; the download says so
        return None
    folder = Path(config).parent if isinstance(config, str) else None
    return folder if folder and _is_complete(folder) else None


def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    def fetch(*patterns: str) -> Path:
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns=list(patterns), ignore_patterns="*/*"
            )
        )

    try:
        fetch(*_SMALL_FILES)  # first, so that weights on disk mean a finished download
        for weights in _WEIGHTS:
            if _is_complete(folder := fetch(weights)):
                return folder
    except Exception as error:  # the hub's errors share no base class
        cause = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
        raise AfieldError(
            f"The encoder {name!r} is not a folder and could not be fetched from Hugging Face "
            f"({cause}). Check the name and the network, or give a local folder with --encoder."
        ) from error
    raise AfieldError(f"{name!r} has no PyTorch or safetensors weights. Choose another --encoder.")
