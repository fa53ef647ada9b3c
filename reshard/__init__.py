"""Turn datasets into validated Parquet shards that fit a training job's GPUs and workers."""

from importlib import import_module
from typing import TYPE_CHECKING

from reshard.errors import (
    DataError,
    Finding,
    OutputError,
    PlanError,
    ReshardError,
    StorageError,
    UsageError,
    VerificationError,
    WorkerError,
)
from reshard.version import __version__

if TYPE_CHECKING:
    from reshard.api.caching import cache
    from reshard.api.converting import convert
    from reshard.api.exporting import export
    from reshard.api.planning import plan, scan
    from reshard.api.results import (
        CacheResult,
        ConvertResult,
        ExportResult,
        PlanResult,
        ScanResult,
        ShowResult,
        VerifyResult,
    )
    from reshard.api.showing import show
    from reshard.api.verifying import verify

__all__ = [
    "CacheResult",
    "ConvertResult",
    "DataError",
    "ExportResult",
    "Finding",
    "OutputError",
    "PlanError",
    "PlanResult",
    "ReshardError",
    "ScanResult",
    "ShowResult",
    "StorageError",
    "UsageError",
    "VerificationError",
    "VerifyResult",
    "WorkerError",
    "__version__",
    "cache",
    "convert",
    "export",
    "plan",
    "scan",
    "show",
    "verify",
]

_COMMANDS = {
    "scan": "planning",
    "plan": "planning",
    "convert": "converting",
    "verify": "verifying",
    "show": "showing",
    "export": "exporting",
    "cache": "caching",
}


def __getattr__(name: str) -> object:
    """Imported on first use, so that `reshard --help` and worker processes start fast."""
    if name not in __all__:
        raise AttributeError(f"module 'reshard' has no attribute {name!r}")
    return getattr(import_module(f"reshard.api.{_COMMANDS.get(name, 'results')}"), name)


def __dir__() -> list[str]:
    return list(__all__)
