"""Start or join a Ray, with all that would contact another address turned off.

Ray has no public switch for some of that, so its private names are used here and nowhere else.
If one goes away, starting fails rather than going on unguarded.
"""

import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from afield.deploy.cluster.worker import thread_settings
from afield.encoders.threads import thread_count
from afield.errors import AfieldError

log = logging.getLogger(__name__)

LOCAL = "local"
_LONGEST_NOTE = 200
_SECONDS_TO_ANSWER = 10
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_USAGE_DISABLED": "1",  # it would also poll a Prometheus server
    # Despite its name, it holds on Linux too. Ray then takes loopback for this machine's address,
    # where it would open a socket to a public DNS server to find one, and listen on that.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, it would upload the working folder
}


@contextmanager
def ray_session(address: str) -> Iterator[None]:
    """Be connected to Ray for the length of the block."""
    if not all(map(find_spec, ("ray", "pyarrow", "pandas"))):
        raise AfieldError('Ray is not installed. In a clone of afield, run: pip install ".[ray]"')
    with ExitStack() as cleanup:
        cleanup.enter_context(_environment(_SETTINGS))
        import ray

        if not ray.is_initialized():
            cleanup.enter_context(no_probes())
            # Ray prints news of a dead worker on standard output, where our table may be going.
            cleanup.enter_context(patch("ray._private.worker.print_to_stdstream", _note))
            # Its own handler would leave at once, even halfway through the start.
            cleanup.enter_context(patch("ray._private.utils.set_sigterm_handler"))
            cleanup.enter_context(_handling(signal.SIGTERM, _leave))
            if address == LOCAL:
                with _uninterrupted():
                    _start(_local_options(cleanup), cleanup)
            else:
                with _handling(signal.SIGTERM, _leave):  # to drop Ray's stack dump afterwards
                    _start({"address": _answering(address)}, cleanup)
        yield


@contextmanager
def no_probes() -> Iterator[None]:
    """Keep a Ray that starts in the block on loopback, and from asking who hosts it."""
    from ray._private import node, ray_constants

    with (
        _environment(_SETTINGS),
        # Ray read these at import, which may have been earlier.
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # With the dashboard and usage reports both off, Ray still starts this server, whose only
        # work is then to try three clouds' metadata addresses.
        patch.object(node.Node, "start_api_server", lambda *_, **__: None),
    ):
        yield


def _note(news: Mapping[str, Any], ignore_prefix: bool) -> None:
    for text in news["lines"]:
        log.warning("Ray: %s", text.partition("\n")[0].partition(". ")[0][:_LONGEST_NOTE])


def _local_options(cleanup: ExitStack) -> dict[str, Any]:
    # Loopback is open to the machine's other users, and Ray runs whatever it is sent.
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    cleanup.callback(_reread_authentication)
    cleanup.enter_context(_environment(token))
    # Its sockets are in this folder, and their paths have room for about 100 characters.
    parent = os.environ.get("RAY_TMPDIR") or ("/tmp" if os.name == "posix" else None)
    folder = tempfile.TemporaryDirectory(prefix="afield-", dir=parent, ignore_cleanup_errors=True)
    return {
        "address": LOCAL,
        "num_cpus": thread_count(),
        "resources": {"TPU": 0},  # finding one would ask Google's metadata address about it
        "include_dashboard": False,
        # One level down, because Ray opens the folder that it is given to every user.
        "_temp_dir": f"{cleanup.enter_context(folder)}{os.sep}ray",
    }


def _answering(address: str) -> str:
    """Ray would try an address that does not answer for many minutes."""
    from ray._private.services import get_ray_address_from_environment

    if address == "auto":
        try:
            address = get_ray_address_from_environment(address, None)
        except ConnectionError:
            raise AfieldError(
                "No Ray is running on this machine. Join it to a cluster with `ray start`, or give "
                "--ray alone."
            ) from None
    try:
        place = urlsplit(f"//{address}")
        host, port = place.hostname, place.port
    except ValueError:
        host = port = None
    if "/" in address or not (host and port):
        raise AfieldError(
            f"{address!r} is no address that afield can join. Run it on a machine of the cluster, "
            "and give the head's HOST:PORT, such as 10.0.0.1:6379."
        )
    try:
        socket.create_connection((host, port), _SECONDS_TO_ANSWER).close()
    except OSError as error:
        raise AfieldError(
            f"No Ray answers at {address} ({error.strerror or error}). Give the address that "
            "`ray start --head` printed, or --ray alone for this machine."
        ) from None
    return address


def _start(options: dict[str, Any], cleanup: ExitStack) -> None:
    import ray
    from ray.exceptions import AuthenticationError

    _reread_authentication()
    cleanup.callback(ray.shutdown, wait_for_processes=True)  # they write into the folder
    try:
        with _environment(thread_settings(1)):  # which a local Ray's workers inherit
            ray.init(**options, logging_level=logging.ERROR, log_to_driver=False)
    except AuthenticationError as error:
        raise AfieldError(
            "The Ray cluster asks for its token. Set RAY_AUTH_MODE=token, and RAY_AUTH_TOKEN or "
            "RAY_AUTH_TOKEN_PATH, as on its nodes."
        ) from error
    except (OSError, RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise AfieldError(
            f"Ray did not start ({cause}). Check the free space in /tmp, or set RAY_TMPDIR."
            if options["address"] == LOCAL
            else f"The Ray at {options['address']} could not be joined ({cause}). Run afield on "
            "one of its machines, with the same Python and Ray."
        ) from error


def _leave(number: int, _: object) -> None:
    """By way of the cleanups, which the signal's default action would skip."""
    sys.exit(128 + number)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold signals back: a half-started Ray cannot be shut down, and would refill its folder."""
    held: list[int] = []
    with ExitStack() as handlers:
        for number in (signal.SIGINT, signal.SIGTERM):
            handlers.enter_context(_handling(number, lambda number, _: held.append(number)))
        yield
    for received in held:
        signal.raise_signal(received)


@contextmanager
def _handling(number: int, handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Only the main thread may handle a signal."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            restore.callback(signal.signal, number, signal.signal(number, handler))
        yield


def _reread_authentication() -> None:
    """Ray reads its mode and token once for the life of a process."""
    raylet = import_module("ray._raylet")  # whose stubs lack these
    raylet.Config.initialize("")
    raylet.AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def _environment(settings: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
