"""The benchmarks that plan a made-up dataset still run."""

import subprocess
import sys

from support.common import ROOT


def printed_by(script, *words):
    command = [sys.executable, ROOT / "benchmarks" / script, "--files", "200", "--bytes", "1e10"]
    done = subprocess.run([*command, *words], capture_output=True, text=True, check=True)
    return done.stdout.splitlines()


def test_every_case_gives_each_of_16384_workers_a_shard():
    lines = printed_by("planning.py", "--repeats", "1")
    assert [line.split(" | ")[1] for line in lines[4:]] == ["16,384"] * 4


def test_the_tasks_of_a_shuffle_are_counted_for_each_stage():
    shards, *stages, _ = printed_by("driver.py")
    assert shards.startswith("2,048 shards")
    assert [line.split(":")[0] for line in stages] == ["shuffle", "write"]
