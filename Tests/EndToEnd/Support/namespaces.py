"""Prefixes that run a program in namespaces of its own. A test is skipped where the system does not allow them."""

import subprocess

import pytest


def _if_allowed(*prefix):
    if subprocess.run([*prefix, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not make namespaces")
    return list(prefix)


def with_file_replaced(path, substitute):
    script = 'mount --bind "$0" "$1" && shift && exec "$@"'
    return _if_allowed("unshare", "--mount", "sh", "-c", script, substitute, path)


def with_tiny_folder(path):
    """The folder is a file system of one page."""
    return _if_allowed("unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=4k none "$0" && exec "$@"', path)


def with_hosts(file):
    """Names are looked up in that file, and nowhere else."""
    sources = file.with_name("nsswitch.conf")
    sources.write_text("hosts: files\n")
    return with_file_replaced("/etc/nsswitch.conf", sources) + with_file_replaced("/etc/hosts", file)


def as_first_process():
    return _if_allowed("unshare", "--pid", "--fork", "--kill-child")


def without_network():
    return _if_allowed("unshare", "--net")
