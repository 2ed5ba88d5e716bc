"""From an encoder's name to its files on disk."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from pathlib import Path
from typing import Any

from afield.encoders import cache
from afield.encoders.readout import Floats
from afield.errors import AfieldError

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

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

    `revision` is the hub's commit, or None for a local folder. `legacy` keeps the features that
    models of version 0.3 were fitted on, where they have since been corrected.
    """

    name: str
    revision: str | None
    folder: Path
    image_size: int | None = None
    tuned: TunedWeights | None = None
    legacy: bool = False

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
        return (
            any(name.endswith(("CausalLM", "LMHeadModel")) for name in names)
            or self.config.get("model_type") in ("gpt2", "llama", "mistral", "qwen2", "qwen3")
            or bool(self.config.get("is_causal") and not self.legacy)
        )

    @property
    def fills_masks(self) -> bool:
        """Whether it was last trained to fill in masked words."""
        return any(name.endswith("MaskedLM") for name in self.config.get("architectures") or [])

    @cached_property
    def digest(self) -> str:
        """A hash of the weights and of the settings that shape the features."""
        return self._hash([*self._settings(), *_weights_in(self.folder)])

    def matches(self, digest: str) -> bool:
        """Whether it has the files that gave this digest.

        A hub commit never changes, but fewer of its files may have been on disk at the time.
        """
        if digest == self.digest or self.revision is None:
            return digest == self.digest
        present = self._settings()
        subsets = (c for size in range(len(present)) for c in combinations(present, size + 1))
        weights = [sorted(self.folder.glob(pattern)) for pattern in _WEIGHTS]
        return any(self._hash([*a, *b]) == digest for a, b in product(subsets, weights))

    def _settings(self) -> list[Path]:
        return [path for pattern in _SETTINGS for path in sorted(self.folder.glob(pattern))]

    def _hash(self, files: list[Path]) -> str:
        if self.folder / "tokenizer.json" in files:  # it makes the others redundant
            files = [path for path in files if path.stem not in ("vocab", "merges")]
        parts: list[bytes | str] = [*map(_file_digest, files)]
        parts += [f"size {self.image_size}"] if self.image_size else []
        return cache.content_key(*parts, *([self.tuned.digest] if self.tuned else [])).hex()

    @property
    def files(self) -> list[Path]:
        """All that it takes to run the encoder."""
        small = {path for pattern in _SMALL_FILES for path in self.folder.glob(pattern)}
        return sorted(small) + _weights_in(self.folder)


def find_checkpoint(
    name: str,
    revision: str | None = None,
    digest: str | None = None,
    check: Callable[[Checkpoint], None] | None = None,
) -> Checkpoint:
    """A local folder, or a hub model, of which only what is not on disk is downloaded.

    Files with the wanted `digest` are enough. `check` sees the settings before the weights come.
    """
    local = Path(name).expanduser()
    if revision is None and local.is_dir():
        if not ((local / "config.json").is_file() and _weights_in(local)):
            raise AfieldError(
                f"The folder {name} holds no encoder: it needs config.json and model.safetensors, "
                "as save_pretrained writes them."
            )
        return Checkpoint(str(local.resolve()), None, local.resolve())
    if local.is_absolute() or name.startswith("."):
        raise AfieldError(f"The encoder's folder {name} does not exist.")
    cached = _in_hub_cache(name, revision)
    if cached and digest and cached.matches(digest):
        return cached
    try:
        return _download(name, cached.revision if cached else revision, check)
    except AfieldError:
        raise
    except Exception as error:  # the hub's errors share no base class
        if cached and _can_run(cached):
            return cached
        raise _download_error(name, error) from error


def _weights_in(folder: Path) -> list[Path]:
    return next((found for kind in _WEIGHTS if (found := sorted(folder.glob(kind)))), [])


def _can_run(checkpoint: Checkpoint) -> bool:
    vocabularies = ("tokenizer.json", "vocab.*", "*.model")
    has_tokenizer = any(file.match(name) for file in checkpoint.files for name in vocabularies)
    return bool(_weights_in(checkpoint.folder)) and (checkpoint.takes_images or has_tokenizer)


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


def _in_hub_cache(name: str, revision: str | None) -> Checkpoint | None:
    """What any program has fetched of it, which may be only a part."""
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # not a hub id; the download says so
        if isinstance(config := try_to_load_from_cache(name, "config.json", None, revision), str):
            return Checkpoint(name, Path(config).parent.name, Path(config).parent)
    return None


def _download(
    name: str, revision: str | None, check: Callable[[Checkpoint], None] | None
) -> Checkpoint:
    from huggingface_hub import (
        constants,
        errors,
        get_cached_repo_tree,
        model_info,
        snapshot_download,
    )

    constants.HF_HUB_DISABLE_TELEMETRY = True  # the variable comes too late if it was imported

    def fetch(*patterns: str) -> Checkpoint:
        wanted: Any = {"revision": revision, "allow_patterns": patterns, "ignore_patterns": "*/*"}
        try:
            get_cached_repo_tree(name, revision=revision)  # only this tells if a file is missing
            folder = Path(snapshot_download(name, local_files_only=True, **wanted))
        except (errors.CachedRepoTreeNotFoundError, errors.LocalEntryNotFoundError):
            if revision:  # with no network this fails at once, where a download retries for 20 s
                model_info(name, revision=revision)
            folder = Path(snapshot_download(name, **wanted))
        return Checkpoint(name, folder.name, folder)

    checkpoint = fetch(*_SMALL_FILES)
    revision = checkpoint.revision
    if check:
        check(checkpoint)
    for pattern in _WEIGHTS:
        if any(fetch(pattern).folder.glob(pattern)) and _can_run(checkpoint):
            return checkpoint
    raise FileNotFoundError("its weights or its tokenizer are missing")


def _download_error(name: str, error: Exception) -> AfieldError:
    cause = str(error).strip().partition("\n")[0] or type(error).__name__
    remedy = "Check the name and the network, or give a local folder as `encoder=`."
    if getattr(getattr(error, "response", None), "status_code", None) in (401, 403):
        remedy = (
            "Check the name. If the model is gated or private, ask for access on its page, and "
            "log in with: hf auth login"
        )
    return AfieldError(
        f"The encoder {name!r} is not a folder and could not be fetched from Hugging Face "
        f"({cause}). {remedy}"
    )
