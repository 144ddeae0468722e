"""Stands in for the valves' controllers, with files in the folder `hardware`.

`ZONE.open` is there while a zone's valve is open, and `ZONE.fault` holds the name of what is wrong with its devices.
"""

from pathlib import Path
from urllib.parse import quote

FOLDER = Path("hardware")


class Jammed(Exception):
    """The controller answered that the valve does not move."""


def fault(zone: str) -> str:
    try:
        return _file(zone, "fault").read_text().strip()
    except FileNotFoundError:
        return ""


def is_open(zone: str) -> bool:
    return _file(zone, "open").exists()


def open_valve(zone: str) -> None:
    if fault(zone) == "jammed":
        raise Jammed(f"The valve of {zone} does not move.")
    if fault(zone) == "silent":
        raise TimeoutError(f"The controller of {zone} does not answer.")
    FOLDER.mkdir(exist_ok=True)
    _file(zone, "open").touch()


def close_valve(zone: str) -> None:
    if fault(zone) == "stalled":
        raise OSError(f"The motor of {zone} stalled while closing.")
    _file(zone, "open").unlink(missing_ok=True)


def accepts(code: str) -> bool:
    """Whether a controller takes this pairing code. These take any of six or more characters, without spaces."""
    return len(code) >= 6 and " " not in code


def _file(zone: str, kind: str) -> Path:
    return FOLDER / f"{quote(zone, safe='')}.{kind}"
