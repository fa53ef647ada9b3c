"""Every option, declared once: here, or in a class that `Options` inherits from.

The flags, their help, the checks of keyword arguments and the commands that findings suggest all
follow from these declarations. After changing one, run `make keywords`, which tells editors.
"""

import json
import math
import re
from dataclasses import field, replace
from typing import Any, Literal

from reshard.model import option_kinds as kinds
from reshard.model.actions import Actions
from reshard.model.curation_options import CurationOptions
from reshard.model.declarations import (
    BAD_ROWS,
    COMMANDS,
    CONTINUING,
    CURATION,
    EVERY_COMMAND,
    FILES,
    JOB,
    MIXING,
    OUTPUT,
    PLANNING,
    READING,
    ROWS,
    RUNNING,
    SHARDS,
    TOKENS,
    Option,
    Resource,
    declared_in,
    in_help_order,
    recorded_for,
)
from reshard.model.file_options import CsvOptions, FileOptions
from reshard.model.frozen import frozen
from reshard.model.order_options import OrderOptions
from reshard.model.token_options import TokenOptions
from reshard.model.units import MIB


@frozen
class Source:
    """A file, folder, glob or URL as the user typed it. `split` is set by `--split`."""

    location: str
    split: str | None = None
    name: str | None = None  # It is set by `--mix` or a spec.
    content_hash: str | None = None  # It is set where the location is a spool of data in memory.


@frozen
class Inputs:
    """Where the data lies. This never goes into a manifest."""

    sources: tuple[Source, ...] = FILES(
        (), kinds.named_sources, "NAME=SOURCE", keyword="split", commands=READING
    ).doc("Read this source as the named split, such as test=held-out.jsonl.")
    media_root: str | None = FILES(
        None, kinds.location, "DIR", commands=COMMANDS, is_resolved=True
    ).doc("Allow paths of images, audio and video to point into this folder outside the source.")
    functions: tuple[Any, ...] = ROWS(
        (), kinds.functions, "FILE.py:FUNCTION", keyword="map", commands=EVERY_COMMAND
    ).doc(
        "Run your function on batches of rows, as datasets.map(batched=True) does. MODULE:FUNCTION "
        "works too."
    )
    filters: tuple[Any, ...] = ROWS(
        (), kinds.functions, "FILE.py:FUNCTION", keyword="filter", commands=EVERY_COMMAND
    ).doc(
        "Keep only the rows for which your function says True. It gets a batch as --map does, and "
        "returns one boolean for each row."
    )
    benchmarks: tuple[str, ...] = CURATION(
        (),
        kinds.benchmarks(lambda: benchmark_options()),
        "SOURCE",
        keyword="decontaminate",
        commands=EVERY_COMMAND,
    ).doc(
        "Drop each training row that shares a sequence of words (see --ngram) with this benchmark."
    )
    tokenizer: str | None = TOKENS(
        None, kinds.tokenizer, "TOKENIZER", keyword="tokenize", commands=EVERY_COMMAND
    ).doc(
        "Replace the text with input_ids. Give a model's name on the Hugging Face Hub, a folder or "
        "a tokenizer.json."
    )
    template_file: str | None = TOKENS(
        None, kinds.location, "FILE", keyword="chat_template", commands=EVERY_COMMAND
    ).doc("Use this Jinja template for --chat. [the model's own]")
    weighted: tuple[tuple[str, float], ...] = MIXING(
        (), kinds.weighted_sources, "SOURCE=WEIGHT", keyword="mix", commands=EVERY_COMMAND
    ).doc("Mix sources by weight, as in --mix web=70 --mix books=30. It implies --shuffle.")
    earlier_stages: tuple[str, ...] = CONTINUING(
        (), kinds.locations, "OUT", keyword="after", commands=(*PLANNING, "verify")
    ).doc(
        "Leave out of train the documents that this earlier output holds in any split. It must "
        "have been made with --source-column."
    )
    spec: str | None = MIXING(None, kinds.location, "FILE.yaml", commands=EVERY_COMMAND).doc(
        "Read the sources and options from this file. A flag overrides the same option there."
    )
    # By the name of a source, the code and data that a spec gives to that source alone.
    by_source: "dict[str, Inputs]" = field(default_factory=dict)

    def of_source(self, name: str) -> "Inputs":
        own = self.by_source.get(name, Inputs())
        return replace(own, media_root=own.media_root or self.media_root)


