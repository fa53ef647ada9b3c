"""Every option, declared once: here, or in a class that `Options` inherits from.

The flags, their help, the checks of keyword arguments and the commands that findings suggest all
follow from these declarations. After changing one, run `make keywords`, which tells editors.
"""

import json
import math
import re
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from reshard.model import option_kinds as kinds
from reshard.model.csv_options import CsvOptions
from reshard.model.declarations import (
    COMMANDS,
    EVERY_COMMAND,
    PLANNING,
    READING,
    Heading,
    Option,
    declared_in,
    recorded_for,
)
from reshard.model.file_options import FILES, FileOptions
from reshard.model.units import MIB

_SCAN, _PLAN = Heading("Scan", ("scan",)), Heading("Plan", ("plan",))
_OUTPUT, _VERIFY = Heading("Output", ("convert",)), Heading("Verify", ("verify",))
_JOB, _SHARDS = Heading("Training job"), Heading("Shards")
_SHOW, _CACHE = Heading("Show", ("show",)), Heading("Pruning", ("cache",))
_READING, _MIXING = Heading("Bad rows and types"), Heading("Mixing", PLANNING)
_ROWS, _ORDER = Heading("Rows and columns"), Heading("Shuffling, validation and balance", PLANNING)
_TOKENS = Heading("Tokens")
_RUNNING, _REPORTING = Heading("Running", EVERY_COMMAND), Heading("Reporting", EVERY_COMMAND)

HEADINGS = (
    _SCAN,
    _PLAN,
    _OUTPUT,
    _VERIFY,
    _SHOW,
    _CACHE,
    _JOB,
    _SHARDS,
    FILES,
    _READING,
    _ROWS,
    _TOKENS,
    _MIXING,
    _ORDER,
    _RUNNING,
    _REPORTING,
)


@dataclass(frozen=True)
class Source:
    """A file, folder, glob or URL as the user typed it. `split` is set by `--split`."""

    location: str
    split: str | None = None
    name: str | None = None  # It is set by `--mix` or a spec.
    content_hash: str | None = None  # It is set where the location is a spool of data in memory.


@dataclass(frozen=True)
class Inputs:
    """Where the data lies. This never goes into a manifest."""

    sources: tuple[Source, ...] = FILES(
        (),
        kinds.named_sources,
        "NAME=SOURCE",
        "Read this source as the named split, such as test=held-out.jsonl.",
        keyword="split",
        commands=READING,
    )
    media_root: str | None = FILES(
        None,
        kinds.location,
        "DIR",
        "Allow paths of images, audio and video to point into this folder outside the source.",
        commands=COMMANDS,
        is_resolved=True,
    )
    functions: tuple[Any, ...] = _ROWS(
        (),
        kinds.functions,
        "FILE.py:FUNCTION",
        "Run your function on batches of rows, as datasets.map(batched=True) does. MODULE:FUNCTION "
        "works too.",
        keyword="map",
        commands=EVERY_COMMAND,
    )
    filters: tuple[Any, ...] = _ROWS(
        (),
        kinds.functions,
        "FILE.py:FUNCTION",
        "Keep only the rows for which your function says True. It gets a batch as --map does, and "
        "returns one boolean for each row.",
        keyword="filter",
        commands=EVERY_COMMAND,
    )
    benchmarks: tuple[str, ...] = _ROWS(
        (),
        kinds.benchmarks(lambda: benchmark_options()),
        "SOURCE",
        "Drop each training row that shares a sequence of words (see --ngram) with this benchmark.",
        keyword="decontaminate",
        commands=EVERY_COMMAND,
    )
    tokenizer: str | None = _TOKENS(
        None,
        kinds.tokenizer,
        "TOKENIZER",
        "Replace the text with input_ids. Give a model's name on the Hugging Face Hub, a folder or "
        "a tokenizer.json.",
        keyword="tokenize",
        commands=EVERY_COMMAND,
    )
    weighted: tuple[tuple[str, float], ...] = _MIXING(
        (),
        kinds.weighted_sources,
        "SOURCE=WEIGHT",
        "Mix sources by weight, as in --mix web=70 --mix books=30. It implies --shuffle.",
        keyword="mix",
        commands=EVERY_COMMAND,
    )
    spec: str | None = _MIXING(
        None,
        kinds.location,
        "FILE.yaml",
        "Read the sources and options from this file. A flag overrides the same option there.",
        commands=EVERY_COMMAND,
    )
    # By the name of a source, the code and data that a spec gives to that source alone.
    by_source: "dict[str, Inputs]" = field(default_factory=dict)

    def of_source(self, name: str) -> "Inputs":
        own = self.by_source.get(name, Inputs())
        return replace(own, media_root=own.media_root or self.media_root)


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Resource:
    """Code or data that a step takes from outside. Only its content identifies it."""

    name: str = field(compare=False)
    xxh3_128: str

    def __str__(self) -> str:
        return f"{self.name} (hash {self.xxh3_128[:8]})"


