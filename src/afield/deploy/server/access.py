"""Where the server listens, and whom it answers."""

import hmac
import ipaddress
import os
import re
import socket
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from starlette.authentication import AuthenticationBackend, AuthenticationError
from starlette.middleware import Middleware
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse

from afield.errors import AfieldError

TOKEN_VARIABLE = "AFIELD_TOKEN"
_TOKEN = re.compile(r"[!-~]{16,1024}")
_MAKE_ONE = 'python -c "import secrets; print(secrets.token_urlsafe())" makes one.'
_PUBLIC = re.compile(r"/|/healthz|/docs(/[\w.-]+)?")  # none tells anything of the model or its use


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
                f"The token file cannot be read ({error.strerror}). Give `token_file=` the path "
                "of a file that holds the token."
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
            f"The host {host!r} is unknown. Give `host=` an address of this machine, such as "
            "127.0.0.1, without a port."
        ) from None
    family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    if not (has_token or _is_loopback(str(address[0]))):
        raise AfieldError(
            f"Other machines can reach {host}, so serving there needs a token. Set "
            f"{TOKEN_VARIABLE}, or give `token_file=`. {_MAKE_ONE}"
        )
    try:
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        raise AfieldError(
            f"Port {port} of {host} cannot be opened ({os.strerror(error.errno or 0)}). Stop what "
            "is using it, or give another `port=` or `host=`."
        ) from None
    # An answer is two writes; asyncio's own loop would let the second wait for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def access_middleware(host: str = "localhost", token: str | None = None) -> Middleware:
    """With a token, only its bearers are answered. Without, only this machine's own programs."""
    status, headers = (401, {"WWW-Authenticate": "Bearer"}) if token else (403, {})
    return Middleware(
        AuthenticationMiddleware,
        backend=_BearerToken(token) if token else _LoopbackOnly(host),
        on_error=lambda _, error: JSONResponse({"detail": str(error)}, status, headers),
    )


class _BearerToken(AuthenticationBackend):
    def __init__(self, token: str) -> None:
        self._token = token.encode()

    async def authenticate(self, request: HTTPConnection) -> None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        right = hmac.compare_digest(token.strip().encode(), self._token)
        if not (right and scheme.lower() == "bearer") and not _PUBLIC.fullmatch(request["path"]):
            raise AuthenticationError("Send the token in the header Authorization: Bearer TOKEN.")


class _LoopbackOnly(AuthenticationBackend):
    """Any web page can make a browser call loopback, by a form or by DNS rebinding."""

    def __init__(self, host: str) -> None:
        self._names = ("localhost", host.lower())

    async def authenticate(self, request: HTTPConnection) -> None:
        host, origin = request.headers.get("host", "localhost"), request.headers.get("origin")
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            if (name in self._names or _is_loopback(name)) and origin in (None, f"http://{host}"):
                return
        raise AuthenticationError(
            "This server answers only to localhost or a loopback address, and no other site's "
            f"page. To put afield serve behind a proxy, start it with {TOKEN_VARIABLE} set."
        )


def _is_loopback(address: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(address).is_loopback
    return False
