"""What the commands share: a runner, and one way to fail."""

import os
import secrets
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext

from reshard import storage
from reshard.api.arguments import Call
from reshard.caching import jobs
from reshard.engine.pass_runner import Workspace
from reshard.errors import DataError, Finding, ReshardError
from reshard.model import notices
from reshard.model.catalog import Listing
from reshard.model.options import Options
from reshard.model.units import counted
from reshard.output.probe import probe
from reshard.reports.keywords import with_keywords
from reshard.runtime import executors
from reshard.runtime.executors.slurm_logs import cache_folder
from reshard.runtime.progress import Display
from reshard.runtime.runner import JobRunner
from reshard.steps.order import has_costly_steps
from reshard.storage.failures import explain
from reshard.writer.shuffle import task_memory


@contextmanager
def command_scope(keywords: Mapping[str, object]) -> Iterator[None]:
    """Surround one command: show notices, pin the Hub's branches, and explain system errors.

    The text of an error then names keywords. The command line prints its findings, with flags.
    """
    display = Display(bool(keywords.get("progress")))
    try:
        with (
            notices.sent_to(display.waiting),
            storage.pinned_revisions(),
            storage.ARCHIVES.remembering(),
        ):
            yield
    except OSError as error:
        raise explain(error).worded_by(with_keywords) from error
    except ReshardError as error:
        error.worded_by(with_keywords)
        raise


@contextmanager
def running(
    call: Call,
    options: Options,
    listing: Listing | None,
    needed: dict[str, str] | None = None,
    work: str | None = None,
    space: Workspace | None = None,
) -> Iterator[JobRunner]:
    """A cluster must see the listing and the `needed` paths. `work` is a folder of ours."""
    runtime = call.runtime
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
    folder = temporary_path(call, "reshard")
    try:
        is_used = call.runtime.cache or has_costly_steps(call.options)
        if is_used and not storage.is_remote(folder):
            os.makedirs(folder, mode=0o700)  # Other users may not read the rows, or replace code.
        yield Workspace(folder, shared=call.runtime.cache)
    finally:
        storage.store_for(folder).remove_tree(folder)


def temporary_path(call: Call, prefix: str) -> str:
    """Return a new folder's path, in a place that every worker sees.

    A cluster's nodes do not share the system's temporary folder, but nearly always the home folder.
    """
    is_local = call.runtime.executor == "local"
    parent = call.runtime.tmp_dir or (tempfile.gettempdir() if is_local else str(cache_folder()))
    return storage.join(parent, f"{prefix}-{secrets.token_hex(8)}")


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
