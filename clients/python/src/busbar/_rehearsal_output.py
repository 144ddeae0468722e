"""What a rehearsal shows: lines of JSON in a pipe, and progress, diffs and a table on a terminal."""

import os
from typing import TextIO

from . import _clock
from ._json import Object, encode
from ._rehearsal import VERDICTS, Caveat, Finding, Rehearsal

_PROGRESS_SECONDS = 0.2
_VALUE_WIDTH = 100
_ERASE_LINE = "\r\x1b[K"


class Progress:
    """One line that is rewritten in place, if the stream is a terminal that can."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream if stream.isatty() and os.environ.get("TERM") != "dumb" else None
        self._show_at = 0.0

    def show(self, share: float, rehearsal: Rehearsal) -> None:
        if self._stream and (now := _clock.now()) >= self._show_at:
            self._show_at = now + _PROGRESS_SECONDS
            print(f"{_ERASE_LINE}{int(share * 100)}%: {_counts(rehearsal)}", end="", file=self._stream, flush=True)

    def clear(self) -> None:
        if self._stream:
            print(_ERASE_LINE, end="", file=self._stream, flush=True)


def json_lines(rehearsal: Rehearsal) -> list[str]:
    return [_json(each) for each in [*map(_object_of, rehearsal.findings), rehearsal.totals]]


def text_lines(rehearsal: Rehearsal, is_coloured: bool) -> list[str]:
    totals = rehearsal.totals
    lines = [line for finding in rehearsal.findings for line in (*_describe(finding, is_coloured), "")]
    if unshown := totals["different"] + totals["failed"] - len(rehearsal.findings):
        lines += [f"{unshown:,} more differed or failed.", ""]
    if rehearsal.by_command:
        lines += [*_table(rehearsal), ""]
    if caveats := caveat_lines(rehearsal):
        lines += [*caveats, ""]
    lines += [f"Skipped {count:,}: {reason}." for reason, count in rehearsal.skips.most_common()]
    lines.append("Compared states and notices, but not follow-ups, timers or results. Nothing was committed.")
    return [*lines, _counts(rehearsal)]


def caveat_lines(rehearsal: Rehearsal) -> list[str]:
    """What a release changes that the counts do not show."""
    upgrades, views = rehearsal.upgrades, rehearsal.views
    states_were = "state was" if upgrades.count == 1 else "states were"
    view_or_views = "view" if views.count == 1 else "views"
    return [
        *_caveat(upgrades, f"{states_were} upgraded first, and upgrades are not checked.", ("before", "after")),
        *_caveat(views, f"{view_or_views} would differ, which the counts leave out.", ("recorded", "rehearsed")),
    ]


def _caveat(caveat: Caveat, words: str, sides: tuple[str, str]) -> list[str]:
    if caveat.first is None:
        return []
    change, *values = caveat.first
    texts = [_json(value) for value in values]
    parting = _first_difference(*texts)
    lines = [
        f"{caveat.count:,} {words}",
        f"  The first: change {change['seq']}, {change['command']} {_json(change['key'])}",
        *(f"  {side:9}  {_excerpt(text, parting)}" for side, text in zip(sides, texts, strict=True)),
    ]
    return [_printable(line) for line in lines]


def wants_colour() -> bool:
    return not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _counts(rehearsal: Rehearsal) -> str:
    return ", ".join(f"{count:,} {verdict}" for verdict, count in rehearsal.totals.items())


def _object_of(finding: Finding) -> Object:
    change = {name: finding.change[name] for name in ("seq", "time", "command", "key", "id", "data")}
    details: Object = {"message": finding.message, "place": finding.place}
    details |= {"differences": finding.differences, "truncated": finding.has_more}
    return {"verdict": finding.verdict, **change, **{name: value for name, value in details.items() if value}}


def _describe(finding: Finding, is_coloured: bool) -> list[str]:
    change = finding.change
    command = f"{change['command']} {_json(change['key'])} {_excerpt(_json(change['data']))}"
    lines = [f"{finding.verdict.capitalize()}: change {change['seq']} at {change['time']}, {command}"]
    lines += [f"  {line}" for line in (*finding.message.splitlines(), finding.place) if line]
    lines = [_printable(line) for line in lines]
    for difference in finding.differences:
        texts = {side: _json(difference[side]) for side in ("recorded", "rehearsed") if side in difference}
        parting = _first_difference(*texts.values()) if len(texts) == 2 else 0
        for side, text in texts.items():
            sign, colour = ("-", 31) if side == "recorded" else ("+", 32)
            line = _printable(f"  {sign} {side:9}  {difference['path']}: {_excerpt(text, parting)}")
            lines.append(f"\x1b[{colour}m{line}\x1b[0m" if is_coloured else line)
    return [*lines, "  and more"] if finding.has_more else lines


def _table(rehearsal: Rehearsal) -> list[str]:
    rows = [["command", *VERDICTS]]
    for command, counts in sorted(rehearsal.by_command.items()):
        rows.append([command, *(f"{counts[verdict]:,}" for verdict in VERDICTS)])
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in rows]


def _first_difference(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, pair in pairs if pair[0] != pair[1]), min(len(one), len(other)))


def _excerpt(text: str, around: int = 0) -> str:
    """Shortens a long text, but keeps the place where it parts from the one that it is compared with."""
    start = max(min(around - _VALUE_WIDTH // 2, len(text) - _VALUE_WIDTH), 0)
    end = start + _VALUE_WIDTH
    return ("..." if start else "") + text[start:end] + ("..." if end < len(text) else "")


def _json(value: object) -> str:
    return encode(value).decode()


def _printable(text: str) -> str:
    """Recorded data is whatever clients sent, and must not steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
