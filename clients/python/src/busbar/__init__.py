"""Clients and workers for Busbar, a durable command bus for ZeroMQ."""

from ._arguments import Range
from ._async_client import AsyncClient
from ._async_group import AsyncGroup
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
    OtherBus,
    Park,
    Refused,
    Timeout,
    Unavailable,
)
from ._group import Group
from ._messages import Change, Command, Entity, LinkStatus, Notice, Origin, Reply, Schedule
from ._mirror import Mirror
from ._task import Task
from ._worker import Worker

__all__ = [
    "AsyncClient",
    "AsyncGroup",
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
    "Group",
    "HistoryEntry",
    "IdExpired",
    "Inspection",
    "LinkStatus",
    "Mirror",
    "NotFound",
    "Notice",
    "Origin",
    "OtherBus",
    "Park",
    "Parked",
    "Pending",
    "Range",
    "Refused",
    "Reply",
    "Schedule",
    "Status",
    "Step",
    "Task",
    "Timeout",
    "Timer",
    "Trace",
    "Unavailable",
    "Worker",
]
