"""Clients and workers for Busbar, a durable command bus for ZeroMQ."""

from ._arguments import Range
from ._async_client import AsyncClient
from ._async_mirror import AsyncMirror
from ._client import Client
from ._diagnostics import FailedAttempt, HistoryEntry, Inspection, Parked, Pending, Status, Step, Timer, Trace
from ._errors import (
    BadRequest,
    BusError,
    Conflict,
    Expired,
    Forbidden,
    GaveUp,
    Gone,
    IdExpired,
    NotFound,
    Refused,
    Timeout,
    Unavailable,
)
from ._messages import Change, Command, Entity, Notice, Reply
from ._mirror import Mirror
from ._task import Task
from ._worker import Worker

__all__ = [
    "AsyncClient",
    "AsyncMirror",
    "BadRequest",
    "BusError",
    "Change",
    "Client",
    "Command",
    "Conflict",
    "Entity",
    "Expired",
    "FailedAttempt",
    "Forbidden",
    "GaveUp",
    "Gone",
    "HistoryEntry",
    "IdExpired",
    "Inspection",
    "Mirror",
    "NotFound",
    "Notice",
    "Parked",
    "Pending",
    "Range",
    "Refused",
    "Reply",
    "Status",
    "Step",
    "Task",
    "Timeout",
    "Timer",
    "Trace",
    "Unavailable",
    "Worker",
]
