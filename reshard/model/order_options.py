"""The options that mix and shuffle rows, and divide them among splits and shards."""

from typing import Literal

from reshard.model import option_kinds as kinds
from reshard.model.declarations import CONTINUING, MIXING, ORDERING, Resource, recorded_for
from reshard.model.frozen import frozen


@frozen
class EarlierStage(Resource):
    """An output whose documents are left out."""

    columns: tuple[str, ...]  # Those that hold its origins.


@frozen
class OrderOptions:
    mix_by: Literal["rows", "bytes", "tokens"] | None = MIXING(None, kinds.choice, "UNIT").doc(
        "What weights and --total count: rows, bytes or tokens. [tokens if there are any, or rows]"
    )
    total: int | None = MIXING(None, kinds.amount, "N").doc(
        "The size of train, such as 500k or 10B. Sources are sampled or repeated to meet it. "
        "[the largest size at which no row is repeated]"
    )

    shuffle: bool = ORDERING(False, kinds.switch).doc(
        "Shuffle the rows of each split, across all its files."
    )
    seed: int = ORDERING(0, kinds.whole(0), "S").doc("The seed of every random choice. [0]")
    validation: int | float | None = ORDERING(None, kinds.share, "F|N").doc(
        "Move random rows of train to a validation split: a fraction such as 0.01, or a count."
    )
    validation_key: str | None = ORDERING(None, kinds.text, "COLUMN").doc(
        "Rows with the same value in this column all go to train or all to validation."
    )
    validation_per_source: bool = ORDERING(False, kinds.switch).doc(
        "Write a split validation_NAME for each source of a mix."
    )
    # Only the outputs of releases whose sample could miss a small source have this off.
    validation_has_all_sources: bool = True
    stratify: str | None = ORDERING(None, kinds.text, "COLUMN").doc(
        "Give validation the same share of each class in this column."
    )
    balance: str = ORDERING("rows", kinds.text, "BY").doc(
        "Give every shard the same amount of this: rows, bytes, or a column's total. A column of "
        "numbers, such as duration, is added up. In a column of lists, such as input_ids, the "
        "items are counted. [rows]"
    )

    after: tuple[EarlierStage, ...] = recorded_for("--after", ())
    after_step: int | None = CONTINUING(None, kinds.whole(0), "N").doc(
        "Keep only the rows of an output that a job had not yet used in its epoch, when it stopped "
        "after N steps."
    )
    stopped_gpus: int | None = CONTINUING(None, kinds.whole(1), "N").doc(
        "The GPUs of the job that stopped. [the output's]"
    )
    stopped_workers: int | None = CONTINUING(None, kinds.worker_count, "K").doc(
        "Its workers per GPU. [the output's]"
    )
    stopped_batch_size: int | None = CONTINUING(None, kinds.whole(1), "B").doc(
        "Its batch size per GPU. [the output's]"
    )
    stopped_drop_last: bool | None = CONTINUING(None, kinds.switch).doc(
        "Whether it had drop_last=True. [the output's]"
    )
    stopped_loader: Literal["by-node", "accelerate"] | None = CONTINUING(
        None, kinds.choice, keyword="loader"
    ).doc(
        "What divided the rows among its ranks: split_dataset_by_node, or accelerate with "
        "dispatch_batches=False. [by-node]"
    )
