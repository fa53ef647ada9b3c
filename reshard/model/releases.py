"""Naming the release to install, where today's code does not give what another release stored."""

from collections.abc import Iterator
from contextlib import contextmanager

from reshard.errors import Finding, ReshardError, StorageError, WorkerError
from reshard.version import __version__

OTHER_RELEASE = "other-release"


def release_to_install(release: str, what: str) -> tuple[Finding, ...]:
    """Return a finding to follow a failure, unless this very release made `what`."""
    if release == __version__:
        return ()
    message = (
        f"reshard {release} made {what}, and reshard {__version__} may read or prepare the same "
        "sources differently."
    )
    fix = f"If they have not changed, install reshard {release} for this command."
    return (Finding(OTHER_RELEASE, "error", message, fix),)


@contextmanager
def made_by(release: str, what: str) -> Iterator[None]:
    """Add that finding to an error about the data or the options."""
    try:
        yield
    except (StorageError, WorkerError):
        raise
    except ReshardError as error:
        if error.findings[-1].code != OTHER_RELEASE:
            error.findings += release_to_install(release, what)
        raise