@dataclass(frozen=True)
class Benchmark(Resource):
    options: dict[str, Any] = field(default_factory=dict)  # Fields of `Options`, as JSON data.

    def __str__(self) -> str:
        own = f" {json.dumps(self.options, sort_keys=True)}" if self.options else ""
        return super().__str__() + own


@dataclass(frozen=True)
class Tokenizer(Resource):
    """A tokenizer.json, with the end-of-sequence token that is appended to each document."""

    eos: str | None
    eos_id: int | None
    vocabulary_size: int  # One more than its largest id.

    def __str__(self) -> str:
        end = "no end token" if self.eos is None else f"end token {self.eos}"
        return f"{self.name} (hash {self.xxh3_128[:8]}, {end})"


@dataclass(frozen=True)
class Needs:
    """What the steps need from the readers. It follows from their declarations."""

    all_columns: bool = False
    columns: tuple[str, ...] = ()  # Those that are consulted, whether or not they are written.
    replaced: tuple[str, ...] = ()  # Those that are overwritten, whose types may differ by file.
    is_one_of_several: bool = False  # Whether other sources may have the columns that are pinned.
    passed_on: tuple[str, ...] = ()  # Those that a source hands on though its `columns` omit them.
    named_media: str = ""  # The feature, such as Image, of the files that a metadata file names.


