"""Where the server listens, and whom it answers."""

import hashlib
import hmac
import ipaddress
import os
import re
import socket
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from afield.deploy.server.limits import Refusal
from afield.errors import AfieldError

TOKEN_VARIABLE = "AFIELD_TOKEN"
_TOKEN = re.compile(r"[!-~]{16,1024}")
_MAKE_ONE = 'python -c "import secrets; print(secrets.token_urlsafe())" makes one.'
_PUBLIC = ("/", "/healthz", "/docs")  # none tells anything of the model or of its use


def read_token(file: str | None) -> str | None:
    """The token, from a file or the environment. An argument would show in the process list."""
    if file is None:
        token = os.environ.get(TOKEN_VARIABLE, "")
        if not token:
            return None
    else:
        try:
            token = Path(file).expanduser().read_text("utf-8-sig", errors="replace")
        except OSError as error:
            # Not named, in case the token itself was given in its place.
            raise AfieldError(
                f"The token file cannot be read ({error.strerror}). Give --token-file the path of "
                "a file that holds the token."
            ) from None
    if not _TOKEN.fullmatch(token.strip()):
        raise AfieldError(
            f"The token in {file or TOKEN_VARIABLE} must be 16 to 1,024 ASCII characters, with no "
            f"space. {_MAKE_ONE}"
        )
    return token.strip()


def listen(host: str, port: int, *, has_token: bool) -> socket.socket:
    """Open the port. An address that other machines can reach is refused without a token."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise AfieldError(
            f"The host {host!r} is unknown. Give --host an address of this machine, such as "
            "127.0.0.1, without a port."
        ) from None
    family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    if not (has_token or _is_loopback(str(address[0]))):
        raise AfieldError(
            f"Other machines can reach {host}, so serving there needs a token. Set "
            f"{TOKEN_VARIABLE}, or give --token-file. {_MAKE_ONE}"
        )
    try:
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        raise AfieldError(
            f"Port {port} of {host} cannot be opened ({os.strerror(error.errno or 0)}). Stop what "
            "is using it, or give another --port or --host."
        ) from None
    # An answer is two writes; asyncio's own loop would let the second wait for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Access:
    """With a token, only its bearers are answered. Without, only this machine's own programs."""

    def __init__(self, token: str | None, host: str) -> None:
        self._digest = None if token is None else _digest(token)
        self._names = ("localhost", host.lower())

    def check(self, path: str, headers: Headers) -> None:
        """Refuse a request that may not be answered."""
        if self._digest is None:
            self._check_local(headers)
        elif path not in _PUBLIC:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            right = hmac.compare_digest(_digest(token.strip()), self._digest)
            if not (right and scheme.lower() == "bearer"):
                message = "Send the server's token in the header Authorization: Bearer TOKEN."
                raise Refusal(401, message, {"WWW-Authenticate": "Bearer"})

    def _check_local(self, headers: Headers) -> None:
        """Any web page can make a browser call loopback, by a form or by rebinding its own name."""
        host, origin = headers.get("host", "localhost"), headers.get("origin")
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            if (name in self._names or _is_loopback(name)) and origin in (None, f"http://{host}"):
                return
        raise Refusal(
            403,
            "Without a token, this server answers only to localhost or a loopback address, and no "
            f"other site's page. To put it behind a proxy, start it with {TOKEN_VARIABLE} set.",
        )


def _is_loopback(address: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(address).is_loopback
    return False


def _digest(token: str) -> bytes:
    """Digests have one length, so comparing them does not give away the token's."""
    return hashlib.sha256(token.encode()).digest()
