"""The blocking client's loop for a consumer group."""

import inspect
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

from ._calls import Call
from ._errors import BusError
from ._member import Member, Membership
from ._messages import Change
from ._signals import on_first_signal


class Group:
    """Handles a consumer group's changes, at least once and each entity's in order. `Client.group` makes one."""

    def __init__(self, complete: Callable[[Call], Call], membership: Membership) -> None:
        self._complete = complete
        self._membership = membership
        self._is_stopping = False

    def run(self, handle: Callable[[Change], object]) -> None:
        """Calls `handle` for one change after another, until `stop`, or in the main thread until SIGTERM or SIGINT.

        If `handle` raises, the change comes again after a pause, and in the end is parked. `Park` parks it at once.
        Leases are extended and outages waited out. Each thread that calls this is one more member.

        Raises:
            Forbidden: The client may not read all that the group's topic covers.
            BadRequest: The group has another topic.
            Gone: Retention has taken changes that the group had yet to handle.
        """
        if inspect.iscoroutinefunction(handle):
            raise TypeError("handle must be a plain function. For an `async def`, use an AsyncClient's group.")
        member = Member(self._membership)
        has_ended = threading.Event()
        keeper = threading.Thread(target=self._keep, args=[member, has_ended], name="busbar-leases", daemon=True)
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                stack.enter_context(on_first_signal(self.stop))
            keeper.start()
            try:
                self._serve(member, handle)
            finally:
                has_ended.set()
                keeper.join()
                member.give_back()
                while member.has_reports:
                    with member.report() as call:
                        self._complete(call)

    def stop(self) -> None:
        """Has every `run` finish its change, give back the rest and return. Any thread or signal may call it."""
        self._is_stopping = True

    def _serve(self, member: Member, handle: Callable[[Change], object]) -> None:
        while not self._is_stopping:
            with member.ask() as call:
                self._complete(call)
            for change in member.changes():
                if self._is_stopping:
                    return
                with member.handling(change):
                    if inspect.iscoroutine(outcome := handle(change)):
                        outcome.close()
                        raise TypeError("The handler returned a coroutine, which only an AsyncClient's group awaits.")

    def _keep(self, member: Member, has_ended: threading.Event) -> None:
        while not has_ended.wait(self._membership.hold / 2):
            if member.needs_tending:
                # The next request for changes meets the same error, and raises it or waits it out.
                with suppress(BusError, RuntimeError), member.tend() as call:
                    self._complete(call)