@dataclass(frozen=True)
class Options(CsvOptions, FileOptions):
    """Everything that decides the output's bytes. The manifest records it."""

    # Only `scan` may omit `target_gpus`. It then does not check how the files fit a training job.
    target_gpus: tuple[int, ...] = _JOB(
        (),
        kinds.world_sizes,
        "N[,N...]",
        "The number of GPUs in the training job. With a list, the shards fit a job of each size.",
    )
    workers: int = _JOB(1, kinds.worker_count, "K", "DataLoader workers per GPU. [1]")
    batch_size: int | None = _JOB(
        None,
        kinds.whole(1),
        "B",
        "Batch size per GPU. With it, the shards give every rank the same number of steps.",
    )
    drop_last: bool = _JOB(
        False, kinds.switch, "", "Plan for a DataLoader that has drop_last=True."
    )
    remainder: Literal["auto", "spread", "hold-out"] = _JOB(
        "auto",
        kinds.one_of("auto", "spread", "hold-out"),
        "HOW",
        "What to do when train's rows do not divide by its shards. spread gives some shards one "
        "more row. hold-out moves the extra rows to the split train_remainder. [auto: hold-out if "
        "ranks could otherwise take unequal steps, at --batch-size or, without it, at any size]",
        commands=PLANNING,
    )
    node_memory: int | None = _JOB(
        None,
        kinds.size,
        "SIZE",
        "The RAM that all DataLoader workers on a node may use together. Shards shrink to fit it.",
    )
    gpus_per_node: int | None = _JOB(
        None, kinds.whole(1), "N", "The GPUs in one node, for --node-memory. [up to 8]"
    )

    name: str | None = _OUTPUT(
        None,
        kinds.text,
        "NAME",
        "The dataset's title in the output's README.md.",
        commands=PLANNING,
    )

    max_shard_size: int = _SHARDS(
        256 * MIB, kinds.size, "SIZE", "The largest size of a shard, uncompressed. [256MiB]"
    )
    row_group_size: int = _SHARDS(
        32 * MIB,
        kinds.size,
        "SIZE",
        "The largest size of a Parquet row group, uncompressed. A reader loads one at a time. "
        "[32MiB]",
    )
    num_shards: int | None = _SHARDS(
        None, kinds.whole(1), "N", "Write exactly this many shards of train.", commands=PLANNING
    )
    compression: str = _SHARDS(
        "auto",
        kinds.compression,
        "CODEC",
        "auto, zstd, zstd:LEVEL, snappy or none. [auto]",
        commands=PLANNING,
    )
    compat: bool = _SHARDS(
        False,
        kinds.switch,
        "",
        "Write only what pyarrow 15 and datasets 2.18 can read.",
        commands=PLANNING,
    )

    on_error: Literal["fail", "skip"] = _READING(
        "fail",
        kinds.one_of("fail", "skip"),
        "fail|skip",
        "With skip, leave out and log the rows that cannot be read, and keep what is readable of a "
        "damaged file. [fail]",
    )
    max_errors: str = _READING(
        "1%",
        kinds.error_limit,
        "N|P%",
        "Fail if --on-error skip would leave out more bad rows than this. A damaged file counts as "
        "one bad row, however many it lost. [1%]",
    )
    types: dict[str, str] = _READING(
        {},
        kinds.pins,
        "PATH=TYPE",
        "Set the type of a column or field, as in meta.score=float64. A row with another type "
        "there is a bad row. The types image, audio and video turn paths or bytes into media, and "
        "label turns values into a ClassLabel.",
        keyword="type",
    )
    columns: tuple[str, ...] = _ROWS(
        (), kinds.names, "A,B", "Keep only these columns.", commands=(*READING, "show")
    )
    drop_columns: tuple[str, ...] = _ROWS((), kinds.names, "A,B", "Leave out these columns.")
    rename: dict[str, str] = _ROWS({}, kinds.renames, "OLD=NEW", "Rename a column.")
    source_column: str | None = _ROWS(
        None,
        kinds.text,
        "NAME",
        "Add a column that names each row's source file and its position there.",
        commands=PLANNING,
    )
    where: str | None = _ROWS(
        None, kinds.text, "SQL", 'Keep only the rows for which this is true, as in "score > 0.5".'
    )
    add: tuple[tuple[str, str], ...] = _ROWS(
        (), kinds.expressions, "NAME=SQL", 'Add or replace a column, as in "chars=length(text)".'
    )
    segments: Literal["cut", "whole"] | None = _ROWS(
        None,
        kinds.one_of("cut", "whole"),
        "cut|whole",
        "Where a row gives an offset and a duration in an audio file, embed only that segment, or "
        "the whole file.",
    )
    check_media: bool = _ROWS(
        False, kinds.switch, "", "Decode all images, audio and video. A broken one is a bad row."
    )
    map: tuple[Resource, ...] = recorded_for("--map", ())
    filter: tuple[Resource, ...] = recorded_for("--filter", ())
    map_batch_size: int = _ROWS(
        1000, kinds.whole(1), "N", "The most rows that --map and --filter get at once. [1000]"
    )
    map_format: Literal["python", "arrow"] = _ROWS(
        "python",
        kinds.one_of("python", "arrow"),
        "python|arrow",
        "Give --map and --filter a dict of lists, or a pyarrow Table. [python]",
    )
    dedup: tuple[str, ...] = _ROWS(
        (),
        kinds.names,
        "A,B",
        "Drop exact duplicates from train: rows that match an earlier row, or a row of another "
        "split, in these columns.",
    )
    decontaminate: tuple[Benchmark, ...] = recorded_for("--decontaminate", ())
    ngram: int = _ROWS(
        13,
        kinds.whole(1),
        "N",
        "How many consecutive words must match for --decontaminate to drop a row. [13]",
    )

    tokenize: Tokenizer | None = recorded_for("--tokenize", None)
    text_column: str = _TOKENS("text", kinds.text, "NAME", "The column to tokenize. [text]")
    eos: str | None = _TOKENS(
        None, kinds.token, "TOKEN|none", "The token that ends each document. [the tokenizer's own]"
    )
    parse_special_tokens: bool | None = _TOKENS(
        None,
        kinds.switch,
        "",
        "Give special tokens in the text, such as <|im_start|>, their own ids, as rendered chats "
        "need, or spell them out. [spell them out, but ask if most documents have some]",
    )
    max_tokens: int | None = _TOKENS(
        None, kinds.whole(1), "N", "Leave out documents whose input_ids have more than N tokens."
    )
    pack: int | None = _TOKENS(
        None,
        kinds.whole(1),
        "N",
        "Pack the documents' input_ids into rows of N tokens.",
        commands=PLANNING,
    )
    pack_method: Literal["concat", "best-fit"] | None = _TOKENS(
        None,
        kinds.one_of("concat", "best-fit"),
        "concat|best-fit",
        "concat joins all documents and cuts every N tokens. best-fit cuts only documents of more "
        "than N tokens, so rows may be shorter than N. [best-fit for rows with labels or a loss "
        "mask, and otherwise concat]",
        commands=PLANNING,
    )

    sources: tuple[SourceSettings, ...] = recorded_for("the list of sources", ())
    mix_by: Literal["rows", "bytes", "tokens"] | None = _MIXING(
        None,
        kinds.one_of("rows", "bytes", "tokens"),
        "UNIT",
        "What weights and --total count: rows, bytes or tokens. [tokens if there are any, or rows]",
    )
    total: int | None = _MIXING(
        None,
        kinds.amount,
        "N",
        "The size of train, such as 500k or 10B. Sources are sampled or repeated to meet it. "
        "[the largest size at which no row is repeated]",
    )

    shuffle: bool = _ORDER(
        False, kinds.switch, "", "Shuffle the rows of each split, across all its files."
    )
    seed: int = _ORDER(0, kinds.whole(0), "S", "The seed of every random choice. [0]")
    validation: int | float | None = _ORDER(
        None,
        kinds.share,
        "F|N",
        "Move random rows of train to a validation split: a fraction such as 0.01, or a count.",
    )
    validation_key: str | None = _ORDER(
        None,
        kinds.text,
        "COLUMN",
        "Rows with the same value in this column all go to train or all to validation.",
    )
    stratify: str | None = _ORDER(
        None, kinds.text, "COLUMN", "Give validation the same share of each class in this column."
    )
    balance: str = _ORDER(
        "rows",
        kinds.text,
        "BY",
        "Give every shard the same amount of this: rows, bytes, or a column's total. A column of "
        "numbers, such as duration, is added up. In a column of lists, such as input_ids, the "
        "items are counted. [rows]",
    )

    # Only the copy of the options that the readers get has this set.
    needs: Needs = Needs()

    @property
    def mix(self) -> bool:
        return any(source.weight for source in self.sources)

    def of_source(self, source: SourceSettings) -> "Options":
        """Return the options for one source: its own, the job's way of reading, and --ngram."""
        from reshard.model import serial  # `--help` does without its imports.

        plain, reading = serial.to_plain(replace(self)), (_JOB, _SHARDS, FILES, _READING)
        titles = [heading.title for heading in reading]
        inherited = {o.field: plain[o.field] for o in declared_in(self) if o.heading in titles}
        inherited |= {"ngram": self.ngram, "segments": self.segments}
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
        return replace(own, exclude=exclude, types=types, compat=False)

    @property
    def world(self) -> int:
        """The smallest number of ranks that every listed world size divides."""
        return math.lcm(*self.target_gpus)

    @property
    def readers(self) -> int:
        """GPUs × workers, which a shard count must be a multiple of."""
        return self.world * self.workers


