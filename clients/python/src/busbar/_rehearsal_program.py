"""A worker's `--rehearse`: reads a running bus's journal into a rehearsal, and prints what came of it."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout
from dataclasses import replace

from ._client import Client
from ._errors import Gone
from ._json import Object
from ._readers import Place
from ._rehearsal import Rehearsal
from ._rehearsal_output import Progress, caveat_lines, json_lines, text_lines, wants_colour
from ._requests import PAGE
from ._use_cases import UseCases

_INTERRUPTED = 130

log = logging.getLogger("busbar")


def rehearse(use_cases: UseCases, client: Client) -> int:
    """Returns the exit status. A rehearsal that is cut short prints no counts that could pass for a result."""
    with closing(Rehearsal(use_cases)) as rehearsal:
        try:
            # What the use cases print must not get among the lines that a program reads.
            with _output_to_stderr():
                _run(rehearsal, client, use_cases.plugin)
        except KeyboardInterrupt:
            log.error("Interrupted after %d changes.", sum(rehearsal.totals.values()))
            return _INTERRUPTED
        except OSError as error:
            log.error("%s", error)
            return 1
    totals = rehearsal.totals
    if totals["skipped"] == sum(totals.values()):
        log.warning("Nothing was compared: the journal has no change of %s that can be run again.", use_cases.plugin)
    if not sys.stdout.isatty() and (caveats := caveat_lines(rehearsal)):
        print(*caveats, sep="\n", file=sys.stderr)
    print(*(text_lines(rehearsal, wants_colour()) if sys.stdout.isatty() else json_lines(rehearsal)), sep="\n")
    return 1 if totals["different"] or totals["failed"] else 0


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Redirects the descriptor too, which child processes inherit."""
    sys.stdout.flush()
    original = os.dup(1)
    try:
        os.dup2(2, 1)
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)


def _run(rehearsal: Rehearsal, client: Client, plugin: str) -> None:
    # To `bus.changes`, a plugin that this bus does not have is only one without changes.
    client.get(plugin, "-", raw=True)
    progress = Progress(sys.stderr)
    start = None
    try:
        for changes, end, head in _pages(client, plugin):
            if start is None:
                start = changes[0]["seq"] - 1 if changes else end
            span = max(head - start, 1)
            for change in changes:
                rehearsal.take(change)
                progress.show((change["seq"] - start) / span, rehearsal)
            progress.show((end - start) / span, rehearsal)
    finally:
        progress.clear()


def _pages(client: Client, plugin: str) -> Iterator[tuple[list[Object], int, int]]:
    """Each page's changes, the seq that it reaches, and the head at the start. Even on a busy bus, that is the end."""
    place = Place()
    head = None
    while True:
        try:
            page = client.call("changes", topic=f"{plugin}/", raw=True, limit=PAGE, **place.arguments())
        except Gone as gone:
            if gone.reason != "pruned" or not gone.oldest:
                raise
            log.warning("Changes were pruned during the rehearsal. Some are not counted.")
            place = replace(place.past(gone), store=place.store)
            continue
        head = page["head"] if head is None else head
        yield [change for change in page["changes"] if change["seq"] <= head], min(page["next"], head), head
        if page["next"] >= head:
            return
        place = Place(page["next"], page["store"], page["term"], sparse=page.get("sparse", False))
