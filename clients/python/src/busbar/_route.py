"""Which endpoint to try next, and what to say when none worked."""

from enum import Enum, auto

from ._target import Target, is_endpoint

FIRST_PAUSE = 0.02
LONGEST_PAUSE = 0.5


class Trouble(Enum):
    """Why a connection was given up."""

    UNREACHABLE = auto()
    MISMATCH = auto()
    REFUSED = auto()
    DROPPED = auto()
    SILENT = auto()
    STANDBY = auto()


def backoff(failures: int) -> float:
    return min(FIRST_PAUSE * (1 << min(failures, 10)), LONGEST_PAUSE)


class Route:
    """Goes round the endpoints, and to wherever a standby says that the leader is."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._index = 0
        self._is_hinted = False
        self._failures = 0
        self._troubles: dict[str, Trouble] = {}
        self.endpoint = target.endpoints[0]

    @property
    def has_alternative(self) -> bool:
        return self._target.endpoints != (self.endpoint,)

    def note_success(self) -> None:
        self._failures, self._is_hinted = 0, False
        self._troubles.clear()
        if self.endpoint in self._target.endpoints:
            self._index = self._target.endpoints.index(self.endpoint)

    def move_on(self, trouble: Trouble, leader: object = None) -> float:
        """Chooses the next endpoint, and returns how long to pause before trying it."""
        self._troubles[self.endpoint] = trouble
        endpoints = self._target.endpoints
        # After a hint that led nowhere the round goes on where it was, so a stale hint cannot hide an endpoint.
        if isinstance(leader, str) and is_endpoint(leader) and not self._is_hinted and leader != self.endpoint:
            self.endpoint, self._is_hinted = leader, True
        else:
            self._index = (self._index + 1) % len(endpoints)
            self.endpoint, self._is_hinted = endpoints[self._index], False
        self._failures += 1
        return backoff(self._failures - len(endpoints) - 1) if self._failures > len(endpoints) else 0.0

    def diagnosis(self) -> str:
        return " ".join(self.explain(endpoint, trouble) for endpoint, trouble in self._troubles.items())

    def explain(self, endpoint: str, trouble: Trouble) -> str:
        curve, is_ipc = self._target.curve_for(endpoint), endpoint.startswith("ipc://")
        match trouble:
            case Trouble.UNREACHABLE if is_ipc:
                return f"{endpoint} cannot be reached. Is the daemon running, and may this user write to the socket?"
            case Trouble.UNREACHABLE:
                return f"{endpoint} cannot be reached. Is the daemon running there?"
            case Trouble.MISMATCH if curve:
                return f"The handshake with {endpoint} failed. Is the server key right, and does the daemon use CURVE?"
            case Trouble.MISMATCH:
                return (
                    f"The handshake with {endpoint} failed. Is it the commands socket, "
                    "and does it need CURVE (a server key and a secret key file)?"
                )
            case Trouble.REFUSED:
                who = f"the public key {curve.public}" if curve else "this user" if is_ipc else "a client with no key"
                return f"{endpoint} refused {who}. Is it listed under [clients]?"
            case Trouble.DROPPED:
                return f"{endpoint} closed the connection."
            case Trouble.SILENT:
                return f"{endpoint} is silent. Is the daemon frozen, or the network down?"
            case Trouble.STANDBY:
                return f"{endpoint} is a standby."
