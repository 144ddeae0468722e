"""What is public stays for good, so none of it may be there by accident."""

import inspect
import re
from pathlib import Path

import busbar
import busbar.testing
import pytest

DOCS = Path(__file__).resolve().parents[3] / "docs"
CLASSES = [getattr(module, name) for module in (busbar, busbar.testing) for name in module.__all__]


def methods_of(kind):
    """The public methods and properties that this package defines."""
    ours = [vars(base) for base in reversed(kind.__mro__) if base.__module__.startswith("busbar")]
    members = {name: member for each in ours for name, member in each.items() if not name.startswith("_")}
    return {name: each for name, each in members.items() if inspect.isfunction(each) or isinstance(each, property)}


def words_in_code(page):
    return set(re.findall(r"\w+", " ".join(re.findall(r"`+([^`]+)`+", page))))


def test_the_api_page_lists_exactly_what_is_exported():
    rows = re.findall(r"^\| `busbar(?:\.testing)?` \|(.*)", (DOCS / "api.md").read_text(), re.MULTILINE)
    assert words_in_code(" ".join(rows)) == {kind.__name__ for kind in CLASSES}


@pytest.mark.parametrize("kind", CLASSES, ids=lambda kind: kind.__name__)
def test_all_that_is_public_has_a_docstring_and_is_in_the_manual(kind):
    methods = methods_of(kind)
    assert [name for name, each in (methods | {kind.__name__: kind}).items() if not each.__doc__] == []
    functions = {name: each for name, each in methods.items() if inspect.isfunction(each)}
    manual = words_in_code((DOCS / "python.md").read_text())
    assert {kind.__name__, *functions} - manual == set()

    # A field or a parameter may be described in a docstring instead.
    details = {*getattr(kind, "__annotations__", ())}
    for function in functions.values():
        details |= inspect.signature(function).parameters.keys() - {"self"}
    docstrings = set(re.findall(r"\w+", " ".join(each.__doc__ for each in [kind, *methods.values()])))
    assert {name for name in details if not name.startswith("_")} - manual - docstrings == set()


@pytest.mark.parametrize(
    "kinds",
    [(busbar.Client, busbar.AsyncClient), (busbar.Mirror, busbar.AsyncMirror), (busbar.Group, busbar.AsyncGroup)],
)
def test_the_asyncio_classes_take_what_the_blocking_ones_take(kinds):
    def parameters_of(kind):
        methods = {name: each for name, each in methods_of(kind).items() if inspect.isfunction(each)}
        return {name: list(inspect.signature(each).parameters.values()) for name, each in methods.items()}

    assert parameters_of(kinds[0]) == parameters_of(kinds[1])


def test_both_clients_are_made_alike():
    assert inspect.signature(busbar.Client) == inspect.signature(busbar.AsyncClient)
