"""Running the commands' tasks in the test's own process, where a conversion takes milliseconds."""

from contextlib import contextmanager, nullcontext
from unittest import mock

from reshard.runtime import executors
from reshard.runtime.executors.entry import run_task


class InlineExecutor:
    def run(self, tasks):
        for index, task in enumerate(tasks):
            yield run_task(index, task, lambda _: None)


@contextmanager
def in_process_unless_asked():
    """Start real workers only for a call that names its `jobs` or an executor."""
    real = executors.start

    def start(runtime, *others):
        is_asked = runtime.jobs or runtime.executor != "local"
        return real(runtime, *others) if is_asked else nullcontext((InlineExecutor(), 1))

    with mock.patch.object(executors, "start", start):
        yield


@contextmanager
def in_process():
    with mock.patch.object(executors, "start", lambda *_: nullcontext((InlineExecutor(), 1))):
        yield
