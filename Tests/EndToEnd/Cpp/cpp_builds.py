"""Builds the C++ library in the two ways that a user can, outside the checkout and under ASan and UBSan.

Each build is made once in a run. With $BUSBAR_CPP_BUILDS, the package's is kept in that folder for the next.
"""

import fcntl
import functools
import json
import os
import re
import shutil
import subprocess
import traceback
from pathlib import Path

from harness import ROOT, assert_succeeded

SOURCE = ROOT / "clients/cpp"
MANUAL = (ROOT / "docs/cpp.md").read_text()

WARNINGS = "-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror"
SANITIZERS = "-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS"
# The build type `None` adds no flags: optimising and debug information would each double the time.
SETTINGS = ["-DCMAKE_BUILD_TYPE=None", "-DCMAKE_CXX_EXTENSIONS=OFF", f"-DCMAKE_CXX_FLAGS={WARNINGS} {SANITIZERS}"]


def once(function):
    """Has pytest-xdist's processes share one build. A failure is kept too, so that no test tries it again."""

    @functools.wraps(function)
    def shared(tmp_path_factory):
        base = tmp_path_factory.getbasetemp()
        scratch = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
        with (scratch / f"cpp-{function.__name__}.json").open("a+") as record:
            fcntl.flock(record, fcntl.LOCK_EX)
            record.seek(0)
            if not (text := record.read()):
                try:
                    text = json.dumps({"folder": str(function(scratch))})
                except Exception:
                    text = json.dumps({"failure": traceback.format_exc()})
                record.write(text)
        outcome = json.loads(text)
        assert "folder" in outcome, outcome["failure"]
        return Path(outcome["folder"])

    return shared


def run(*command, cwd=None):
    # A `make` that runs the tests must not lend its options to these builds.
    environment = {"CMAKE_BUILD_PARALLEL_LEVEL": str(os.cpu_count())} | os.environ | {"MAKEFLAGS": ""}
    assert_succeeded(subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=900))


def build(source, folder, *settings):
    run("cmake", "-S", source, "-B", folder, *SETTINGS, *settings)
    run("cmake", "--build", folder)
    return folder


@once
def with_package(scratch):
    """The folder of the programs of clients/cpp/tests, which find the installed package."""
    folder = Path(os.environ.get("BUSBAR_CPP_BUILDS") or scratch / "cpp-package")
    source = shutil.copytree(SOURCE, folder / "source", dirs_exist_ok=True)
    run("cmake", "--install", build(source, folder / "library"), "--prefix", folder / "staged")
    # The package must need neither the sources nor the place where it was installed.
    for unneeded in (source / "include", source / "src", source / "cmake", folder / "prefix"):
        shutil.rmtree(unneeded, ignore_errors=True)
    prefix = (folder / "staged").rename(folder / "prefix")
    return build(source / "tests", folder / "programs", f"-DCMAKE_PREFIX_PATH={prefix}")


@once
def with_fetch_content(scratch):
    """The folder of the manual's examples, built by the manual's CMake from a git repository."""
    repository, project = scratch / "cpp-repository", scratch / "cpp-project"
    project.mkdir()
    shutil.copytree(SOURCE, repository / "clients/cpp")
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for step in (["init", "--initial-branch=main"], ["add", "."], [*author, "commit", "--message=All"]):
        run("git", *step, cwd=repository)

    (recipe,) = re.findall(r"```cmake\n(.*?)```", MANUAL, re.DOTALL)
    fetching, _, program = recipe.replace("file:///srv/git/busbar", repository.as_uri()).partition("\n\n")
    lines = ["cmake_minimum_required(VERSION 3.18)", "project(Examples CXX)", fetching]
    for source in re.findall(r"```cpp\n(.*?)```", MANUAL, re.DOTALL):
        name = re.match(r"// (\w+)\.cpp\n", source)[1]
        (project / f"{name}.cpp").write_text(source)
        lines.append(program.replace("client", name))
    (project / "CMakeLists.txt").write_text("\n".join(lines))
    return build(project, project / "build")