@frozen
class SourceSettings:
    """What `--mix` or a spec says of one source, apart from where it lies."""

    name: str = field(compare=False)
    weight: float | None = None
    split: str | None = None  # The split of all its files, where they are not to be detected.
    options: dict[str, Any] = field(default_factory=dict)  # Fields of `Options`, as JSON data.

    def __str__(self) -> str:
        weight = f"={self.weight:g}" if self.weight else ""
        own = self.options | ({"split": self.split} if self.split else {})
        return f"{self.name}{weight}" + (f" {json.dumps(own, sort_keys=True)}" if own else "")


@frozen
class Needs:
    """What the steps need from the readers. It follows from their declarations."""

    all_columns: bool = False
    columns: tuple[str, ...] = ()  # Those that are consulted, whether or not they are written.
    replaced: tuple[str, ...] = ()  # Those that are overwritten, whose types may differ by file.
    is_one_of_several: bool = False  # Whether other sources may have the columns that are pinned.
    passed_on: tuple[str, ...] = ()  # Those that a source hands on though its `columns` omit them.
    named_media: str = ""  # The feature, such as Image, of the files that a metadata file names.


@frozen
class Options(OrderOptions, TokenOptions, CurationOptions, CsvOptions, FileOptions):
    """Everything that decides the output's bytes. The manifest records it."""

    # Only `scan` may omit `target_gpus`. It then does not check how the files fit a training job.
    target_gpus: tuple[int, ...] = JOB((), kinds.world_sizes, "N[,N...]").doc(
        "The number of GPUs in the training job. With a list, the shards fit a job of each size."
    )
    workers: int = JOB(1, kinds.worker_count, "K").doc("DataLoader workers per GPU. [1]")
    batch_size: int | None = JOB(None, kinds.whole(1), "B").doc(
        "Batch size per GPU. With it, the shards give every rank the same number of steps."
    )
    drop_last: bool = JOB(False, kinds.switch).doc("Plan for a DataLoader that has drop_last=True.")
    remainder: Literal["auto", "spread", "hold-out"] = JOB(
        "auto", kinds.choice, "HOW", commands=PLANNING
    ).doc(
        "What to do when train's rows do not divide by its shards. spread gives some shards one "
        "more row. hold-out moves the extra rows to the split train_remainder. [auto: hold-out if "
        "ranks could otherwise take unequal steps, at --batch-size or, without it, at any size]"
    )
    node_memory: int | None = JOB(None, kinds.size, "SIZE").doc(
        "The RAM that all DataLoader workers on a node may use together. Shards shrink to fit it."
    )
    gpus_per_node: int | None = JOB(None, kinds.whole(1), "N").doc(
        "The GPUs in one node, for --node-memory. [up to 8]"
    )

    name: str | None = OUTPUT(None, kinds.text, "NAME", commands=PLANNING).doc(
        "The dataset's title in the output's README.md."
    )

    max_shard_size: int = SHARDS(256 * MIB, kinds.size, "SIZE").doc(
        "The largest size of a shard, uncompressed. [256MiB]"
    )
    row_group_size: int = SHARDS(32 * MIB, kinds.size, "SIZE").doc(
        "The largest size of a Parquet row group, uncompressed. A reader loads one at a time. "
        "[32MiB]"
    )
    num_shards: int | None = SHARDS(None, kinds.whole(1), "N", commands=PLANNING).doc(
        "Write exactly this many shards of train."
    )
    compression: str = SHARDS("auto", kinds.compression, "CODEC", commands=PLANNING).doc(
        "auto, zstd, zstd:LEVEL, snappy or none. [auto]"
    )
    compat: bool = SHARDS(False, kinds.switch, commands=PLANNING).doc(
        "Write only what pyarrow 15 and datasets 2.18 can read."
    )

    on_error: Literal["fail", "skip"] = BAD_ROWS("fail", kinds.choice).doc(
        "With skip, leave out and log the rows that cannot be read, and keep what is readable of a "
        "damaged file. [fail]"
    )
    max_errors: str = BAD_ROWS("1%", kinds.error_limit, "N|P%").doc(
        "Fail if --on-error skip would leave out more bad rows than this. A damaged file counts as "
        "one bad row, however many it lost. [1%]"
    )
    types: dict[str, str] = BAD_ROWS({}, kinds.pins, "PATH=TYPE", keyword="type").doc(
        "Set the type of a column or field, as in meta.score=float64. A row with another type "
        "there is a bad row. The types image, audio and video turn paths or bytes into media, and "
        "label turns values into a ClassLabel."
    )
    columns: tuple[str, ...] = ROWS((), kinds.names, "A,B", commands=(*READING, "show")).doc(
        "Keep only these columns."
    )
    drop_columns: tuple[str, ...] = ROWS((), kinds.names, "A,B").doc("Leave out these columns.")
    rename: dict[str, str] = ROWS({}, kinds.renames, "OLD=NEW").doc("Rename a column.")
    source_column: str | None = ROWS(None, kinds.text, "NAME", commands=PLANNING).doc(
        "Add a column that names each row's source file and its position there."
    )
    where: str | None = ROWS(None, kinds.text, "SQL").doc(
        'Keep only the rows for which this is true, as in "score > 0.5".'
    )
    add: tuple[tuple[str, str], ...] = ROWS((), kinds.expressions, "NAME=SQL").doc(
        'Add or replace a column, as in "chars=length(text)".'
    )
    segments: Literal["cut", "whole"] | None = ROWS(None, kinds.choice).doc(
        "Where a row gives an offset and a duration in an audio file, embed only that segment, or "
        "the whole file."
    )
    check_media: bool = ROWS(False, kinds.switch).doc(
        "Decode all images, audio and video. A broken one is a bad row."
    )
    map: tuple[Resource, ...] = recorded_for("--map", ())
    filter: tuple[Resource, ...] = recorded_for("--filter", ())
    map_batch_size: int = ROWS(1000, kinds.whole(1), "N").doc(
        "The most rows that --map and --filter get at once. [1000]"
    )
    map_format: Literal["python", "arrow"] = ROWS("python", kinds.choice).doc(
        "Give --map and --filter a dict of lists, or a pyarrow Table. [python]"
    )
    sources: tuple[SourceSettings, ...] = recorded_for("the list of sources", ())

    # Only the copy of the options that the readers get has this set.
    needs: Needs = Needs()

    @property
    def mix(self) -> bool:
        return any(source.weight for source in self.sources)

    def of_source(self, source: SourceSettings) -> "Options":
        """Return the options for one source: its own, the job's way of reading and settings."""
        from reshard.model import serial  # `--help` does without its imports.

        plain, reading = serial.to_plain(replace(self)), (JOB, SHARDS, FILES, BAD_ROWS)
        titles = [heading.title for heading in reading]
        inherited = {o.field: plain[o.field] for o in declared_in(Options) if o.heading in titles}
        settings = ("ngram", "segments", "similarity", "text_column")
        inherited |= {name: plain[name] for name in settings}
        own = serial.from_plain(Options, inherited | source.options)
        # The job's --type uses the columns' new names, and the source still has the old ones.
        olds = [(new, old) for old, new in self.rename.items()]
        pins = {
            old + k[len(new) :]: v
            for k, v in self.types.items()
            for new, old in olds
            if re.match(rf"{re.escape(new)}($|[.\[])", k)
        }
        exclude = tuple(dict.fromkeys([*own.exclude, *self.exclude]))
        # The job's --type label is applied later, so that it sees the classes of all sources.
        types = {k: v for k, v in (self.types | pins).items() if v != "label"}
        types |= source.options.get("types", {})
        thresholds = self.quality_thresholds | own.quality_thresholds
        return replace(
            own, exclude=exclude, types=types, quality_thresholds=thresholds, compat=False
        )

    @property
    def world(self) -> int:
        """The smallest number of ranks that every listed world size divides."""
        return math.lcm(*self.target_gpus)

    @property
    def readers(self) -> int:
        """GPUs × workers, which a shard count must be a multiple of."""
        return self.world * self.workers


