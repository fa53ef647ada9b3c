"""Tests marked `cluster` run again in a network namespace that has nothing but loopback.

Ray contacts outside addresses as it starts. The selected tests of a file share one inner pytest,
and with it one cluster. The namespace also has its own processes, so none outlives the run.
"""

import functools
import os
import subprocess
import sys
import tempfile
from xml.etree import ElementTree

import pytest
from support.loopback_clusters import INSIDE, is_isolated
from support.remote_fixtures import s3, s3_server, web  # noqa: F401

# Slurm's name look-ups fail unless there is an address besides 127.0.0.1.
SET_UP = (
    'PATH="$PATH:/usr/sbin:/sbin"; ip link set lo up && ip addr add 127.0.0.2/8 dev lo && "$@"'
    "; exit $?"
)


def isolated(*command):
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    spaces = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return ["unshare", *as_root, *spaces, "sh", "-c", SET_UP, "sh", *command]


@functools.cache
def obstacle():
    try:
        return subprocess.run(isolated("true"), capture_output=True, text=True).stderr.strip()
    except FileNotFoundError:
        return "unshare is not installed"


@functools.cache
def results(root, tests):
    """The inner run's cases by name, and all that it printed."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    with tempfile.NamedTemporaryFile() as report:
        options = "-q", "--tb=short", "-p", "no:cacheprovider", f"--junitxml={report.name}"
        command = isolated(sys.executable, "-m", "pytest", *options, *tests)
        env[INSIDE] = "1"
        done = subprocess.run(command, cwd=root, env=env, capture_output=True, timeout=1200)
        cases = ElementTree.fromstring(report.read() or "<none/>").iter("testcase")
        return {case.get("name"): case for case in cases}, (done.stdout + done.stderr).decode()


class Isolated(pytest.Item):
    """Stands for a test, and reports how it went in the namespace.

    The first of a file runs them all, so `--durations` gives it the time of the whole file.
    """

    def runtest(self):
        if obstacle():
            give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            give_up(f"No loopback-only network namespace can be made here: {obstacle()}")
        tests = tuple(i.nodeid for i in self.session.items if i.path == self.path)
        cases, printed = results(self.config.rootpath, tests)
        if self.name not in cases:
            pytest.fail(printed, pytrace=False)
        for verdict in cases[self.name]:
            if verdict.tag == "skipped":
                pytest.skip(verdict.get("message"))
            if verdict.tag in ("failure", "error"):
                pytest.fail(verdict.text, pytrace=False)

    def reportinfo(self):
        return self.path, 0, self.name


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    if not is_isolated():
        for position, item in enumerate(items):
            if item.get_closest_marker("cluster"):
                items[position] = Isolated.from_parent(item.parent, name=item.name)
