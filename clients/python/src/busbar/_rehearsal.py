"""Runs recorded commands again, and compares the outcomes. Nothing here talks to the daemon."""

import os
import sys
import traceback
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, Literal

from ._earlier_states import EarlierStates
from ._json import Object, decode, encode, is_same
from ._runners import is_meant_for_the_worker
from ._use_cases import UseCases, summary_of_error

VERDICTS = ("same", "different", "failed", "skipped")
FINDING_LIMIT = 10
DIFFERENCE_LIMIT = 12

_ABSENT = object()
_NO_ENTITY = b"[null,1,false]"
_PACKAGE = Path(__file__).parent


@dataclass(frozen=True)
class Finding:
    """A change that came out differently, or not at all.

    Attributes:
        message: The refusal or the failure, if there was one.
        place: The line of the worker's code that raised.
        differences: Each is `{path, recorded?, rehearsed?}`. A side is left out where it has nothing at that path.
        has_more: Whether there are further differences.
    """

    verdict: Literal["different", "failed"]
    change: Object
    message: str = ""
    place: str = ""
    differences: list[Object] = field(default_factory=list)
    has_more: bool = False


@dataclass
class Caveat:
    """Something that no verdict covers: in how many changes it happened, and the first, with a value's two forms."""

    count: int = 0
    first: tuple[Object, Any, Any] | None = None

    def note(self, change: Object, old: Any, new: Any) -> None:
        self.count += 1
        self.first = self.first or (change, old, new)


class Rehearsal:
    """Takes one plugin's raw changes in order.

    Each command runs on the state that was recorded before it, so one difference does not cause others.

    Attributes:
        by_command: How many changes of each command got each verdict.
        skips: How many were skipped for each reason.
        findings: The first changes that were neither the same nor skipped.
        upgrades: The changes whose recorded states were upgraded. That is done to both sides, so damage cancels out.
        views: The changes that count as the same, but that clients would see differently.
    """

    def __init__(self, use_cases: UseCases) -> None:
        self.by_command: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.skips: Counter[str] = Counter()
        self.findings: list[Finding] = []
        self.upgrades = Caveat()
        self.views = Caveat()
        self._use_cases = use_cases
        self._states = EarlierStates()
        self._process = os.getpid()

    @property
    def totals(self) -> dict[str, int]:
        return {verdict: sum(counts[verdict] for counts in self.by_command.values()) for verdict in VERDICTS}

    def close(self) -> None:
        self._states.close()

    def take(self, change: Object) -> None:
        before = self._states.get(change["key"], change["prev"]) if change["prev"] else _NO_ENTITY
        whole = change.get("whole", change["state"])
        # This is written first, because an upgrade may change the state in place.
        after = encode([whole, change.get("state_version", 1), "whole" in change])
        if not change.get("erased"):
            self._states.put(change["key"], change["seq"], after)
        counts = self.by_command[change["command"]]
        if (reason := _reason_to_skip(change)) or before is None:
            counts["skipped"] += 1
            self.skips[reason or "the state before it is no longer retained"] += 1
        elif finding := self._judge(change, before, after, whole):
            counts[finding.verdict] += 1
            if len(self.findings) < FINDING_LIMIT:
                self.findings.append(finding)
        else:
            counts["same"] += 1

    def _judge(self, change: Object, before: bytes, after: bytes, whole: Any) -> Finding | None:
        # A use case may change its arguments in place, and a finding is to show them as they were.
        data = decode(encode(change["data"])) if len(self.findings) < FINDING_LIMIT else change["data"]
        try:
            task = _task_of(change, data, before)
            report = decode(self._use_cases.run(task))
            if whole is not None and (version := change.get("state_version", 1)) != self._use_cases.state_version:
                whole = decode(encode(self._use_cases.upgraded(whole, version)))
                self.upgrades.note(change, decode(after)[0], whole)
            elif task["state"] is not None and (version := task["state_version"]) < self._use_cases.state_version:
                upgraded = decode(encode(self._use_cases.upgraded(decode(before)[0], version)))
                self.upgrades.note(change, decode(before)[0], upgraded)
        except BaseException as error:
            if os.getpid() != self._process or is_meant_for_the_worker(error):
                raise
            return Finding("failed", change, summary_of_error(error), _place_of(error))
        if os.getpid() != self._process:
            sys.exit(0)
        if reject := report.get("reject"):
            return Finding("failed", change, f"{reject['code']}: {reject['message']}")
        if refuse := report.get("refuse"):
            return Finding("different", change, f"now refused ({refuse['reason']}): {refuse['message']}")
        state, notices = report.get("state"), report.get("notices", [])
        if is_same(whole, state) and is_same(change["notices"], notices):
            if "view" in report or "whole" in change:
                recorded = change["state"] if "whole" in change else decode(after)[0]
                if not is_same(recorded, view := report.get("view", state)):
                    self.views.note(change, recorded, view)
            return None
        found = [
            *islice(_differences("state", whole, state), DIFFERENCE_LIMIT + 1),
            *islice(_differences_of_notices(change["notices"], notices), DIFFERENCE_LIMIT + 1),
        ]
        has_more = len(found) > DIFFERENCE_LIMIT
        return Finding("different", change, differences=found[:DIFFERENCE_LIMIT], has_more=has_more)


def _reason_to_skip(change: Object) -> str | None:
    if change.get("erased"):
        return "it was erased"
    if change["command"].startswith("bus."):
        return "no use case made it"
    return None if "data" in change else "its command is secret"


def _task_of(change: Object, data: Object, before: bytes) -> Object:
    state, state_version, has_view = decode(before)
    return {
        "task": "",
        "id": change["id"],
        "command": change["command"],
        "key": change["key"],
        "data": data,
        "state": state,
        "state_version": state_version,
        "has_view": has_view,
        "version": 0 if state is None else change["prev"],
        "time": change["time"],
        "attempt": 1,
        "client": change.get("client"),
        "meta": change.get("meta", {}),
        "follow_up": change.get("follow_up", False),
        "rehearsal": True,
    }


def _place_of(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).parent != _PACKAGE]
    return f"{frames[-1].filename}:{frames[-1].lineno}, in {frames[-1].name}" if frames else ""


def _differences(path: str, recorded: Any, rehearsed: Any) -> Iterator[Object]:
    if isinstance(recorded, dict) and isinstance(rehearsed, dict):
        for name in recorded | rehearsed:
            step = f".{name}" if name.isidentifier() else f"[{encode(name).decode()}]"
            yield from _differences(path + step, recorded.get(name, _ABSENT), rehearsed.get(name, _ABSENT))
    elif isinstance(recorded, list) and isinstance(rehearsed, list):
        for index, pair in enumerate(zip_longest(recorded, rehearsed, fillvalue=_ABSENT)):
            yield from _differences(f"{path}[{index}]", *pair)
    elif not is_same(recorded, rehearsed):
        yield _difference(path, recorded, rehearsed)


def _differences_of_notices(recorded: list[Any], rehearsed: list[Any]) -> Iterator[Object]:
    """Shows a notice whole, since a member of its data means little without its name."""
    for index, pair in enumerate(zip_longest(recorded, rehearsed, fillvalue=_ABSENT)):
        if not is_same(*pair):
            yield _difference(f"notices[{index}]", *pair)


def _difference(path: str, recorded: Any, rehearsed: Any) -> Object:
    sides = {"path": path, "recorded": recorded, "rehearsed": rehearsed}
    return {name: value for name, value in sides.items() if value is not _ABSENT}
