"""Changing the list columns that have a value for each token of `input_ids`, all in step."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from reshard.columnar import arrays
from reshard.columnar.arrays import Ints
from reshard.columnar.tokens import integers, list_lengths
from reshard.columnar.types import to_arrow
from reshard.model.packing import INPUT_IDS, SEQ_LENGTHS
from reshard.model.row_origins import PIECE_ORIGINS

Mask = NDArray[np.bool_]


def numbers_in(lists: pa.Array) -> NDArray[np.number]:
    """Return the items of lists of numbers or booleans, end to end. A null may be any number."""
    items = lists.flatten()
    kind = "u1" if pa.types.is_boolean(items.type) else items.type.to_pandas_dtype()
    return arrays.bytes_of(items).view(kind)


def true_counts(is_true: Mask, lengths: Ints) -> Ints:
    """Count the true values in each of some consecutive runs."""
    offsets = np.cumsum(np.append(0, lengths))
    return arrays.sums_by_list(is_true.astype(np.int64), offsets).astype(np.int64)


def unpadded(ids: pa.Array, attention_mask: pa.Array) -> Mask:
    """Return whether each token is not padding. A row with no mask of its length has none."""
    tokens, lengths = list_lengths(ids), list_lengths(attention_mask)
    is_real, has_mask = np.ones(tokens.sum(), np.bool_), tokens == lengths
    is_real[has_mask.repeat(tokens)] = numbers_in(attention_mask)[has_mask.repeat(lengths)] != 0
    return is_real


def only_tokens(batch: pa.RecordBatch, names: Iterable[str], keep: Mask) -> dict[str, pa.Array]:
    """Return these columns with just the tokens to `keep`, wherever a list has one for each.

    A piece that has no token left loses its length and its origin.
    """
    tokens, columns = list_lengths(batch.column(INPUT_IDS)), {}
    for name in names:
        lists = batch.column(name)
        items, lengths = lists.flatten(), list_lengths(lists)
        if name == SEQ_LENGTHS:
            kept = true_counts(keep, integers(items))
            items, stays = arrays.from_numpy(kept).cast(items.type), kept > 0
        elif items.type == to_arrow(PIECE_ORIGINS).value_type and SEQ_LENGTHS in batch.schema.names:
            pieces = list_lengths(batch[SEQ_LENGTHS])
            kept = true_counts(keep, integers(batch[SEQ_LENGTHS].flatten()))
            stays, has_all = np.ones(len(items), np.bool_), lengths == pieces
            stays[has_all.repeat(lengths)] = kept[has_all.repeat(pieces)] > 0
        else:
            stays, has_all = np.ones(len(items), np.bool_), lengths == tokens
            stays[has_all.repeat(lengths)] = keep[has_all.repeat(tokens)]
        items = items.filter(arrays.from_numpy(stays))
        columns[name] = _lists(items, true_counts(stays, lengths), ~arrays.valid_mask(lists))
    return columns


def with_defaults(lists: pa.Array, tokens: Ints, defaults: NDArray[np.number]) -> pa.Array:
    """Return the lists with the `defaults` of a row's tokens in the place of each null."""
    values = defaults.copy()
    values[arrays.valid_mask(lists).repeat(tokens)] = numbers_in(lists)
    return _lists(arrays.from_numpy(values), tokens, np.zeros(len(lists), np.bool_))


def _lists(items: pa.Array, lengths: Ints, is_null: Mask) -> pa.Array:
    offsets = arrays.from_numpy(np.cumsum(np.append(0, lengths), dtype=np.int32))
    return pa.ListArray.from_arrays(offsets, items, mask=arrays.from_numpy(is_null))
