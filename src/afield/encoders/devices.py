"""Which device runs an encoder, and on which runtime."""

import logging
import platform
import shutil
from functools import lru_cache

from afield.encoders.checkpoint import Checkpoint
from afield.encoders.compiled.architectures import NotCompilableError
from afield.encoders.runtime import Runtime

log = logging.getLogger(__name__)


def choose_device(device: str) -> str:
    """Importing PyTorch takes seconds, so it is asked only where an accelerator may be."""
    apple = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    if device == "cpu" or (device == "auto" and not apple and not shutil.which("nvidia-smi")):
        return "cpu"
    from afield.encoders.pytorch.runtime import usable_device

    return usable_device(device)


@lru_cache(maxsize=2)
def open_runtime(checkpoint: Checkpoint, digest: str, device: str, exact: bool) -> Runtime:
    """Models on one encoder share its runtime; `digest` keeps a changed folder apart."""
    if device == "cpu":
        from afield.encoders.compiled.runtime import CompiledRuntime

        try:
            return CompiledRuntime(checkpoint, int8=not exact)
        except NotCompilableError:
            log.debug("%s runs on PyTorch.", checkpoint.name)
    from afield.encoders.pytorch.runtime import TorchRuntime

    return TorchRuntime(checkpoint, device, exact=exact)
