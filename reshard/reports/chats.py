"""What `--chat` found, in sentences."""

from collections.abc import Iterator
from typing import Any

from reshard.model.units import counted, listed
from reshard.reports.overview import percent


def chat_sentences(figures: dict[str, Any]) -> Iterator[str]:
    forms = [f"{counted(rows, 'row')} of {form}" for form, rows in figures["chats"].items()]
    if not forms:
        return
    share, lengths = percent(figures["trained_tokens"] / figures["tokens"]), figures["lengths"]
    yield f"--chat finds {listed(forms)}, and trains on {share} of their tokens"
    if ends := figures.get("plain_text_ends"):
        yield f"Each plain text ends with `{' '.join(ends)}`"
    yield (
        f"Their lengths in tokens: median {lengths['median']:,}, 99th percentile "
        f"{lengths['p99']:,}, maximum {lengths['max']:,}"
    )
