"""Which endpoint to try next, and what to say when none worked."""

from enum import Enum, auto

from ._target import Target, is_endpoint

FIRST_PAUSE = 0.02
LONGEST_PAUSE = 0.5


class Failure(Enum):
    """Why a connection was given up."""

    NO_DESCRIPTORS = auto()
    UNKNOWN_HOST = auto()
    SLOW_LOOKUP = auto()
    UNREACHABLE = auto()
    HANDSHAKE = auto()
    REFUSED = auto()
    DROPPED = auto()
    SILENT = auto()
    STANDBY = auto()
    OTHER_BUS = auto()


def backoff(failures: int) -> float:
    return min(FIRST_PAUSE * (1 << min(failures, 10)), LONGEST_PAUSE)


class Failover:
    """Tries the endpoints in turn, and also any that a standby names as the leader's."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._index = 0
        self._is_following_hint = False
        self._failure_count = 0
        self._failures: dict[str, Failure] = {}
        self.endpoint = target.endpoints[0]

    @property
    def has_alternative(self) -> bool:
        return self._target.endpoints != (self.endpoint,)

    @property
    def is_refused(self) -> bool:
        """Whether a daemon has refused this client, and every other endpoint has been tried in vain too."""
        failures = [self._failures.get(endpoint) for endpoint in self._target.endpoints]
        # An endpoint that has only dropped its connection may yet take a new one.
        has_tried_all = None not in failures and Failure.DROPPED not in failures
        return has_tried_all and Failure.REFUSED in self._failures.values()

    def note_success(self) -> None:
        self._failure_count = 0
        self._is_following_hint = False
        self._failures.clear()
        if self.endpoint in self._target.endpoints:
            self._index = self._target.endpoints.index(self.endpoint)

    def move_on(self, failure: Failure, leader: object = None) -> float:
        """Chooses the next endpoint, and returns how long to pause before trying it."""
        self._failures[self.endpoint] = failure
        endpoints = self._target.endpoints
        # Two hints are never followed in a row, so a stale hint cannot keep an endpoint from being tried.
        if isinstance(leader, str) and is_endpoint(leader) and not self._is_following_hint and leader != self.endpoint:
            self.endpoint = leader
            self._is_following_hint = True
        else:
            self._index = (self._index + 1) % len(endpoints)
            self.endpoint = endpoints[self._index]
            self._is_following_hint = False
        self._failure_count += 1
        if self._failure_count <= len(endpoints):
            return 0.0
        return backoff(self._failure_count - len(endpoints) - 1)

    def diagnosis(self) -> str:
        """What has gone wrong at each endpoint since the last success."""
        return " ".join(self.explain(endpoint, failure) for endpoint, failure in self._failures.items())

    def explain(self, endpoint: str, failure: Failure) -> str:
        curve = self._target.curve_for(endpoint)
        is_ipc = endpoint.startswith("ipc://")
        match failure:
            case Failure.NO_DESCRIPTORS:
                return f"This process has no file descriptor left for a connection to {endpoint}. Raise `ulimit -n`."
            case Failure.UNKNOWN_HOST:
                return f"{endpoint} names an unknown host. Is it spelt right, and is the name server up?"
            case Failure.SLOW_LOOKUP:
                return f"The look-up of the host in {endpoint} has not ended. Is the name server up?"
            case Failure.UNREACHABLE if is_ipc:
                return f"{endpoint} cannot be reached. Is the daemon running, and may this user write to the socket?"
            case Failure.UNREACHABLE:
                return f"{endpoint} cannot be reached. Is the daemon running there?"
            case Failure.HANDSHAKE if curve:
                return f"The handshake with {endpoint} failed. Is the server key right, and does the daemon use CURVE?"
            case Failure.HANDSHAKE:
                return (
                    f"The handshake with {endpoint} failed. Is it the commands socket, "
                    "and does it need CURVE (a server key and a secret key file)?"
                )
            case Failure.REFUSED if curve:
                return f"{endpoint} refused the public key {curve.public}. Is it listed under [clients]?"
            case Failure.REFUSED:
                who = "this user" if is_ipc else "a client with no key"
                return f"{endpoint} refused {who}. Is it listed under [clients]?"
            case Failure.DROPPED:
                return f"{endpoint} closed the connection."
            case Failure.SILENT:
                return f"{endpoint} is silent. Is the daemon frozen, or the network down?"
            case Failure.STANDBY:
                return f"{endpoint} is a standby."
            case Failure.OTHER_BUS:
                return f"{endpoint} is another bus."
