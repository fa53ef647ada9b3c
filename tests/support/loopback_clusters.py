"""A real Ray cluster and a real Slurm, which refuse to start outside a loopback-only namespace."""

import getpass
import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

INSIDE = "RESHARD_TEST_NAMESPACE"
TESTS = Path(__file__).parents[1]
NODE_MEMORY = 2**31
ARRAY_LIMIT = 3


def is_isolated():
    live = [name for name, status in psutil.net_if_stats().items() if status.isup]
    if INSIDE in os.environ:
        assert live == ["lo"], f"{INSIDE} is set, but there are other networks: {live}"
    return INSIDE in os.environ


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


@contextmanager
def _private(settings):
    """A folder with a name short enough for sockets, and an environment that points into it."""
    assert is_isolated()
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(TESTS), prepend=os.pathsep)  # For `cluster_tasks`.
        for name, value in settings.items():
            patch.setenv(name, value.format(folder=folder))
        yield Path(folder)


RAY = {
    "HOME": "{folder}",
    "RAY_TMPDIR": "{folder}",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_health_check_initial_delay_ms": "1000",
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_failure_threshold": "3",
}


class Ray:
    """A head that runs no tasks, and two nodes of one core."""

    def __init__(self):
        from ray.cluster_utils import Cluster

        self._cluster = Cluster(shutdown_at_exit=False)
        self._cluster.add_node(num_cpus=0, include_dashboard=False)
        self.address, self.nodes = self._cluster.address, []
        self.add_node(), self.add_node()

    def add_node(self):
        node = self._cluster.add_node(num_cpus=1, memory=NODE_MEMORY, node_ip_address="127.0.0.3")
        self.nodes.append(node)
        # Ray 2.44 connects a driver through a node at the address that the newest node wrote here.
        # That must be the head's, or a test could kill the driver's own node.
        head = {"node_ip_address": self._cluster.head_node.node_ip_address}
        Path(node.get_session_dir_path(), "node_ip_address.json").write_text(json.dumps(head))

    def kill(self, node):
        """As a power cut would: the node's daemons and its workers, with no warning."""
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        for process in [raylet, *raylet.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._cluster.remove_node(node, allow_graceful=False)
        self.nodes.remove(node)

    def stop(self):
        self._cluster.shutdown()


@contextmanager
def ray_cluster():
    with _private(RAY) as folder:
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        cluster = Ray()
        try:
            yield cluster
        finally:
            cluster.stop()


SLURM_CONF = """\
ClusterName=tests
SlurmctldHost={host}(127.0.0.1)
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
MpiDefault=none
MailProg=/bin/true
MaxArraySize={limit}
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=main Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
PartitionName=brief Nodes=ALL MaxTime=1
"""


def slurm_says(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@contextmanager
def slurm_cluster():
    """One node of two cores, with no accounting."""
    if not shutil.which("slurmctld"):
        pytest.fail("Slurm is not installed. Run `.ci/services slurm`.")
    with _private({"SLURM_CONF": "{folder}/slurm.conf"}) as folder, ExitStack() as daemons:

        def start(*command):
            log = daemons.enter_context(open(folder / f"{command[0]}.log", "wb"))
            process = daemons.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            daemons.callback(process.kill)

        host, user = socket.gethostname().partition(".")[0], getpass.getuser()
        config = SLURM_CONF.format(folder=folder, host=host, user=user, limit=ARRAY_LIMIT)
        (folder / "slurm.conf").write_text(config)
        (folder / "munge.key-file").touch(0o600)
        (folder / "munge.key-file").write_bytes(secrets.token_bytes(128))
        files = ("socket", "key-file", "pid-file", "seed-file")
        start("munged", "--foreground", "--force", *(f"--{f}={folder}/munge.{f}" for f in files))
        until((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        until(lambda: slurm_says("sinfo", "-h", "-p", "main", "-o", "%t") == "idle")
        yield
