"""Where the daemon is, and the keys to reach it with."""

import os
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import zmq
from zmq.utils import z85

PACKAGED_SOCKET = "/run/busbar/commands"
DEFAULT_ENDPOINT = "tcp://127.0.0.1:7450"

_ENDPOINT = re.compile(r"ipc://.+|tcp://[^\s*/]+:\d{1,5}")
_KEY_LINE = re.compile(r'^\s*(?:(\S{40})|secret-key\s*=\s*"(\S{40})")\s*$', re.MULTILINE)


@dataclass(frozen=True)
class Curve:
    """Keys in Z85."""

    server: str
    public: str
    secret: str = field(repr=False)


@dataclass(frozen=True)
class Target:
    endpoints: tuple[str, ...]
    curve: Curve | None = None
    # All of a client's connections share this. Its threads need no lock for `setdefault`.
    _reached: dict[str, tuple[str, str]] = field(default_factory=dict, compare=False, repr=False)

    def first_bus(self, name: str, endpoint: str) -> tuple[str, str]:
        """The name and the endpoint of the bus that the client reached first, which may be this one.

        A bus that has been started afresh at that endpoint is only another store, of which readers are told.
        """
        if self._reached.setdefault("first", (name, endpoint))[1] == endpoint:
            self._reached["first"] = (name, endpoint)
        return self._reached["first"]

    def curve_for(self, endpoint: str) -> Curve | None:
        """The daemon knows an ipc peer by its user, and speaks CURVE only over tcp."""
        return None if endpoint.startswith("ipc://") else self.curve


def is_endpoint(text: str) -> bool:
    return _ENDPOINT.fullmatch(text) is not None


def find_target(
    endpoints: str | Sequence[str] | None, server_key: str | None, secret_key_file: str | os.PathLike[str] | None
) -> Target:
    if endpoints is None:
        fallback = f"ipc://{PACKAGED_SOCKET}" if os.path.exists(PACKAGED_SOCKET) else DEFAULT_ENDPOINT
        endpoints = os.environ.get("BUSBAR_CONNECT") or fallback
    if isinstance(endpoints, str):
        endpoints = [part.strip() for part in re.split(r",|\s(?=\w+://)", endpoints) if part.strip()]
    if not endpoints:
        raise ValueError("At least one endpoint is needed.")
    for endpoint in endpoints:
        if not is_endpoint(endpoint):
            raise ValueError(f"{endpoint!r} is not an endpoint. Write tcp://HOST:PORT or ipc://PATH.")
    return Target(tuple(dict.fromkeys(endpoints)), _find_curve(server_key, secret_key_file))


def _find_curve(server_key: str | None, secret_key_file: str | os.PathLike[str] | None) -> Curve | None:
    if server_key is None and secret_key_file is None:
        return None
    if server_key is None or secret_key_file is None:
        raise ValueError("CURVE needs both the server's key and a secret key file.")
    if not _is_key(server_key):
        raise ValueError("The server's key must be 40 characters of Z85, as `busbar keygen` prints.")
    secret = _read_secret(Path(secret_key_file))
    return Curve(server_key, zmq.curve_public(secret.encode()).decode(), secret)


def _read_secret(path: Path) -> str:
    """Reads what `busbar keygen` writes, or a pyzmq certificate. A systemd credential of that name comes first."""
    credentials = os.environ.get("CREDENTIALS_DIRECTORY")
    if credentials and Path(credentials, path.name).is_file():
        path = Path(credentials, path.name)
    for bare, certified in _KEY_LINE.findall(path.read_text("utf-8-sig", "replace")):
        if _is_key(bare or certified):
            return str(bare or certified)
    raise ValueError(f"{path} holds no CURVE secret key. Make one with `busbar keygen`.")


def _is_key(text: str) -> bool:
    try:
        return len(text) == 40 and len(z85.decode(text.encode())) == 32
    except (KeyError, ValueError, struct.error):
        return False
