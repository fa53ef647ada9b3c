"""What an output remembers of the jobs that made its sources, where those were outputs too."""

from collections.abc import Iterable
from dataclasses import field
from typing import Any

from reshard.model.frozen import frozen
from reshard.model.packing import Packing


@frozen
class StepCount:
    """The rows of all splits that go into a step and come out of it."""

    step: str
    rows_in: int
    rows_out: int
    rejected_rows: int = 0
    figures: dict[str, Any] = field(default_factory=dict)  # Further figures that the step reports.


@frozen
class Reuse:
    """How many rows a step took from the cache, and how many it had to work on."""

    step: str
    reused_rows: int
    computed_rows: int


@frozen
class EarlierJob:
    output: str  # The name of the folder that it wrote.
    sources: tuple[str, ...]  # The relative names of the files that it read.
    options: dict[str, Any]  # The options, as its manifest held them.
    steps: tuple[StepCount, ...]
    versions: dict[str, str]
    has_repeats: bool = False  # Whether a mix had put some of its rows into train more than once.


@frozen
class ListedShard:
    """What the manifest of an output says about a shard that is now a source."""

    split: str
    rows: int
    bytes: int
    tokens: int
    packing: Packing | None


@frozen
class EarlierOutput:
    """An output that is read as a source."""

    folder: str  # Its absolute path or URL.
    shards: tuple[str, ...]  # The paths of its shards.
    jobs: tuple[EarlierJob, ...]  # The last one wrote it.
    is_shuffled: bool

    def latest(self, option: str) -> Any:
        """Return the stored value of an option in the last job that set it, or None."""
        return latest(self.jobs, option)


def latest(jobs: tuple[EarlierJob, ...], option: str) -> Any:
    return next((job.options[option] for job in reversed(jobs) if job.options.get(option)), None)


def mix_repeats(steps: Iterable[StepCount]) -> bool:
    """Return whether a mix among these steps used some row more than once."""
    mixes = (step for step in steps if step.step == "mix")
    return any(source["repeats"] > 1 for mix in mixes for source in mix.figures["sources"])
