"""The options that say what a command does with the data. They never change the shards."""

from typing import Literal

from reshard.model import option_kinds as kinds
from reshard.model.declarations import (
    CACHE,
    COMMANDS,
    EXPORT,
    OUTPUT,
    PLAN,
    REPORTING,
    SCAN,
    SHOW,
    STEP,
    VERIFY,
)
from reshard.model.frozen import frozen


@frozen
class Actions:
    """What one command does with the data, and how it reports."""

    quick: bool = SCAN(False, kinds.switch).doc(
        "Read only the metadata of Parquet files. This is faster, but misses damage inside them."
    )
    profile: bool = SCAN(False, kinds.switch).doc(
        "Describe each column: its share of bytes, nulls and lengths."
    )
    save_plan: str | None = PLAN(
        None, kinds.location, "PLAN.json", keyword="output", is_resolved=True
    ).doc("Save the plan, for convert --plan.")
    output: str | None = OUTPUT(None, kinds.location, "OUT").doc(
        "The folder to write. [./<source name>-resharded]"
    )
    plan: str | None = OUTPUT(None, kinds.location, "PLAN.json").doc(
        "Write the shards of a plan that `reshard plan` saved."
    )
    overwrite: bool = OUTPUT(False, kinds.switch, commands=("convert", "export")).doc(
        "Replace an earlier output of reshard."
    )
    keep_rejected: str | None = OUTPUT(None, kinds.location, "FILE", is_resolved=True).doc(
        "Write the rows that --on-error skip leaves out to this file, outside the output."
    )
    level: str = VERIFY("bytes", kinds.one_of("structure", "bytes", "rows"), "LEVEL").doc(
        "structure checks each shard's size, row count and columns. bytes also checks its hash. "
        "rows also reads every value. [bytes]"
    )
    against: tuple[str, ...] = VERIFY((), kinds.sources, "SOURCE", commands=("verify", "show")).doc(
        "The output's source. verify compares every value with it, and show --dropped reads it."
    )
    repair: bool = VERIFY(False, kinds.switch).doc(
        "Rebuild damaged and missing shards from the --against sources."
    )
    n: int | None = SHOW(None, kinds.whole(0), "N").doc(
        "The number of rows to show. [3; 12 on a page]"
    )
    shown_split: str | None = SHOW(None, kinds.text, "NAME", keyword="split").doc(
        "The split to show or count. [train; --count takes all]"
    )
    count: str | None = SHOW(None, kinds.text, "COLUMN").doc(
        "Count how often each value of this column occurs in each split."
    )
    dropped: str | None = SHOW(None, kinds.text, "[REASON]").doc(
        "List what each rule dropped, and print some of those rows from the --against source. "
        "REASON is a rule or a step, such as gopher.min_words or near-duplicate. [all]"
    )
    html: str | None = SHOW(None, kinds.location, "FILE", is_resolved=True).doc(
        "Write one self-contained web page, with charts and sample rows."
    )
    recipe: str | None = SHOW(
        None,
        kinds.one_of("stream", "epochs", "evaluate", "sampler", "train", "trainer", "trl"),
        "NAME",
    ).doc(
        "Print a script that loads an output: stream, epochs (new batches in each), evaluate, "
        "sampler (no streaming), or for token ids train, trainer or trl."
    )
    step: int | None = STEP(None, kinds.whole(0), "N").doc(
        "Print the rows that each rank gets at this step. Steps count from 0, through all epochs."
    )
    rank: int | None = STEP(None, kinds.whole(0), "R").doc("Print only the rows of this rank.")
    shown_gpus: int | None = STEP(None, kinds.whole(1), "N", keyword="target_gpus").doc(
        "The GPUs of the job. [the output's]"
    )
    shown_workers: int | None = STEP(None, kinds.worker_count, "K", keyword="workers").doc(
        "Its workers per GPU. [the output's]"
    )
    shown_batch_size: int | None = STEP(None, kinds.whole(1), "B", keyword="batch_size").doc(
        "Its batch size per GPU. [the output's]"
    )
    shown_drop_last: bool | None = STEP(None, kinds.switch, keyword="drop_last").doc(
        "Whether it has drop_last=True. [the output's]"
    )
    shown_loader: Literal["by-node", "accelerate"] | None = STEP(
        None, kinds.choice, keyword="loader"
    ).doc(
        "What divides the rows among its ranks: split_dataset_by_node, or accelerate with "
        "dispatch_batches=False. [by-node]"
    )
    to: str | None = EXPORT(None, kinds.one_of("megatron", "nanotron", "olmo"), "TRAINER").doc(
        "The trainer whose token format to write: megatron, nanotron or olmo."
    )
    export_folder: str | None = EXPORT(None, kinds.location, "DIR", keyword="output").doc(
        "The folder to write. [./<OUT>-<TRAINER>]"
    )
    vocab_size: int | None = EXPORT(None, kinds.whole(1), "N").doc(
        "The size of the model's vocabulary, which decides the width of the ids. [the tokenizer's]"
    )
    prune: bool = CACHE(False, kinds.switch).doc(
        "Delete entries, starting with those that were used longest ago."
    )
    older_than: float | None = CACHE(None, kinds.age, "AGE").doc(
        "Prune the entries that no job has used for so long, such as 30d."
    )
    max_size: int | None = CACHE(None, kinds.room, "SIZE").doc(
        "Prune entries until the cache is no larger than this."
    )
    strict: bool = REPORTING(False, kinds.switch).doc(
        "Stop on a warning, before anything is written."
    )
    # The command line always shows progress, so it has no such flag.
    progress: bool = REPORTING(False, kinds.switch, commands=(*COMMANDS, "export", "cache")).doc(
        "Show progress on stderr."
    )
