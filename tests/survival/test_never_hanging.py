import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter

import psutil
import pytest
from support.cluster_tasks import Watch, endings, lingering, processes, squares
from support.common import COMMAND, codes, documents, published, write_rows
from support.jobs import ALWAYS, SHARD, Job, fault, run, run_json, until

import reshard
from reshard.model.options import Runtime
from reshard.runtime import executors

ONE_SHARD = "worker replace .*/shards/train-00002"
# Far more than a loaded machine needs, and far less than the stall timeout or a hung worker's nap.
PROMPTLY = 20


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ("kill", "was killed by SIGKILL"),
        ("segfault", "was killed by SIGSEGV"),
        ("exit", "exited with status 7 (it printed: last words)"),
        ("no-memory", "ran out of memory"),
    ],
)
def test_a_dead_workers_task_is_tried_three_times_and_then_named(sample, out, action, cause):
    job = run(*sample.command(out), faults=[fault(action, ONE_SHARD, 1, ALWAYS)], status=1)
    assert job.stderr.count("It will be tried again") == 2
    assert f"{cause}, on the last of 3 tries" in job.stderr
    assert re.search(r"error: .*train-a.jsonl row 0 to train-b.jsonl.gz row 249", job.stderr)
    assert not published(out)
    job = run(*sample.command(out, "--json"), faults=[fault(action, ONE_SHARD, 1, 2)])
    assert job.stderr.count(cause) == 2
    assert sample.is_at(out)


@pytest.fixture
def many_tasks(tmp_path, out):
    """Each split is a task of its own."""
    splits = [
        f"--split=s{n}={write_rows(tmp_path / f'{n}.jsonl', documents(2))}" for n in range(24)
    ]
    return ["convert", *splits, "-o", out, "--target-gpus", 1]


def test_fewer_tasks_run_at_once_after_a_kill(many_tasks):
    faults = [fault("kill", SHARD, 1), fault("pause", SHARD, 2, ALWAYS)]
    with Job(*many_tasks, "--jobs", 4, faults=faults) as job:
        until(lambda: "SIGKILL" in job.read())
        job.go_on()
        job.wait()
    tasks = Counter(step["pid"] for step in job.trace if re.search(SHARD, step["step"]))
    assert len(tasks) == 4
    assert sorted(tasks.values())[:2] == [1, 1]  # The dead one, and one that was let go.


def test_where_every_task_dies_the_run_fails_without_trying_them_all(many_tasks):
    faults = [fault("segfault", SHARD, 1, ALWAYS)]
    job = run(*many_tasks, "--jobs", 2, faults=faults, status=1)
    assert job.stderr.count("SIGSEGV") < 24


def test_a_workers_exception_reaches_the_user_whole(sample, out):
    faults = [fault("bug", SHARD)]
    (finding,) = run_json(*sample.command(out), faults=faults, status=1)["findings"]
    assert "ZeroDivisionError: first line\nsecond \x1b[2J line" in finding["message"]
    shown = run(*sample.command(out, "--debug"), faults=faults, status=1).stderr
    assert re.search(r'File ".*reshard/writer/write.py", line \d+', shown)
    assert "\x1b" not in shown


@pytest.mark.slow
def test_a_stalled_task_is_named_and_fails_a_run_that_can_be_resumed(sample, out):
    command = sample.command(out, "--stall-timeout", 4, "--json")
    job = run(*command, faults=[fault("hang", ONE_SHARD)], status=1)
    assert re.search(r"notice: The task on data/train-0000\d.* no progress", job.stderr)
    assert codes(job.json) == ["stalled"]
    assert "train-b.jsonl.gz" in job.json["findings"][0]["message"]
    assert run_json(*sample.command(out))["reused_shards"] >= 2
    assert sample.is_at(out)


@pytest.mark.slow
def test_a_slow_task_that_makes_progress_is_not_stalled(sample, out):
    command = sample.command(out, "--workers", 4, "--jobs", 1, "--stall-timeout", 4)
    job = run(*command, faults=[fault("slow", "worker replace .*/shards/train", 1, ALWAYS)])
    assert "error" not in job.stderr  # Its 16 shards took longer than the timeout.


@pytest.mark.slow
def test_a_job_that_was_suspended_is_not_stalled(sample, out):
    command = sample.command(out, "--stall-timeout", 6)
    with Job(*command, faults=[fault("pause", ONE_SHARD)]) as job:
        job.wait_for_pause()
        job.signal_all(signal.SIGSTOP)
        time.sleep(6.5)
        job.go_on()
        job.signal_all(signal.SIGCONT)
        job.wait()
    assert sample.is_at(out)


