"""Turns an endpoint's host name into addresses, without blocking the caller.

libzmq could resolve names itself. But it tries only one address of one family, does not say when a name is unknown, and
stalls every other connection of the process while it waits for a name server.
"""

import ipaddress
import socket
import threading


class Lookup:
    """The search for one endpoint's addresses, which begins at once.

    Attributes:
        addresses: `None` until the search has ended, and empty if the host is unknown. Each address is an endpoint
            that libzmq can use without resolving a name.
    """

    def __init__(self, endpoint: str) -> None:
        self.addresses: list[str] | None = None
        if not endpoint.startswith("tcp://"):
            self.addresses = [endpoint]
            return
        host, _, port = endpoint.removeprefix("tcp://").rpartition(":")
        host = host.removeprefix("[").removesuffix("]")
        if _is_ip_address(host):
            self.addresses = [_tcp_endpoint(host, port)]
            return
        try:
            threading.Thread(target=self._resolve, args=(host, port), name="busbar name look-up", daemon=True).start()
        except RuntimeError:
            # Python 3.12 starts no threads in an exit handler.
            self._resolve(host, port)

    def _resolve(self, host: str, port: str) -> None:
        try:
            found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        except (OSError, ValueError):
            found = []
        # IPv4 comes first, because that is where a daemon listens by default.
        found.sort(key=lambda entry: entry[0] != socket.AF_INET)
        self.addresses = list(dict.fromkeys(_tcp_endpoint(_host_of(entry[4]), port) for entry in found))


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _host_of(address: tuple[object, ...]) -> str:
    """A link-local IPv6 address is of use only together with its interface, which is the tuple's fourth member."""
    has_interface = len(address) == 4 and address[3] != 0
    return f"{address[0]}%{address[3]}" if has_interface else str(address[0])


def _tcp_endpoint(host: str, port: str) -> str:
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"
