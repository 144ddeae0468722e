"""What the Python package's tests share. They take `busbar` from here, so that it is this checkout's."""

import asyncio
import importlib
import json
import os
import pty
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
import zmq
from harness import ROOT

SOURCE = ROOT / "clients/python/src"
sys.path.insert(0, str(SOURCE))
busbar = importlib.import_module("busbar")
Sandbox = importlib.import_module("busbar.testing").Sandbox


class OnALoop:
    """Makes an object of the asyncio client look blocking, so that one test body runs on both clients."""

    def __init__(self, wrapped, loop):
        self._wrapped, self._loop = wrapped, loop

    def __getattr__(self, name):
        member = getattr(self._wrapped, name)
        if not callable(member):
            return member

        async def invoke(*arguments, **options):
            result = member(*arguments, **options)
            return await result if hasattr(result, "__await__") else result

        def blocking(*arguments, **options):
            result = asyncio.run_coroutine_threadsafe(invoke(*arguments, **options), self._loop).result(90)
            is_async = hasattr(result, "__anext__") or isinstance(result, busbar.AsyncMirror)
            return OnALoop(result, self._loop) if is_async else result

        return blocking

    def __enter__(self):
        self.__aenter__()
        return self

    def __exit__(self, *error):
        return self.__aexit__(*error)

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self.__anext__()
        except StopAsyncIteration:
            raise StopIteration from None

    def __getitem__(self, key):
        return self._wrapped[key]


@contextmanager
def asyncio_client(*arguments, **options):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        with OnALoop(busbar.AsyncClient(*arguments, **options), loop) as client:
            yield client
    finally:
        asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result(10)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


on_both_clients = pytest.mark.parametrize("connect", [busbar.Client, asyncio_client], ids=["blocking", "asyncio"])


def in_background(function, *arguments, **options):
    executor = ThreadPoolExecutor(1)
    future = executor.submit(function, *arguments, **options)
    executor.shutdown(wait=False)
    return future


@contextmanager
def serving(worker, endpoints, **options):
    with busbar.Client(endpoints, **options) as client:
        running = in_background(worker.run, client)
        try:
            yield
        finally:
            worker.stop()
            running.result(20)


def environment_for(bus):
    return os.environ | {"BUSBAR_CONNECT": bus.commands, "PYTHONPATH": str(SOURCE)}


@contextmanager
def program(bus, *command):
    """A child process that finds the daemon and the package through its environment."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=environment_for(bus), text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def on_a_terminal(bus, *command, cwd=None):
    """Runs a program to its end with a terminal of its own for each of its outputs, and without colours."""

    def read_all(reading):
        with open(reading, "rb", buffering=0) as terminal, suppress(OSError):
            while chunk := terminal.read(4096):
                chunks[reading] += chunk
        return chunks[reading].decode().replace("\r\n", "\n")

    readings, (stdout, stderr) = zip(pty.openpty(), pty.openpty(), strict=True)
    chunks = dict.fromkeys(readings, b"")
    outputs = [in_background(read_all, reading) for reading in readings]
    try:
        env = environment_for(bus) | {"NO_COLOR": "1"}
        done = subprocess.run(command, cwd=cwd, env=env, stdout=stdout, stderr=stderr, timeout=60)
    finally:
        os.close(stdout)
        os.close(stderr)
    done.stdout, done.stderr = (output.result(20) for output in outputs)
    return done


def script(bus, source):
    """A child process that runs this Python source, which may be indented."""
    # Python 3.12 warns of any fork in a process with threads, and libzmq has some.
    warnings = ["-Werror::ResourceWarning", "-Wignore:This process:DeprecationWarning"]
    return program(bus, sys.executable, *warnings, "-c", textwrap.dedent(source))


def output_of(bus, source):
    """What the source prints. It must end well, and write nothing to standard error."""
    with script(bus, source) as process:
        output, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (0, ""), errors
    return output.strip()


class ScriptedDaemon:
    """A ROUTER socket at which a test reads each request and decides on its reply."""

    def __init__(self):
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.ROUTER)
        self._socket.rcvtimeo = 20_000
        self.commands = f"tcp://127.0.0.1:{self._socket.bind_to_random_port('tcp://127.0.0.1')}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._context.destroy(linger=0)

    def take(self):
        """The next request other than a ping."""
        while True:
            *self._envelope, body = self._socket.recv_multipart()
            if (request := json.loads(body))["command"] != "bus.ping":
                return request
            self.answer(role="leader")

    def answer(self, **result):
        """Gives the request that was taken last this result."""
        self._reply({"ok": True, "result": result})

    def fail(self, code, **details):
        """Gives it an error that may be retried."""
        self._reply({"ok": False, "error": {"code": code, "message": "No.", "retry": True, **details}})

    def _reply(self, reply):
        self._socket.send_multipart([*self._envelope, json.dumps(reply).encode()])
