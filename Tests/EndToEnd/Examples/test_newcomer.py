"""docs/plugins.md, followed from an empty folder. It builds Busbar anew as a dependency, which takes minutes."""

import json
import re
import shlex
import shutil
import subprocess

from harness import ROOT

GUIDE = (ROOT / "docs/plugins.md").read_text()
PLACEHOLDER = "https://example.org/busbar.git"
PROGRAM = ".build/debug/shed"


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=1800)
    assert done.returncode == 0, done.stdout
    return done.stdout


def files_of_the_guide():
    """The Swift blocks that open with their path. A manifest's has to follow its tools version."""
    blocks = re.findall(r"```swift\n((?:// swift-tools-[^\n]*\n)?// (\S+\.swift)\n.*?)```", GUIDE, re.DOTALL)
    return {path: text for text, path in blocks}


def commands_of_the_guide():
    return [shlex.split(line)[1:] for line in GUIDE.splitlines() if line.startswith(PROGRAM + " ")]


def publish(repository):
    """Makes a repository of the tracked files as they stand, with a release tag, and returns its URL."""
    for name in run("git", "ls-files", "-z", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in ("init", "add .", "commit --no-gpg-sign --message=Release", "tag --no-sign 0.2.0"):
        run(*git, *step.split(), cwd=repository)
    return repository.as_uri()


def test_the_guides_package_passes_its_tests_and_serves_its_route(new_bus, tmp_path):
    # SwiftPM names a dependency after the last part of its URL.
    url = publish(tmp_path / "busbar")
    package, files = tmp_path / "shed", files_of_the_guide()
    assert f'url: "{PLACEHOLDER}", from: "0.2.0"' in files["Package.swift"]
    for path, text in files.items():
        (package / path).parent.mkdir(parents=True, exist_ok=True)
        (package / path).write_text(text.replace(PLACEHOLDER, url))

    assert "Test run with 2 tests" in run("swift", "test", cwd=package)
    run("swift", "build", cwd=package)

    bus = new_bus(program=package / PROGRAM).up()
    results = [bus.run(*arguments) for arguments in commands_of_the_guide()]
    assert [(result.returncode, result.stderr) for result in results if result.returncode] == []
    first, *_, count = [json.loads(result.stdout) for result in results]
    assert [step["command"] for step in first["flow"]["steps"]] == ["loan.lend", "counter.add"]
    assert count["state"] == {"value": 1}
    timers = bus.connect().read("timers")["timers"]
    assert [(timer["command"], timer["key"]) for timer in timers] == [("loan.lapse", "drill")]
