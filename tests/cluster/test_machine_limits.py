"""The default number of workers on a host of 96 cores, under each version of cgroups."""

import os

import proclimits
import pytest

from reshard.runtime.executors.machine import default_jobs

MIB = 2**20
JOB = "slurm/uid_1000/job_7"
MOUNTS = """\
30 20 0:30 / {root}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
31 20 0:31 / {root}/memory rw - cgroup cgroup rw,memory
32 20 0:32 / {root}/unified rw - cgroup2 cgroup2 rw
"""
V1 = f"2:cpu,cpuacct:/{JOB}/step_0\n1:memory:/{JOB}/step_0\n"
V2 = f"0::/{JOB}/step_0\n"


def v1_cpu(quota):
    return {"cpu,cpuacct": {"cpu.cfs_quota_us": quota, "cpu.cfs_period_us": 100000}}


def v1_memory(limit):
    stat = "total_inactive_file 0"
    files = {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": 0, "memory.stat": stat}
    return {"memory": files}


def v2_memory(limit, used=0, cached=0):
    stat = f"inactive_file {cached}"
    return {"unified": {"memory.max": limit, "memory.current": used, "memory.stat": stat}}


@pytest.mark.parametrize(
    "membership, limits, workers",
    [
        (V1, v1_cpu(-1) | v1_memory(2**63 - 4096), 96),
        (V1, v1_cpu(150000), 2),
        (V1, v1_memory(8 * MIB), 8),
        (V2, {"unified": {"cpu.max": "300000 100000"}}, 3),
        (V2, v2_memory(5 * MIB), 5),
        (V2, v2_memory(9 * MIB, used=8 * MIB, cached=2 * MIB), 3),
    ],
)
def test_a_limit_above_the_own_group_caps_the_workers(
    tmp_path, monkeypatch, request, membership, limits, workers
):
    for controller, files in limits.items():
        (tmp_path / controller / JOB / "step_0").mkdir(parents=True)
        for name, value in files.items():
            (tmp_path / controller / JOB / name).write_text(f"{value}\n")
    for name, text in {"CGROUP": membership, "MOUNTINFO": MOUNTS.format(root=tmp_path)}.items():
        (tmp_path / name).write_text(text)
        monkeypatch.setattr(f"proclimits._cgroup._PROC_SELF_{name}", tmp_path / name)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(96), raising=False)
    monkeypatch.setattr("proclimits._sensor.get_machine_cpu_count", lambda: 96)
    proclimits.clear_cache()
    request.addfinalizer(proclimits.clear_cache)
    assert default_jobs(MIB) == workers
