"""How much the server takes on, and how it says no."""

from dataclasses import dataclass

MEGABYTE = 1_000_000
MAX_DOMAIN_CHARACTERS = 200
MAX_HEADER_BYTES = 65_536
_BYTES_HELD = 256 * MEGABYTE


@dataclass(frozen=True)
class Limits:
    """Each is an option of `afield serve`."""

    body_mb: int = 16
    rows: int = 256
    queue: int = 256
    domains: int = 64
    megapixels: int = 64
    read_seconds: int = 30

    @property
    def body_bytes(self) -> int:
        """Of one request."""
        return self.body_mb * MEGABYTE

    @property
    def bytes_held(self) -> int:
        """Of all the requests that are arriving or waiting."""
        return max(_BYTES_HELD, 2 * self.body_bytes)


class Refusal(Exception):
    """An answer other than success. Its message is for the client, and is never logged."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


def busy() -> Refusal:
    """For a request that there is no room for now."""
    return Refusal(429, "The server's queue is full. Try again shortly.", {"Retry-After": "1"})


def gone() -> Refusal:
    """For a client that has left. Only the metrics see it, under the status that nginx uses."""
    return Refusal(499, "The client closed the connection.")