@dataclass(frozen=True)
class Runtime:
    """Where and how fast the work runs. It never changes the output's bytes."""

    jobs: int | None = _RUNNING(
        None, kinds.whole(1), "N", "Tasks to run at once. [what the cores and memory allow]"
    )
    stall_timeout: float = _RUNNING(
        600, kinds.seconds, "SECONDS", "Fail if a task makes no progress for this long. [600]"
    )
    tmp_dir: str | None = _RUNNING(
        None,
        kinds.location,
        "DIR",
        "The folder for temporary files, such as a shuffle's. [inside the output]",
        is_resolved=True,
    )
    cache: str | None = _RUNNING(
        None,
        kinds.location,
        "DIR",
        "Keep the results of scanning, tokenizing and other slow steps in this folder or bucket, "
        "and reuse them in later commands. [RESHARD_CACHE, or none]",
        commands=READING,
        is_resolved=True,
    )
    executor: str = _RUNNING(
        "local",
        kinds.one_of("local", "ray", "slurm"),
        "WHERE",
        "Where the work runs: local, ray or slurm. [local]",
    )
    ray_address: str | None = _RUNNING(
        None, kinds.text, "ADDRESS", "The Ray cluster to join. [RAY_ADDRESS, or a local one]"
    )
    slurm_partition: str | None = _RUNNING(
        None, kinds.text, "NAME", "The partition for Slurm jobs."
    )
    slurm_time: int | None = _RUNNING(
        None, kinds.whole(1), "MINUTES", "The time limit of each Slurm job."
    )
    slurm_memory: int | None = _RUNNING(None, kinds.size, "SIZE", "The memory of each Slurm job.")
    slurm_option: tuple[str, ...] = _RUNNING(
        (), kinds.texts, "NAME=VALUE", "Any long option of sbatch, such as account=lab or qos=low."
    )


