"""What is recorded about rows that hold packed tokens."""

from typing import Literal

from reshard.model.frozen import frozen

INPUT_IDS = "input_ids"
SEQ_LENGTHS = "seq_lengths"  # The lengths of the pieces of documents that make up a row.
ATTENTION_MASK = "attention_mask"  # It has 0 for each token that is padding.
LABELS = "labels"
IGNORED = -100  # The label of a token that is not trained on.
LOSS_MASKS = ("completion_mask", "assistant_masks")  # Each has 0 for such a token.
LONGEST_ROW = 2**24  # It counts tokens. Rows are assembled in memory, with 32-bit offsets.


@frozen
class Packing:
    length: int  # The most tokens in a row. With `concat`, only a short piece has fewer.
    method: Literal["concat", "best-fit"]
