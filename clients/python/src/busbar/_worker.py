"""A plugin written as decorated functions."""

import argparse
import asyncio
import logging
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NoReturn, TypeVar, overload

from . import _event_loop
from ._client import Client
from ._errors import BusError
from ._rehearsal_program import rehearse
from ._signals import on_first_signal
from ._use_cases import UseCases
from ._work_loop import Settings, WorkLoop, log

_Function = TypeVar("_Function", bound=Callable[..., object])


class Worker:
    """Serves a plugin that the daemon's configuration declares as `[workers.PLUGIN]`.

    Args:
        plugin: The plugin's name.
        view: Gives the part of a state that clients see. Default: all of it.
        upgrades: Functions that each take a stored state one version further, oldest first. Only ever append to it.
        release: Only the workers of the highest release that is present get tasks. Default: the number of `upgrades`.
        name: How `bus.stats` lists this worker. Default: `HOST/PID`.
        concurrency: How many entities' tasks may run side by side, on threads or as coroutines.
    """

    def __init__(
        self,
        plugin: str,
        *,
        view: Callable[[Any], Any] | None = None,
        upgrades: Sequence[Callable[[Any], Any]] = (),
        release: int | None = None,
        name: str | None = None,
        concurrency: int = 1,
    ) -> None:
        self._use_cases = UseCases(plugin, view, upgrades)
        self._settings = Settings(name, self._use_cases.state_version - 1 if release is None else release, concurrency)
        self._is_stopping = False

    @overload
    def command(self, function: _Function, /) -> _Function: ...

    @overload
    def command(self, /, *, name: str | None = None, private: bool = False) -> Callable[[_Function], _Function]: ...

    def command(
        self, function: _Function | None = None, /, *, name: str | None = None, private: bool = False
    ) -> _Function | Callable[[_Function], _Function]:
        """Makes a function or an `async def` the use case of the command `PLUGIN.NAME`.

        Its first parameter is the `Task`. The others are the members of `data`, checked by their annotations; or else
        one `Reply`, for a command that `then` names. It may return a result or raise `Refused`. The first paragraph of
        its docstring is the command's summary.

        Args:
            name: Default: the function's.
            private: Only follow-ups and timers may send it.
        """

        def register(function: _Function) -> _Function:
            self._use_cases.add(name or function.__name__, function, private)
            return function

        return register if function is None else register(function)

    def run(
        self, client: Client | None = None, *, batch: int = 1000, loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        """Serves until `stop`, or in the main thread until SIGTERM or SIGINT. Waits out any outage of the daemon.

        Args:
            client: Default: `Client()`.
            batch: The most tasks to take at once. Slow use cases get fewer anyway.
            loop: Where coroutines run. It must be running in another thread. Default: a loop of the package's own.

        Raises:
            NotFound: The daemon's configuration does not declare the plugin.
            Forbidden: The client may not work on it.
        """
        settings = replace(self._settings, batch=batch)
        if loop and _event_loop.is_current(loop):
            raise RuntimeError("run would block the loop that it is given. Call it through asyncio.to_thread.")
        with ExitStack() as stack:
            stack.callback(setattr, self, "_is_stopping", False)
            if threading.current_thread() is threading.main_thread():
                stack.enter_context(on_first_signal(self.stop))
            client = client or stack.enter_context(Client())
            WorkLoop(self._use_cases, client, settings, loop, lambda: self._is_stopping).run()

    def stop(self) -> None:
        """Has `run` finish the tasks that have begun, pass the rest and return. Any thread or signal may call it."""
        self._is_stopping = True

    def main(self, arguments: Sequence[str] | None = None) -> NoReturn:
        """Runs as a program, with command-line options and a log on standard error, and exits."""
        parser = self._parser()
        options = parser.parse_args(arguments)
        try:
            self._settings = Settings(options.name, options.release, options.concurrency, options.batch)
            client = Client(options.connect, server_key=options.server_key, secret_key_file=options.secret_key_file)
        except (ValueError, OSError) as error:
            parser.error(str(error))
        logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
        try:
            with client:
                if options.rehearse:
                    sys.exit(rehearse(self._use_cases, client))
                self.run(client, batch=options.batch)
        except BusError as error:
            log.error("%s", error)
            sys.exit(1)
        sys.exit(0)

    def _parser(self) -> argparse.ArgumentParser:
        parser = argparse.ArgumentParser(description=f"Serves the Busbar plugin {self._use_cases.plugin}.")
        option = parser.add_argument

        def number(flag: str, default: int, meaning: str) -> None:
            option(flag, type=int, default=default, metavar="N", help=f"{meaning} (default: {default})")

        option("--connect", action="append", metavar="ENDPOINT", help="repeatable; default: $BUSBAR_CONNECT")
        option("--server-key", metavar="KEY", help="the daemon's public key, for CURVE")
        option("--secret-key-file", metavar="FILE", help="this worker's secret key, for CURVE")
        option("--name", default=self._settings.name, help="how the daemon's statistics list this worker")
        number("--release", self._settings.release, "only the highest that is present gets tasks")
        number("--concurrency", self._settings.concurrency, "the most tasks to run side by side")
        number("--batch", self._settings.batch, "the most tasks to take at once")
        option("--rehearse", action="store_true", help="run the recorded commands again, commit nothing, and compare")
        return parser
