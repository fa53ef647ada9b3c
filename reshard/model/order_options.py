"""The options that mix and shuffle rows, and divide them among splits and shards."""

from dataclasses import dataclass
from typing import Literal

from reshard.model import option_kinds as kinds
from reshard.model.headings import (
    MIXING,
    ORDERING,
)


@dataclass(frozen=True)
class OrderOptions:
    mix_by: Literal["rows", "bytes", "tokens"] | None = MIXING(
        None,
        kinds.one_of("rows", "bytes", "tokens"),
        "UNIT",
        "What weights and --total count: rows, bytes or tokens. [tokens if there are any, or rows]",
    )
    total: int | None = MIXING(
        None,
        kinds.amount,
        "N",
        "The size of train, such as 500k or 10B. Sources are sampled or repeated to meet it. "
        "[the largest size at which no row is repeated]",
    )

    shuffle: bool = ORDERING(
        False, kinds.switch, "", "Shuffle the rows of each split, across all its files."
    )
    seed: int = ORDERING(0, kinds.whole(0), "S", "The seed of every random choice. [0]")
    validation: int | float | None = ORDERING(
        None,
        kinds.share,
        "F|N",
        "Move random rows of train to a validation split: a fraction such as 0.01, or a count.",
    )
    validation_key: str | None = ORDERING(
        None,
        kinds.text,
        "COLUMN",
        "Rows with the same value in this column all go to train or all to validation.",
    )
    stratify: str | None = ORDERING(
        None, kinds.text, "COLUMN", "Give validation the same share of each class in this column."
    )
    balance: str = ORDERING(
        "rows",
        kinds.text,
        "BY",
        "Give every shard the same amount of this: rows, bytes, or a column's total. A column of "
        "numbers, such as duration, is added up. In a column of lists, such as input_ids, the "
        "items are counted. [rows]",
    )
