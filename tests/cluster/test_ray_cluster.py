"""A real Ray cluster of two worker nodes."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import uv
from support import loopback_s3
from support.cluster_jobs import background, ended, held, refusal_of_private
from support.cluster_tasks import Watch, endings, lingering, processes, squares
from support.common import COMMAND
from support.loopback_clusters import NODE_MEMORY, ray_cluster, until
from support.loopback_servers import free_port
from support.remote_corpus import FLAGS, TOPOLOGY, hashes, local_hashes, put_corpus, write_corpus
from support.whole_job import WholeJob

import reshard
from reshard.errors import UsageError, WorkerError
from reshard.model.options import Runtime
from reshard.model.tasks import Died, Done, Failed
from reshard.runtime import executors
from reshard.runtime.executors.everywhere import OnEveryNode

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


@pytest.fixture(scope="module")
def bucket(s3_server):
    with loopback_s3.Bucket(*s3_server) as proxy, pytest.MonkeyPatch.context() as patch:
        loopback_s3.point_at(patch, proxy.url)
        yield proxy


@pytest.fixture(scope="module")
def cluster(bucket):
    """Its nodes have the bucket's credentials."""
    with ray_cluster() as started:
        yield started


def on(cluster):
    return ["--executor", "ray", "--ray-address", cluster.address]


def joined(cluster, **options):
    return executors.start(Runtime(executor="ray", ray_address=cluster.address, **options), None, 1)


def test_every_task_ends_once_with_its_result_or_its_error(cluster):
    with joined(cluster) as (executor, width):
        assert width == 2
        assert endings(executor.run(squares(range(30)))) == [Done(n, n * n) for n in range(30)]
        [failure] = endings(executor.run(squares([-1])))
    assert isinstance(failure, Failed) and failure.error == "DataError"
    assert failure.findings[0].message == "-1 is negative."


def test_tasks_declare_memory_report_progress_and_stop_when_cancelled(cluster, tmp_path):
    import ray

    with joined(cluster) as (executor, _):
        # More than any node has, which would otherwise wait for ever.
        with Watch(executor.run(lingering(tmp_path, 3, memory=2 * NODE_MEMORY))) as run:
            run.until(lambda: len(run.progressing()) == 2)
            assert set(processes(tmp_path).values()) == {node.node_id for node in cluster.nodes}
            spare = ray.cluster_resources()["memory"] - 2 * NODE_MEMORY
            until(lambda: ray.available_resources()["memory"] == spare)
        until(lambda: not any(map(psutil.pid_exists, processes(tmp_path))))
        assert endings(executor.run(squares([3]))) == [Done(0, 9)]


def test_a_killed_worker_is_reported_and_the_others_go_on(cluster, tmp_path):
    with joined(cluster) as (executor, _), Watch(executor.run(lingering(tmp_path, 2))) as run:
        run.until(lambda: len(processes(tmp_path)) == 2)
        os.kill(min(processes(tmp_path)), signal.SIGKILL)
        assert {type(event) for event in run.finish(tmp_path)} == {Died, Done}


