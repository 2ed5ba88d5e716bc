"""Start a Ray on this machine that contacts no address beyond loopback.

Ray has no public switch for some of that, so its private names are used here and nowhere else.
If one goes away, starting fails rather than going on unguarded.
"""

import logging
import os
import pkgutil
import secrets
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from afield.deploy.cluster.tasks import THREAD_VARIABLES
from afield.encoders.threads import thread_count
from afield.errors import AfieldError

OFFLINE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, it holds on Linux too. Ray then takes loopback for this machine's address,
    # where it would open a socket to a public DNS server to find one, and listen on that.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, it would upload the working folder
}
_PATCHES = {
    # Ray read these two at import, which may have been earlier.
    "ray._private.ray_constants.ENABLE_RAY_CLUSTER": False,
    "ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV": False,
    # With the dashboard and usage reports both off, Ray still starts this server, whose only
    # work is then to try three clouds' metadata addresses.
    "ray._private.node.Node.start_api_server": lambda *_, **__: None,
    # Its own handler would exit at once, even halfway through the start.
    "ray._private.utils.set_sigterm_handler": lambda _: None,
}


@contextmanager
def loopback_only() -> Iterator[None]:
    """Keep a Ray that starts in the block on loopback, and from asking who hosts it."""
    with environment(OFFLINE), ExitStack() as restore:
        for path, value in _PATCHES.items():
            owner, _, name = path.rpartition(".")
            restore.callback(setattr, _private(owner), name, _private(path))
            setattr(_private(owner), name, value)
        yield


def start_local_ray(cleanup: ExitStack) -> None:
    """It runs until `cleanup` closes, and leaves no file."""
    import ray

    cleanup.enter_context(loopback_only())
    cleanup.callback(_reload_authentication)
    # Loopback is open to the machine's other users, and Ray runs whatever it is sent.
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    cleanup.enter_context(environment(token))
    _reload_authentication()
    # Its sockets are in this folder, and their paths have room for about 100 characters.
    parent = os.environ.get("RAY_TMPDIR") or ("/tmp" if os.name == "posix" else None)
    folder = tempfile.TemporaryDirectory(prefix="afield-", dir=parent, ignore_cleanup_errors=True)
    cleanup.enter_context(folder)
    cleanup.callback(ray.shutdown, wait_for_processes=True)  # they write into the folder
    options: dict[str, Any] = {
        "num_cpus": thread_count(),
        "resources": {"TPU": 0},  # finding one would ask Google's metadata address about it
        "include_dashboard": False,
        "_temp_dir": f"{folder.name}{os.sep}ray",  # Ray opens the one that it is given to all users
    }
    try:
        with _signals_deferred(), environment(dict.fromkeys(THREAD_VARIABLES, "1")):
            ray.init("local", **options, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise AfieldError(
            f"Ray did not start ({cause}). Check the free space in /tmp, or set RAY_TMPDIR."
        ) from error


def _private(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        raise AfieldError(
            "afield cannot keep this version of Ray off the network, so it starts none. Give the "
            'address of one that you have started, or run: pip install "ray==2.61.*"'
        ) from None


def _reload_authentication() -> None:
    """Ray reads its mode and token once for the life of a process."""
    _private("ray._raylet.Config.initialize")("")
    _private("ray._raylet.AuthenticationTokenLoader.instance")().reset_cache()


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """A half-started Ray cannot be shut down, and would refill its folder."""
    held: list[int] = []
    with ExitStack() as handlers:
        for number in (signal.SIGINT, signal.SIGTERM):
            handlers.enter_context(signal_handler(number, lambda number, _: held.append(number)))
        yield
    for received in held:
        signal.raise_signal(received)


@contextmanager
def signal_handler(number: int, handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Handle a signal in the block, if this is the main thread: no other may."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            restore.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextmanager
def environment(settings: Mapping[str, str]) -> Iterator[None]:
    """Set these variables in the block."""
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            os.environ.pop(name, None)
        os.environ.update(before)