@pytest.mark.parametrize(
    ("number", "everyone"),
    [(signal.SIGINT, True), (signal.SIGTERM, False), (signal.SIGTERM, True), (signal.SIGHUP, True)],
)
@pytest.mark.slow
def test_a_signal_stops_the_job_without_waiting_for_a_busy_worker(sample, out, number, everyone):
    with Job(*sample.command(out, "--json"), faults=[fault("hang", ONE_SHARD)], cold=True) as job:
        job.wait_for_pause()
        os.kill(-job.pid if everyone else job.pid, number)
        job.wait(128 + number, PROMPTLY)
    assert codes(job.json) == ["interrupted"]
    assert f"Stopped by {number.name}" in job.stderr
    assert "Run the same command again" in job.stderr
    assert "Traceback" not in job.stderr
    assert run_json(*sample.command(out))["reused_shards"] >= 2
    assert sample.is_at(out)


@pytest.mark.parametrize("moment", ["starting", "in native code"])
def test_workers_never_outlive_a_killed_parent(sample, out, moment):
    faults = [fault("hang", SHARD, 1, ALWAYS)]
    with Job(*sample.command(out, "--jobs", 2), faults=faults, cold=True) as job:
        until(job.workers) if moment == "starting" else job.wait_for_pause()
        os.kill(job.pid, signal.SIGKILL)
        job.wait(-signal.SIGKILL)
        assert not job.workers()


@pytest.mark.skipif(sys.platform != "linux", reason="only there are workers forked")
def test_a_forked_worker_holds_no_lock_and_is_replaced_when_it_dies(sample, out):
    faults = [fault("pause", SHARD), fault("exit", SHARD, 3)]
    with Job(*sample.command(out, "--jobs", 2), faults=faults, cold=True) as job:
        job.wait_for_pause()
        driver, *workers = map(psutil.Process, [job.pid, *job.workers()])
        is_fork = [worker.cmdline() == driver.cmdline() for worker in workers]
        locks = [[f for f in p.open_files() if f.path.endswith("lock")] for p in (driver, *workers)]
        job.go_on()
        job.wait()
    assert is_fork[0] and locks[0] and not any(locks[1:])
    assert "exited with status 7 (it printed: last words)" in job.stderr and sample.is_at(out)


@pytest.mark.skipif(sys.platform != "linux", reason="only there are workers forked")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_arrives_during_a_fork_stops_the_job(sample, out, number):
    script = f"""
import os
from reshard.cli import main
os.register_at_fork(after_in_parent=lambda: os.killpg(0, {int(number)}))
main()
"""
    words = [sys.executable, "-c", script, *map(str, sample.command(out, "--json"))]
    done = subprocess.run(words, capture_output=True, text=True, start_new_session=True)
    assert done.returncode == 128 + number and "Traceback" not in done.stderr, done.stderr
    assert done.stdout.count('"interrupted"') == 1


def test_workers_start_where_the_command_has_no_stdin_or_stderr(sample, out):
    words = map(str, [*COMMAND, *sample.command(out)])
    done = subprocess.run(["sh", "-c", '"$@" <&- 2>&-', "sh", *words], stdout=subprocess.PIPE)
    assert done.returncode == 0 and sample.is_at(out), done.stdout


def test_ctrl_c_in_a_script_raises_and_leaves_no_worker_and_no_lock(sample, out):
    script = f"""
import os, signal, threading, time, psutil, reshard
def interrupt():
    own = psutil.Process().cmdline()
    while not (found := [p for p in psutil.Process().children() if p.cmdline() != own]):
        time.sleep(0.001)
    found[0].suspend()
    time.sleep(1)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt).start()
try:
    reshard.convert({str(sample.source)!r}, output={str(out)!r}, target_gpus=4, jobs=1)
except KeyboardInterrupt:
    print(psutil.Process().children(), os.path.exists({str(out / ".reshard/lock")!r}))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=300)
    assert (done.stdout, done.stderr) == (b"[] False\n", b"")


def test_a_script_beside_the_data_is_not_run_by_a_worker(sample, out, monkeypatch):
    for name in ("json", "re", "socket"):
        (sample.source / f"{name}.py").write_text("raise SystemExit(9)\n")
    monkeypatch.chdir(sample.source)
    before = psutil.Process().children()
    reshard.convert(".", output=out, target_gpus=4, jobs=1)
    assert sample.is_at(out)
    assert psutil.Process().children() == before


@pytest.mark.slow
def test_128_workers_run_at_once_and_each_of_many_tasks_ends_once(tmp_path):
    with executors.start(Runtime(jobs=128), None, 0) as (executor, _):
        with Watch(executor.run(lingering(tmp_path, 128))) as watch:
            watch.until(lambda: len(watch.progressing()) == 128, seconds=300)
            assert len(processes(tmp_path)) == 128
            assert [event.task for event in watch.finish(tmp_path)] == list(range(128))
        results = [event.result for event in endings(executor.run(squares(range(5000))))]
    assert results == [number**2 for number in range(5000)]
