"""Tasks on a Ray cluster."""

import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

from reshard.errors import WorkerError
from reshard.model.options import Runtime
from reshard.model.tasks import Died, Done, Event, Executor, Failed, Progress, Task, Waiting
from reshard.model.units import show_size
from reshard.runtime.executors import ray_worker
from reshard.runtime.executors.everywhere import OnEveryNode
from reshard.runtime.executors.ray_connection import calling_ray, connected, ray

POLL_SECONDS = 0.25
NODE_CHECK_SECONDS = 2.0

# This maps the reference of a running task's result to the task's index and memory.
_Running = dict[Any, tuple[int, int]]


class _Node(NamedTuple):
    id: str
    cpus: int
    memory: int


@contextmanager
def start(runtime: Runtime, shared: str | None, memory: int) -> Iterator[tuple[Executor, int]]:
    with connected(runtime), ExitStack() as stack:
        with calling_ray():
            collector = (
                ray.remote(ray_worker.ProgressCollector)
                .options(num_cpus=0, max_restarts=-1)
                .remote()
            )
            stack.callback(ray.kill, collector)
            width = sum(min(n.cpus, max(n.memory // max(memory, 1), 1)) for n in _nodes())
            executor = RayExecutor(runtime, collector)
        yield executor, runtime.jobs or max(width, 1)


class RayExecutor:
    def __init__(self, runtime: Runtime, collector: Any) -> None:
        self._runtime, self._collector = runtime, collector
        self._function = ray.remote(ray_worker.work)
        self._runs = 0
        self._next_progress: Any = None  # This refers to the collector's next answer.
        self._nodes = _nodes()
        self._nodes_checked = self._last_usable_node = time.monotonic()

    def run(self, tasks: Sequence[Task]) -> Generator[Event, None, None]:
        self._runs += 1
        self._last_usable_node = time.monotonic()
        queue = deque(range(len(tasks)))
        running: _Running = {}
        self._next_progress = None
        try:
            while queue or running:
                with calling_ray():
                    while queue and len(running) < self._limit():
                        index = queue.popleft()
                        memory = self._memory(tasks[index])
                        results = self._submit(index, tasks[index], memory)
                        running |= dict.fromkeys(results, (index, memory))
                    ray.wait(list(running), timeout=POLL_SECONDS)
                    events = [*self._progress(running), *_endings(running), Waiting()]
                yield from events
                with calling_ray():
                    self._check_nodes(min((memory for _, memory in running.values()), default=0))
        finally:
            with calling_ray():
                _cancel(list(running))

    def _progress(self, running: _Running) -> list[Progress]:
        reports: list[Progress] = []
        if self._next_progress is None or ray.wait([self._next_progress], timeout=0)[0]:
            with suppress(ray.exceptions.RayError):  # Its node died, and it starts on another.
                reports = [] if self._next_progress is None else ray.get(self._next_progress)
            self._next_progress = self._collector.take.remote(self._runs)
        indices = {index for index, _ in running.values()}
        return [progress for progress in reports if progress.task in indices]

    def _submit(self, index: int, task: Task, memory: int) -> list[Any]:
        placements: list[dict[str, Any]] = [{"num_cpus": 1, "memory": memory}]
        if isinstance(task, OnEveryNode) and self._nodes:
            # These copies ask for no CPU, so that they do not wait for a busy node.
            pin = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
            placements = [
                {"num_cpus": 0, "scheduling_strategy": pin(n.id, True)} for n in self._nodes
            ]
        # The runner retries tasks itself, since it counts tries and knows what has been written.
        works = (self._function.options(max_retries=0, **where) for where in placements)
        return [work.remote(index, task, self._collector, self._runs) for work in works]

    def _limit(self) -> int:
        """Submit more tasks than there are cores, so that they stay busy and autoscaling works."""
        return self._runtime.jobs or 2 * sum(node.cpus for node in self._nodes) + 8

    def _memory(self, task: Task) -> int:
        """Ray would wait for ever on more than any node has, so such a task gets a whole node."""
        return min(task.memory, max((node.memory for node in self._nodes), default=task.memory))

    def _check_nodes(self, memory: int) -> None:
        """Notice nodes that come and go, and stop if none is left that could take a task."""
        now = time.monotonic()
        if now - self._nodes_checked < NODE_CHECK_SECONDS:
            return
        self._nodes, self._nodes_checked = _nodes(), now
        if any(node.memory >= memory for node in self._nodes):
            self._last_usable_node = now
        elif now - self._last_usable_node > self._runtime.stall_timeout:
            waited = now - self._last_usable_node
            raise WorkerError(
                f"For {waited:.0f} s, the Ray cluster has had no node with a CPU and "
                f"{show_size(memory)} of memory.",
                "Add one, then run the same command again; it continues from here.",
            )


def _nodes() -> list[_Node]:
    """Return the nodes that can run tasks."""
    offers = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    nodes = (_Node(n, int(o.get("CPU", 0)), int(o.get("memory", 0))) for n, o in offers.items())
    return [node for node in nodes if node.cpus]


def _endings(running: _Running) -> Iterator[Event]:
    """Remove ended tasks from `running`. A task on several nodes ends at its first failure."""
    for result in ray.wait(list(running), num_returns=len(running), timeout=0)[0]:
        if result in running:
            outcome = _outcome(result, running.pop(result)[0])
            copies = [other for other, (index, _) in running.items() if index == outcome.task]
            if not (copies and isinstance(outcome, Done)):
                _cancel(copies)
                for copy in copies:
                    del running[copy]
                yield outcome


def _outcome(result: Any, index: int) -> Done | Failed | Died:
    errors = ray.exceptions
    try:
        outcome: Done | Failed = ray.get(result)
    except errors.OutOfMemoryError:
        return Died(index, "was killed by Ray because its node ran out of memory")
    except (errors.NodeDiedError, errors.ObjectLostError):
        return Died(index, "was on a Ray node that died")
    except (errors.RayTaskError, errors.RaySystemError, errors.RuntimeEnvSetupError) as error:
        # A task's own errors come back as results, so this one arose before it began.
        last = str(error).strip().splitlines()[-1]
        fix = "Install this version of reshard, with the same extras, on every node."
        failure = WorkerError(f"A Ray worker could not start a task: {last}", fix)
        return Failed(index, "WorkerError", failure.findings)
    except errors.RayError as error:
        return Died(index, f"was killed, or its node went away ({type(error).__name__})")
    return outcome


def _cancel(results: list[Any]) -> None:
    for result in results:
        ray.cancel(result, force=True)
    if results:
        ray.wait(results, num_returns=len(results), timeout=10)
