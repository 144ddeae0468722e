"""A plugin written as decorated functions."""

import argparse
import logging
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NoReturn, TypeVar, overload

from ._client import Client
from ._errors import BusError
from ._signals import on_first_signal
from ._use_cases import UseCases
from ._work_loop import WorkLoop, log

_Function = TypeVar("_Function", bound=Callable[..., object])


class Worker:
    """Serves a plugin that the daemon's configuration declares as `[workers.PLUGIN]`.

    Args:
        plugin: The plugin's name.
        view: Gives the part of a state that clients see. Default: all of it.
        upgrades: Functions that each take a stored state one version further, oldest first. Only ever append to it.
    """

    def __init__(
        self, plugin: str, *, view: Callable[[Any], Any] | None = None, upgrades: Sequence[Callable[[Any], Any]] = ()
    ) -> None:
        self._use_cases = UseCases(plugin, view, upgrades)
        self._is_stopping = False

    @overload
    def command(self, function: _Function, /) -> _Function: ...

    @overload
    def command(self, /, *, name: str | None = None, private: bool = False) -> Callable[[_Function], _Function]: ...

    def command(
        self, function: _Function | None = None, /, *, name: str | None = None, private: bool = False
    ) -> _Function | Callable[[_Function], _Function]:
        """Makes a function the use case of the command `PLUGIN.NAME`.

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

    def run(self, client: Client | None = None, *, batch: int = 1000) -> None:
        """Serves until `stop`, or in the main thread until SIGTERM or SIGINT. Waits out any outage of the daemon.

        Args:
            client: Default: `Client()`.
            batch: The most tasks to take at once. Slow use cases get fewer anyway.

        Raises:
            NotFound: The daemon's configuration does not declare the plugin.
            Forbidden: The client may not work on it.
        """
        _check_batch(batch)
        with ExitStack() as stack:
            stack.callback(setattr, self, "_is_stopping", False)
            if threading.current_thread() is threading.main_thread():
                stack.enter_context(on_first_signal(self.stop))
            WorkLoop(self._use_cases, client or stack.enter_context(Client()), batch, lambda: self._is_stopping).run()

    def stop(self) -> None:
        """Has `run` finish and report the tasks in hand, and return. Safe from any thread or a signal handler."""
        self._is_stopping = True

    def main(self, arguments: Sequence[str] | None = None) -> NoReturn:
        """Runs as a program, with command-line options and a log on standard error, and exits."""
        parser = argparse.ArgumentParser(description=f"Serves the Busbar plugin {self._use_cases.plugin}.")
        option = parser.add_argument
        option("--connect", action="append", metavar="ENDPOINT", help="repeatable; default: $BUSBAR_CONNECT")
        option("--server-key", metavar="KEY", help="the daemon's public key, for CURVE")
        option("--secret-key-file", metavar="FILE", help="this worker's secret key, for CURVE")
        option("--batch", type=int, default=1000, metavar="N", help="the most tasks to take at once (default: 1000)")
        options = parser.parse_args(arguments)
        try:
            _check_batch(options.batch)
            client = Client(options.connect, server_key=options.server_key, secret_key_file=options.secret_key_file)
        except (ValueError, OSError) as error:
            parser.error(str(error))
        logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
        try:
            with client:
                self.run(client, batch=options.batch)
        except BusError as error:
            log.error("%s", error)
            sys.exit(1)
        sys.exit(0)


def _check_batch(batch: int) -> None:
    if not 1 <= batch <= 10_000:
        raise ValueError(f"batch must be from 1 to 10000, not {batch}.")
