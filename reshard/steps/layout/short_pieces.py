"""The short row that `concat` leaves. It is held out, so that every row of train is full."""

from collections.abc import Mapping, Sequence

from reshard.engine.step import Dataset, Splits, StepResult
from reshard.errors import Finding, PlanError
from reshard.model.catalog import SourceFile
from reshard.model.plan import REMAINDER
from reshard.model.units import counted


def find_short_pieces(data: Dataset) -> StepResult:
    """It marks the shards in which earlier outputs hold their short pieces."""
    if not any(map(_is_held_out, data.files)):
        return StepResult()
    splits = {
        name: tuple(f.but(is_remainder=True) if _is_held_out(f) else f for f in files)
        for name, files in data.catalog.splits.items()
    }
    return StepResult(splits=splits)


def check_short_pieces(data: Dataset) -> StepResult:
    """It reports the short pieces that reach the output, and refuses a train with nothing else."""
    train, balance = data.catalog.splits.get("train", ()), data.options.balance
    short = [block for file in train if file.is_remainder for block in file.blocks if block.rows]
    if not short or data.is_scan or not data.is_whole_job:
        return StepResult()
    if not data.catalog.shuffled_rows("train"):
        tokens = sum(block.weight for block in short)
        raise PlanError(
            f"train has {counted(tokens, 'token') if tokens else 'too few tokens'}, so packing "
            "fills no row of it.",
            "Use more data or a smaller --pack, or allow shorter rows with --pack-method best-fit.",
            code="too-few-rows",
        )
    if balance != "rows":
        raise PlanError(
            f"--balance {balance} cannot be used on rows that were packed to one length.",
            "Leave out --balance: all of train's rows have the same number of tokens.",
        )
    message = (
        f"Packing leaves {counted(sum(block.rows for block in short), 'short row')} of train, "
        f"kept at the end of the split {REMAINDER} so that every row of train is full."
    )
    return StepResult(findings=[Finding("short-piece", "note", message)])


def has_short_piece(file: SourceFile) -> bool:
    """Return whether the file is a shard of an earlier output that has a short row of `concat`."""
    if not (shard := file.listed) or not shard.packing:
        return False
    return shard.packing.method == "concat" and shard.tokens < shard.rows * shard.packing.length


def _is_held_out(file: SourceFile) -> bool:
    return file.listed is not None and file.listed.split == REMAINDER and has_short_piece(file)


def with_short_pieces_last(splits: Mapping[str, Sequence[SourceFile]]) -> Splits:
    """Move train's short pieces to its end. In any other split they are rows like the rest."""
    return {
        name: tuple(
            sorted(files, key=lambda file: file.is_remainder)
            if name == "train"
            else (file.but(is_remainder=False) for file in files)
        )
        for name, files in splits.items()
    }
