"""The asyncio client's loop for a consumer group."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress

from ._calls import Call
from ._errors import BusError
from ._member import Member, Membership
from ._messages import Change


class AsyncGroup:
    """`Group` for asyncio. `AsyncClient.group` makes one."""

    def __init__(self, complete: Callable[[Call], Awaitable[Call]], membership: Membership) -> None:
        self._complete = complete
        self._membership = membership
        self._is_stopping = False

    async def run(self, handle: Callable[[Change], object]) -> None:
        """Awaits `handle` for one change after another, until `stop` or a cancellation. See `Group.run`.

        Each task that awaits this is one more member. A cancellation gives back the change that it interrupts.
        """
        member = Member(self._membership)
        keeper = asyncio.create_task(self._keep(member))
        try:
            await self._serve(member, handle)
        finally:
            keeper.cancel()
            await asyncio.wait([keeper])
            member.give_back()
            while member.has_reports:
                with member.report() as call:
                    await self._complete(call)

    def stop(self) -> None:
        """Has every `run` finish its change, give back the rest and return."""
        self._is_stopping = True

    async def _serve(self, member: Member, handle: Callable[[Change], object]) -> None:
        while not self._is_stopping:
            with member.ask() as call:
                await self._complete_despite_cancellation(call)
            for change in member.changes():
                if self._is_stopping:
                    return
                with member.handling(change):
                    if inspect.isawaitable(outcome := handle(change)):
                        await outcome

    async def _complete_despite_cancellation(self, call: Call) -> None:
        """Changes that went to a request which nobody waits for would be held up for a whole lease."""
        completing = asyncio.ensure_future(self._complete(call))
        try:
            await asyncio.shield(completing)
        except asyncio.CancelledError:
            await completing
            raise

    async def _keep(self, member: Member) -> None:
        while True:
            await asyncio.sleep(self._membership.hold / 2)
            if member.needs_tending:
                # The next request for changes meets the same error, and raises it or waits it out.
                with suppress(BusError, RuntimeError), member.tend() as call:
                    await self._complete(call)