def test_an_address_that_does_not_answer_is_refused(cluster, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{free_port()}")
    start = executors.start(Runtime(executor="ray"), None, 1)
    with pytest.raises(UsageError, match="No Ray cluster answers"), start:
        pass


def test_a_broken_connection_to_ray_is_not_blamed_on_a_disk():
    from reshard.runtime.executors.ray_connection import calling_ray

    ours, rays = socket.socketpair()
    rays.close()
    with ours, pytest.raises(WorkerError, match=r"connection to Ray .*Broken pipe"), calling_ray():
        ours.send(b"a task")


def test_a_ray_of_its_own_gives_the_local_shards_and_uploads_no_folder(cluster, tmp_path, out):
    """The fixture is for its private settings. The cluster is not joined."""
    raw = write_corpus(tmp_path / "raw")
    under_uv = [uv.find_uv_bin(), "run", "--no-project", "--offline", "--python", sys.executable]
    words = ["convert", raw, "-o", out, *FLAGS, "--executor", "ray", "--jobs", "1"]
    env = {name: value for name, value in os.environ.items() if "UV_RUN" not in name}
    subprocess.run([*under_uv, *COMMAND, *words], cwd=tmp_path, env=env, check=True, timeout=300)
    assert hashes(out) == local_hashes()
    assert list(Path(os.environ["RAY_TMPDIR"]).rglob("_ray_pkg_*")) == []


@pytest.mark.parametrize("place", ["source", "output", "tmp-dir"])
def test_a_place_that_workers_cannot_see_is_reported_before_any_work(cluster, tmp_path, place):
    assert place in refusal_of_private(place, tmp_path, *on(cluster))


def test_a_check_of_the_nodes_runs_on_each_and_ends_once(cluster, tmp_path):
    (tmp_path / "go").touch()
    check = OnEveryNode(**vars(lingering(tmp_path, 1)[0]))
    with joined(cluster, jobs=1) as (executor, _):
        assert endings(executor.run([check])) == [Done(0, None)]
    assert set(processes(tmp_path).values()) == {node.node_id for node in cluster.nodes}


def test_a_job_stopped_on_ray_is_finished_locally(cluster, bucket):
    raw, out = put_corpus(bucket), f"{bucket.root}/stopped"
    with (
        held(bucket, "^PUT .*/stopped/.*/shards/", skip=2) as arrival,
        background("convert", raw, "-o", out, *FLAGS, *on(cluster), "--jobs", 1) as job,
    ):
        arrival()
        job.send_signal(signal.SIGINT)
        ended(job, 130)
    assert reshard.convert(raw, output=out, jobs=1, **TOPOLOGY).reused_shards == 2
    assert hashes(bucket.get("stopped/manifest.json")) == local_hashes()


def test_a_shuffle_survives_the_death_of_a_node_and_verifies(cluster, bucket):
    raw, out = put_corpus(bucket), f"{bucket.root}/shuffled"
    with background("convert", raw, "-o", out, *FLAGS, "--shuffle", *on(cluster)) as job:
        with held(bucket, "^PUT .*/shuffled/.*/shards/", count=2) as arrival:
            arrival()  # Each node is in the middle of a shard.
            cluster.kill(cluster.nodes[0])
        assert hashes(ended(job)[0]) == local_hashes(shuffle=True)
    assert reshard.verify(out, against=raw, executor="ray", ray_address=cluster.address).ok
    cluster.add_node()


def test_a_job_with_every_costly_step_survives_the_death_of_a_node(cluster, bucket, tmp_path):
    whole = WholeJob(bucket, tmp_path)
    with background(*whole.words(), *on(cluster)) as job:
        with held(bucket, "^PUT .*/whole-out/.*/segments/.*receipt", count=2, skip=3) as arrival:
            arrival()  # Each node is in the middle of a pass.
            cluster.kill(cluster.nodes[0])
        document, said = ended(job)
    assert hashes(document) == whole.local_hashes() and "will be tried again" in said
    cluster.add_node()


def test_a_cache_in_a_bucket_serves_a_cluster(cluster, bucket, tmp_path):
    whole, cache = WholeJob(bucket, tmp_path), ["--cache", f"{bucket.root}/cache", "--overwrite"]
    for is_warm in (False, True):
        with background(*whole.words(), *on(cluster), *cache) as job:
            document, _ = ended(job)
        assert hashes(document) == whole.local_hashes()
        computed = [each["computed_rows"] for each in document["reuse"]]
        assert len(computed) == 6, document["reuse"]
        assert not any(computed) if is_warm else all(computed), document["reuse"]


def test_a_cluster_that_has_lost_every_node_does_not_hang(cluster, tmp_path):
    """Last, since it uses the cluster up."""
    with joined(cluster, stall_timeout=1) as (executor, _):
        with Watch(executor.run(lingering(tmp_path, 3))) as run:
            run.until(lambda: len(processes(tmp_path)) == 2)
            for node in list(cluster.nodes):
                cluster.kill(node)
            with pytest.raises(WorkerError, match="no node with a CPU"):
                run.finish(tmp_path)
                endings(executor.run(squares([1])))
        assert {type(event) for event in endings(run.events)} <= {Died}
