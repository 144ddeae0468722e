"""A plugin's use cases: how a task becomes its report. Nothing here talks to the daemon."""

import inspect
import re
import traceback
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from . import _event_loop
from ._arguments import Mismatch, Shape, shape_of_parameters, suggestion
from ._errors import Refused
from ._json import NESTING_LIMIT, Object, encode, nests_too_deep
from ._messages import Reply, reply_of
from ._task import Task

# This is half a frame, so that a report always fits beside those that are already waiting.
REPORT_LIMIT = 4 << 20

_PLUGIN_NAME = re.compile(r"[a-z][a-z0-9_-]{0,31}")
_COMMAND_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")


@dataclass(frozen=True)
class _UseCase:
    function: Callable[..., Any]
    arguments: Shape
    is_private: bool
    is_coroutine: bool


class _Rejected(Exception):
    """A task names no use case, or its data does not fit."""

    def __init__(self, code: str, message: str) -> None:
        self.report: Object = {"reject": {"code": code, "message": message}}


class UseCases:
    def __init__(
        self, plugin: str, view: Callable[[Any], Any] | None, upgrades: Sequence[Callable[[Any], Any]]
    ) -> None:
        if not _PLUGIN_NAME.fullmatch(plugin) or plugin == "bus":
            raise ValueError(
                f"{plugin!r} cannot name a plugin. Use a lowercase letter and then up to 31 lowercase letters, digits, "
                "_ or -, other than bus."
            )
        self.plugin = plugin
        self._view, self._upgrades = view, tuple(upgrades)
        self.state_version = len(self._upgrades) + 1
        self._by_name: dict[str, _UseCase] = {}

    @property
    def has_coroutines(self) -> bool:
        return any(case.is_coroutine for case in self._by_name.values())

    def is_coroutine(self, task: Object) -> bool:
        case = self._by_name.get(task["command"].partition(".")[2])
        return case is not None and case.is_coroutine

    def add(self, name: str, function: Callable[..., object], is_private: bool) -> None:
        command = f"{self.plugin}.{name}"
        if not _COMMAND_NAME.fullmatch(name):
            raise ValueError(f"{name!r} cannot name a command. Use a letter and then up to 63 letters, digits or _.")
        if name in self._by_name:
            raise ValueError(f"{command} is defined twice.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{command} must be a plain function or an `async def`, not a generator.")
        parameters = list(inspect.signature(function).parameters.values())
        hints = typing.get_type_hints(function, include_extras=True)
        if not parameters or hints.get(parameters[0].name, Task) is not Task:
            raise TypeError(f"{command} must take a Task as its first parameter.")
        first, *others = parameters
        if [hints.get(parameter.name) for parameter in others] == [Reply]:
            # A client could make a reply up, so only the daemon may send this command.
            arguments, is_private = _shape_of_reply(others[0].name), True
        else:
            taken = [] if first.kind is first.POSITIONAL_ONLY else [first.name]
            try:
                arguments = shape_of_parameters(others, hints, taken=taken)
            except TypeError as error:
                raise TypeError(f"{command}: {error}") from None
        self._by_name[name] = _UseCase(function, arguments, is_private, inspect.iscoroutinefunction(function))

    def describe(self) -> list[Object]:
        return [
            {"name": name, "summary": _summary(case.function), "schema": case.arguments.schema}
            for name, case in self._by_name.items()
            if not case.is_private
        ]

    def run(self, given: Object) -> bytes:
        """The text of the task's report. Raises what the use case raises, and if JSON cannot hold what it made."""
        try:
            case, task, arguments = self._prepare(given)
        except _Rejected as rejected:
            return _text_of(rejected.report, given)
        try:
            result = case.function(task, **arguments)
            if case.is_coroutine:
                result = _event_loop.complete(result)
        except Refused as refusal:
            return _text_of(_refusal_report(refusal), given)
        return _text_of(self._success_report(task, result, given), given)

    async def run_coroutine(self, given: Object) -> bytes:
        """`run` for a use case that is a coroutine, on the caller's event loop."""
        try:
            case, task, arguments = self._prepare(given)
        except _Rejected as rejected:
            return _text_of(rejected.report, given)
        try:
            result = await case.function(task, **arguments)
        except Refused as refusal:
            return _text_of(_refusal_report(refusal), given)
        return _text_of(self._success_report(task, result, given), given)

    def _prepare(self, given: Object) -> tuple[_UseCase, Task, Object]:
        name = given["command"].partition(".")[2]
        case = self._by_name.get(name)
        if case is None or (case.is_private and not given.get("follow_up")):
            public = (known for known, other in self._by_name.items() if not other.is_private)
            raise _Rejected("unknown_command", f"There is no command {given['command']}.{suggestion(name, public)}")
        try:
            arguments = case.arguments.read(given["data"])
        except Mismatch as mismatch:
            raise _Rejected("bad_data", str(mismatch)[:1000]) from None
        task = Task(given)
        if task.state is not None and (version := given.get("state_version", 1)) != self.state_version:
            task.state = self.upgraded(task.state, version)
        return case, task, arguments

    def upgraded(self, state: Any, version: int) -> Any:
        """A state of that version in the present format. The upgrades may change it in place."""
        if version > self.state_version:
            raise RuntimeError(f"The state has version {version}, which a newer worker than this one wrote.")
        for upgrade in self._upgrades[version - 1 :]:
            state = upgrade(state)
            if state is None:
                raise TypeError("An upgrade must return the new state.")
        return state

    def _success_report(self, task: Task, result: object, given: Object) -> Object:
        report: Object = {}
        if task.state is not None:
            # The state is always reported. The daemon compares it with the old one to see whether it has changed.
            report["state"] = task.state
            if self._view:
                report["view"] = self._view(task.state)
                if report["view"] is None:
                    raise TypeError("view must not return None, which would show the whole state.")
            elif given.get("has_view"):
                raise RuntimeError(
                    "The entity has a view, but this worker has none and would publish what that hides. "
                    "Give Worker a view. To stop hiding, give it view=lambda state: state."
                )
            if self._upgrades:
                report["state_version"] = self.state_version
        elif given["state"] is not None:
            report["delete"] = True
        if result is not None:
            report["result"] = result
        for name, items in (("notices", task._notices), ("send", task._sends), ("cancel", task._cancels)):
            if items:
                report[name] = items
        return report


def summary_of_error(error: BaseException) -> str:
    """An exception's type and message, as text that JSON can hold."""
    summary = "".join(traceback.format_exception_only(error)).strip()[:2000]
    return summary.encode(errors="backslashreplace").decode()


def _refusal_report(refusal: Refused) -> Object:
    return {"refuse": {"reason": refusal.reason, "message": refusal.message}}


def _text_of(report: Object, task: Object) -> bytes:
    text = encode({"task": task["task"], **report})
    if len(text) > REPORT_LIMIT:
        raise ValueError(f"The outcome has {len(text)} bytes, and the limit is {REPORT_LIMIT}.")
    if nests_too_deep(text):
        raise ValueError(f"The outcome nests deeper than the limit of {NESTING_LIMIT} levels.")
    return text


def _summary(function: Callable[..., object]) -> str:
    return " ".join((inspect.getdoc(function) or "").partition("\n\n")[0].split())


def _shape_of_reply(parameter: str) -> Shape:
    def convert(data: Any) -> Object:
        try:
            return {parameter: reply_of(data)}
        except (KeyError, TypeError, AttributeError):
            raise Mismatch("must be a reply, as `then` sends it.") from None

    return Shape("a reply", {"type": "object"}, convert)