@dataclass(frozen=True)
class Actions:
    """What one command does with the data, and how it reports."""

    quick: bool = _SCAN(
        False,
        kinds.switch,
        "",
        "Read only the metadata of Parquet files. This is faster, but misses damage inside them.",
    )
    profile: bool = _SCAN(
        False, kinds.switch, "", "Describe each column: its share of bytes, nulls and lengths."
    )
    save_plan: str | None = _PLAN(
        None,
        kinds.location,
        "PLAN.json",
        "Save the plan, for convert --plan.",
        keyword="output",
        is_resolved=True,
    )
    output: str | None = _OUTPUT(
        None, kinds.location, "OUT", "The folder to write. [./<source name>-resharded]"
    )
    plan: str | None = _OUTPUT(
        None, kinds.location, "PLAN.json", "Write the shards of a plan that `reshard plan` saved."
    )
    overwrite: bool = _OUTPUT(False, kinds.switch, "", "Replace an earlier output of reshard.")
    keep_rejected: str | None = _OUTPUT(
        None,
        kinds.location,
        "FILE",
        "Write the rows that --on-error skip leaves out to this file, outside the output.",
        is_resolved=True,
    )
    level: str = _VERIFY(
        "bytes",
        kinds.one_of("structure", "bytes", "rows"),
        "LEVEL",
        "structure checks each shard's size, row count and columns. bytes also checks its hash. "
        "rows also reads every value. [bytes]",
    )
    against: tuple[str, ...] = _VERIFY(
        (), kinds.sources, "SOURCE", "Compare every value with this source."
    )
    repair: bool = _VERIFY(
        False, kinds.switch, "", "Rebuild damaged and missing shards from the --against sources."
    )
    n: int | None = _SHOW(
        None, kinds.whole(0), "N", "The number of rows to show. [3; 12 on a page]"
    )
    shown_split: str | None = _SHOW(
        None,
        kinds.text,
        "NAME",
        "The split to show or count. [train; --count takes all]",
        keyword="split",
    )
    count: str | None = _SHOW(
        None,
        kinds.text,
        "COLUMN",
        "Count how often each value of this column occurs in each split.",
    )
    html: str | None = _SHOW(
        None,
        kinds.location,
        "FILE",
        "Write one self-contained web page, with charts and sample rows.",
        is_resolved=True,
    )
    recipe: str | None = _SHOW(
        None,
        kinds.one_of("stream", "epochs", "evaluate", "sampler", "train", "trainer"),
        "NAME",
        "Print a script that loads an output: stream, epochs (new batches in each), evaluate, "
        "sampler (no streaming), or for packed rows train or trainer.",
    )
    prune: bool = _CACHE(
        False, kinds.switch, "", "Delete entries, starting with those that were used longest ago."
    )
    older_than: float | None = _CACHE(
        None, kinds.age, "AGE", "Prune the entries that no job has used for so long, such as 30d."
    )
    max_size: int | None = _CACHE(
        None, kinds.room, "SIZE", "Prune entries until the cache is no larger than this."
    )
    strict: bool = _REPORTING(
        False, kinds.switch, "", "Stop on a warning, before anything is written."
    )
    # The command line always shows progress, so it has no such flag.
    progress: bool = _REPORTING(
        False, kinds.switch, "", "Show progress on stderr.", commands=(*COMMANDS, "cache")
    )


def options_of(command: str) -> list[Option]:
    """Return the options that a command takes, in the order of its help."""
    declared = [
        each for owner in (Actions, Options, Inputs, Runtime) for each in declared_in(owner)
    ]
    titles = [heading.title for heading in HEADINGS]
    taken = [option for option in declared if command in option.commands]
    return sorted(taken, key=lambda option: titles.index(option.heading))


def source_options() -> list[Option]:
    """Return the options that a spec may give to a single source."""
    titles = (FILES.title, _READING.title, _ROWS.title)
    taken = (o for o in options_of("convert") if o.heading in titles or o.keyword == "max_tokens")
    return [option for option in taken if option.keyword != "split"]


def benchmark_options() -> list[Option]:
    """Return the options that say how a benchmark is read."""
    taken = (option for option in declared_in(Options) if option.heading == FILES.title)
    others = ("columns", "drop_columns", "on_error", "max_errors")
    return [*taken, *(option for option in declared_in(Options) if option.field in others)]
