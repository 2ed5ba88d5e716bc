"""How much the server takes on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """Each is an option of `afield serve`."""

    body_mb: int = 16
    rows: int = 256
    queue: int = 256
    domains: int = 64
    megapixels: int = 64
    read_seconds: int = 30
