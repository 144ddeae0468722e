"""Keeps figures in a JSON file, and writes them into the performance page."""

import json
import math
import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import TypedDict

from processes import BenchError
from rig import FAILED, SPREAD, Row


class Result(TypedDict):
    setup: dict[str, str]
    rows: list[Row]


def load(file: Path) -> dict[str, Result]:
    """The latest result of each scenario."""
    try:
        return dict(json.loads(file.read_text())) if file.exists() else {}
    except ValueError as error:
        raise BenchError(f"{file} is damaged ({error}). Delete it and measure again.") from error


def save(file: Path, results: dict[str, Result]) -> None:
    file.write_text(json.dumps(results, indent=2, ensure_ascii=False) + "\n")


def cell_text(value: str | int | float) -> str:
    """A measurement gets three significant digits."""
    if isinstance(value, str):
        return value
    if isinstance(value, int) or value == 0:
        return f"{value:,.0f}"
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.{max(2 - math.floor(math.log10(rounded)), 0)}f}"


def row_text(row: Row) -> str:
    return " | ".join(f"{heading}: {cell_text(value)}" for heading, value in row.items() if value != "")


def write_page(page: Path, results: dict[str, Result]) -> None:
    """Replaces what is between each scenario's markers. A scenario without a result keeps its table and setup."""
    text = page.read_text()
    setups = _setups_in(text) | {name: _setup_lines(result) for name, result in results.items()}
    blocks = {name: _tables(result["rows"]) for name, result in results.items()} | {"setup": _setups(setups)}
    for name, block in blocks.items():
        start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
        found = re.search(f"{re.escape(start)}.*?{re.escape(end)}", text, re.DOTALL)
        if not found:
            raise BenchError(f"{page} has no place for the figures: it needs {start} and then {end}.")
        text = text.replace(found[0], f"{start}\n\n{block}\n\n{end}")
    page.write_text(text)


def _setup_lines(result: Result) -> str:
    return "\n".join(f"- {topic}: {text}" for topic, text in result["setup"].items())


def _setups_in(text: str) -> dict[str, str]:
    """Each scenario's lines, read back from what `_setups` wrote. The date stays first."""
    groups = re.findall(r"^For (`.*`):\n\n((?:- .*\n)+)", text.partition("<!-- /setup -->")[0], re.MULTILINE)
    shared = _shared_lines(groups[0][1]) if groups else {}
    return {
        name.strip("`"): "\n".join(({"- Date": ""} | shared | _by_topic(lines)).values())
        for names, lines in groups
        for name in names.split(", ")
    }


def _by_topic(lines: str) -> dict[str, str]:
    return {line.partition(":")[0]: line for line in lines.splitlines()}


def _shared_lines(first: str) -> dict[str, str]:
    """The lines that a later group leaves out where it has the same. Some scenarios have no rounds."""
    return {topic: line for topic, line in _by_topic(first).items() if topic not in ("- Date", "- Rounds")}


def _setups(setups: dict[str, str]) -> str:
    scenarios: dict[str, list[str]] = {}
    for name, lines in setups.items():
        scenarios.setdefault(lines, []).append(f"`{name}`")
    first = next(iter(scenarios))
    groups = []
    for lines, names in scenarios.items():
        own = [line for line in lines.splitlines() if lines == first or line not in _shared_lines(first).values()]
        groups.append(f"For {', '.join(names)}:\n\n" + "\n".join(own))
    return "\n\n".join(groups)


def _tables(rows: Sequence[Row]) -> str:
    """A row with other headings than the last starts a new table."""
    return "\n\n".join(_table(list(group)) for _, group in groupby(rows, key=list))


def _table(rows: Sequence[Row]) -> str:
    cells = [_published(row) for row in rows]
    rules = ["---" if all(isinstance(row[heading], str) for row in rows) else "--:" for heading in cells[0]]
    lines = [f"| {' | '.join(row.values())} |" for row in cells]
    return "\n".join([f"| {' | '.join(cells[0])} |", f"|{'|'.join(rules)}|", *lines])


def _published(row: Row) -> dict[str, str]:
    """The spread joins the rate before it. Failures need no column, since a run that has any is not written."""
    cells: dict[str, str] = {}
    for heading, value in row.items():
        if heading == SPREAD and value != "":
            cells[next(reversed(cells))] += f" ({value}%)"
        elif heading not in (SPREAD, FAILED):
            cells[heading] = cell_text(value)
    return cells
