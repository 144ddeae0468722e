"""The Python package, installed as users install it. pip needs a package index for pyzmq and setuptools."""

import shutil
import subprocess
import sys
import zipfile

import pytest
from harness import ROOT
from python_kit import SOURCE

USE = """
import asyncio, sys, threading
import busbar, busbar.testing

echo = busbar.Worker("echo")
echo.command(name="say")(lambda task, text: text)

async def say():
    async with busbar.AsyncClient(sys.argv[1]) as bus:
        return await bus.send("echo.say", "k", {"text": "hello"})

with busbar.Client(sys.argv[1]) as bus:
    worker = threading.Thread(target=echo.run, args=[bus], daemon=True)
    worker.start()
    print(asyncio.run(say()).result, bus.send("counter.add", "c", {"amount": 2}).state["value"], busbar.__file__)
    echo.stop()
    worker.join()
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """A copy, since building leaves files behind."""
    litter = shutil.ignore_patterns("build", "dist", "*.egg-info", "__pycache__", ".*_cache")
    shutil.copytree(ROOT / "clients/python", tmp_path / "repository/clients/python", ignore=litter)
    return tmp_path / "repository"


def install_and_use(requirement, folder, bus):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    python = folder / "bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", requirement)
    said, value, source = run(python, "-I", "-c", USE, bus.commands).split()
    assert (said, value, source.startswith(str(folder))) == ("hello", "2", True)


def test_a_built_wheel_is_typed_and_works_in_a_fresh_environment(repository, new_bus, tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, repository / "clients/python")
    wheel = tmp_path / "busbar_client-0.2.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel) as archive:
        assert "busbar/py.typed" in archive.namelist()
        assert any(name.endswith("/LICENSE") for name in archive.namelist())
    install_and_use(wheel, tmp_path / "venv", new_bus("[workers.echo]").up())


def test_it_installs_from_a_git_url(repository, new_bus, tmp_path):
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Add the package"]):
        run(*git, *step)
    url = f"git+{repository.as_uri()}#subdirectory=clients/python"
    install_and_use(url, tmp_path / "venv", new_bus("[workers.echo]").up())


def test_it_works_on_the_systems_own_python_and_pyzmq(new_bus):
    python = "/usr/bin/python3"
    if not shutil.which(python) or subprocess.call([python, "-c", "import zmq"], stderr=subprocess.DEVNULL):
        pytest.skip("python3-zmq is not installed.")
    bus = new_bus("[workers.echo]").up()
    assert run(python, "-B", "-c", USE, bus.commands, env={"PYTHONPATH": str(SOURCE)}).split()[:2] == ["hello", "2"]
