"""Phrases that several findings share."""

from reshard.model.options import Options
from reshard.model.units import GIB, KIB, MIB, counted, joined

_UNITS = (("GiB", GIB), ("MiB", MIB), ("KiB", KIB))


def topology(options: Options) -> str:
    """Return words such as `8 GPUs × 16 workers`, or `8 or 12 GPUs × 1 worker`."""
    *others, last = sorted(set(options.target_gpus))
    gpus = joined([*map(str, others), counted(last, "GPU")], " or ")
    return f"{gpus} × {counted(options.workers, 'worker')}"


def either(cures: list[str]) -> str:
    """Join alternatives into one sentence: `Do this, do that, or do the other.`"""
    text = joined(cures, ", or ")
    return f"{text[0].upper()}{text[1:]}."


def size_at_least(size: int) -> str:
    """Return a round value for a size flag, at most a tenth above `size`."""
    for name, unit in _UNITS:
        if size >= 10 * unit:
            return f"{-(-size // unit)}{name}"
    return str(size)