@frozen
class Runtime:
    """Where and how fast the work runs. It never changes the output's bytes."""

    jobs: int | None = RUNNING(None, kinds.whole(1), "N").doc(
        "Tasks to run at once. [what the cores and memory allow]"
    )
    stall_timeout: float = RUNNING(600, kinds.seconds, "SECONDS").doc(
        "Fail if a task makes no progress for this long. [600]"
    )
    tmp_dir: str | None = RUNNING(None, kinds.location, "DIR", is_resolved=True).doc(
        "The folder for temporary files, such as a shuffle's. [inside the output]"
    )
    cache: str | None = RUNNING(
        None, kinds.location, "DIR", commands=READING, is_resolved=True
    ).doc(
        "Keep the results of scanning, tokenizing and other slow steps in this folder or bucket, "
        "and reuse them in later commands. [RESHARD_CACHE, or none]"
    )
    executor: str = RUNNING("local", kinds.one_of("local", "ray", "slurm"), "WHERE").doc(
        "Where the work runs: local, ray or slurm. [local]"
    )
    ray_address: str | None = RUNNING(None, kinds.text, "ADDRESS").doc(
        "The Ray cluster to join. [RAY_ADDRESS, or a local one]"
    )
    slurm_partition: str | None = RUNNING(None, kinds.text, "NAME").doc(
        "The partition for Slurm jobs."
    )
    slurm_time: int | None = RUNNING(None, kinds.whole(1), "MINUTES").doc(
        "The time limit of each Slurm job."
    )
    slurm_memory: int | None = RUNNING(None, kinds.size, "SIZE").doc(
        "The memory of each Slurm job."
    )
    slurm_option: tuple[str, ...] = RUNNING((), kinds.texts, "NAME=VALUE").doc(
        "Any long option of sbatch, such as account=lab or qos=low."
    )


@frozen
class Call:
    """The checked arguments of one call of a command."""

    inputs: Inputs
    options: Options
    runtime: Runtime
    actions: Actions
    given: tuple[str, ...]  # The names of the fields that the caller set.


def options_of(command: str) -> list[Option]:
    """Return the options that a command takes, in the order of its help."""
    declared = [
        each for owner in (Actions, Options, Inputs, Runtime) for each in declared_in(owner)
    ]
    return in_help_order(option for option in declared if command in option.commands)


def source_options() -> list[Option]:
    """Return the options that a spec may give to a single source."""
    titles = (FILES.title, BAD_ROWS.title, ROWS.title, CURATION.title)
    others = ("max_tokens", "text_column")
    taken = (o for o in options_of("convert") if o.heading in titles or o.keyword in others)
    return [option for option in taken if option.keyword != "split"]


def benchmark_options() -> list[Option]:
    """Return the options that say how a benchmark is read."""
    taken = (option for option in declared_in(Options) if option.heading == FILES.title)
    others = ("columns", "drop_columns", "on_error", "max_errors")
    return [*taken, *(option for option in declared_in(Options) if option.field in others)]
