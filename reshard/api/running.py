"""What the commands share: a runner, and one way to fail."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from reshard import storage
from reshard.api.arguments import parse
from reshard.api.spooling import private_folder, temporary_path, with_benchmark_files
from reshard.caching import jobs
from reshard.engine.pass_runner import Workspace
from reshard.errors import DataError, Finding, ReshardError
from reshard.model import notices
from reshard.model.catalog import Listing
from reshard.model.options import Call
from reshard.model.units import counted
from reshard.output.probe import probe
from reshard.reports.keywords import with_keywords
from reshard.runtime import executors
from reshard.runtime.progress import Display
from reshard.runtime.runner import JobRunner
from reshard.steps.order import has_costly_steps
from reshard.storage.failures import explain
from reshard.writer.shuffle import task_memory


@contextmanager
def called(command: str, sources: Any, keywords: Mapping[str, Any]) -> Iterator[Call]:
    """Check a command's arguments, and surround its work.

    This shows notices, pins the Hub's branches, and explains system errors. The text of an error
    then names keywords. The command line prints its findings, with flags.
    """
    display = Display(bool(keywords.get("progress")))
    try:
        with (
            notices.sent_to(display.waiting),
            storage.pinned_revisions(),
            storage.ARCHIVES.remembering(),
            with_benchmark_files(parse(command, sources, keywords)) as call,
        ):
            yield call
    except OSError as error:
        raise explain(error).worded_by(with_keywords) from error
    except ReshardError as error:
        error.worded_by(with_keywords)
        raise


@contextmanager
def running(
    call: Call,
    listing: Listing | None,
    needed: dict[str, str] | None = None,
    work: str | None = None,
    space: Workspace | None = None,
) -> Iterator[JobRunner]:
    """A cluster must see the listing and the `needed` paths. `work` is a folder of ours."""
    runtime, options = call.runtime, call.options
    shared = next((p for p in (runtime.tmp_dir, work) if p and not storage.is_remote(p)), None)
    with (
        jobs.using(runtime.cache, listing) if runtime.cache and listing else nullcontext(),
        executors.start(runtime, shared, task_memory(options)) as (executor, width),
    ):
        runner = JobRunner(executor, width, runtime.stall_timeout, Display(call.actions.progress))
        if runtime.executor != "local":
            read = _named({call.inputs.media_root: "--media-root"}) | (needed or {})
            spill = runtime.tmp_dir if options.shuffle or work else None
            spill = space.folder if space and listing and has_costly_steps(options) else spill
            written = _named({work: "the output", spill: "--tmp-dir", runtime.cache: "--cache"})
            probe(listing, read, options, runner, written)
        yield runner


@contextmanager
def temporary_folder(call: Call) -> Iterator[Workspace]:
    """Give a command that has no output a place for the results of costly steps."""
    is_used = bool(call.runtime.cache) or has_costly_steps(call.options)
    with private_folder(temporary_path(call, "reshard"), is_used) as folder:
        yield Workspace(folder, shared=call.runtime.cache)


def _named(places: dict[str | None, str]) -> dict[str, str]:
    return {path: what for path, what in places.items() if path}


def judge(
    findings: Sequence[Finding],
    strict: bool,
    result: object = None,
    kind: type[ReshardError] = DataError,
) -> None:
    """Raise if there is an error, or under --strict a warning."""
    if any(finding.severity == "error" for finding in findings):
        raise kind.of(findings, result).worded_by(with_keywords)
    if strict and (warnings := sum(finding.severity == "warning" for finding in findings)):
        message = f"--strict stops at a warning, and met {counted(warnings, 'warning')}."
        stop = Finding(
            "strict", "error", message, "Follow the advice above, or leave out --strict."
        )
        raise kind.of([*findings, stop], result).worded_by(with_keywords)
