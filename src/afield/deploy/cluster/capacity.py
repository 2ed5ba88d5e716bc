"""How many tasks a cluster runs at once, what each asks for, and how many rows it takes."""

import math
from typing import NamedTuple

from afield.errors import AfieldError
from afield.io.inputs import Kind

_MOST_CPUS_A_GPU = 8  # they tokenise and decode images
_PIECES_A_SLOT = 4  # so that no worker is long alone with the last piece
_LEAST_ROWS = 32
_MOST_TEXTS, _MOST_IMAGES = 8192, 512  # the work that a worker's death can undo


class Capacity(NamedTuple):
    """`slots` tasks at once, each with so many CPUs and GPUs."""

    slots: int
    cpus: int = 1
    gpus: int = 0

    @property
    def threads(self) -> int:
        """Of one task. A node may have fewer CPUs than GPUs."""
        return max(1, self.cpus)

    def share(self, rows: int) -> int:
        """The size of a piece that keeps every slot busy to the end."""
        return max(_LEAST_ROWS, math.ceil(rows / (self.slots * _PIECES_A_SLOT)))

    def rows_to_encode(self, rows: int, kind: Kind) -> int:
        """Likewise, and small enough to encode again."""
        return min(self.share(rows), _MOST_IMAGES if kind == "image" else _MOST_TEXTS)


def capacity_for(device: str) -> Capacity:
    """A task for each GPU if there are any and the device allows, else one for each CPU."""
    import ray

    if device not in ("auto", "cpu", "cuda", "mps"):
        raise AfieldError(
            f"On Ray the device is auto, cpu, cuda or mps, not {device!r}: Ray gives each task its "
            "GPU. CUDA_VISIBLE_DEVICES chooses those that it has."
        )
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    with_gpus = [node for node in nodes if node.get("GPU", 0) >= 1]
    if with_gpus and device != "cpu":
        cpus = min(int(node.get("CPU", 0) // node["GPU"]) for node in with_gpus)
        return Capacity(sum(int(n["GPU"]) for n in with_gpus), min(cpus, _MOST_CPUS_A_GPU), 1)
    if device not in ("auto", "cpu"):
        raise AfieldError(f"This Ray has no GPU for the device {device}. Use --device auto.")
    return Capacity(max(1, sum(int(node.get("CPU", 0)) for node in nodes)))
