"""Clients and workers for Busbar, a durable command bus for ZeroMQ."""

from ._arguments import Range
from ._async_client import AsyncClient
from ._async_mirror import AsyncMirror
from ._client import Client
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
from ._messages import Change, Command, Entity, Notice, Pending, Reply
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
    "Forbidden",
    "GaveUp",
    "Gone",
    "IdExpired",
    "Mirror",
    "NotFound",
    "Notice",
    "Pending",
    "Range",
    "Refused",
    "Reply",
    "Task",
    "Timeout",
    "Unavailable",
    "Worker",
]
