"""The options that drop duplicates and other unwanted documents."""

import json
from dataclasses import field
from difflib import get_close_matches
from typing import Any

from reshard.errors import UsageError
from reshard.model import option_kinds as kinds
from reshard.model.declarations import CURATION, Resource, recorded_for
from reshard.model.frozen import frozen
from reshard.model.quality_rules import RULE_SETS, THRESHOLDS


@frozen
class Benchmark(Resource):
    options: dict[str, Any] = field(default_factory=dict)  # Fields of `Options`, as JSON data.

    def __str__(self) -> str:
        own = f" {json.dumps(self.options, sort_keys=True)}" if self.options else ""
        return super().__str__() + own


@kinds.kind("Names", is_repeatable=True, write=kinds.names.write)
def _rule_sets(value: Any, flag: str) -> tuple[str, ...]:
    """Read names of sets of rules, and return them in the order in which they run."""
    given = [kinds.one_of("web", *RULE_SETS)(name, flag) for name in kinds.names(value, flag)]
    return tuple(name for name in RULE_SETS if name in given or "web" in given)


@kinds.kind("Mapping[str, float | str] | Names", is_repeatable=True)
def _thresholds(value: Any, flag: str) -> dict[str, str]:
    found = {}
    for rule, threshold in kinds.pairs(value, flag, "RULE=VALUE, as in gopher.min_words=20"):
        if rule not in THRESHOLDS:
            nearest = " or ".join(get_close_matches(rule, THRESHOLDS, 3, cutoff=0))
            raise UsageError(f"{flag} has no rule {rule}.", f"Did you mean {nearest}?")
        if threshold != "off":
            threshold = str(_threshold(threshold, f"{flag} {rule}")).removesuffix(".0")
        found[rule] = threshold
    return dict(sorted(found.items()))


_threshold = kinds.number(lambda found: found >= 0, "a number of at least 0, or off")
_similarity = kinds.number(lambda found: 0.5 <= found <= 1, "a number from 0.5 to 1")


@frozen
class CurationOptions:
    language: tuple[str, ...] = CURATION((), kinds.names, "CODE[,CODE]").doc(
        "Keep only the rows whose text is in one of these languages, such as en or de,fr."
    )
    quality: tuple[str, ...] = CURATION((), _rule_sets, "NAME[,NAME]").doc(
        "Drop the rows whose text fails these published rules for English web pages: gopher, "
        "repetition, c4, fineweb, or web for all four. c4 also removes lines."
    )
    quality_thresholds: dict[str, str] = CURATION({}, _thresholds, "RULE=VALUE").doc(
        "Change a threshold of --quality, as in gopher.min_words=20 or c4.max_curly_brackets=off."
    )
    dedup: tuple[str, ...] = CURATION((), kinds.names, "A,B").doc(
        "Drop exact duplicates from train: rows that match an earlier row, or a row of another "
        "split, in these columns."
    )
    near_dedup: str | None = CURATION(None, kinds.text, "COLUMN").doc(
        "Drop near-duplicates from train: rows whose text in this column is similar to that of an "
        "earlier row that is kept, or of a row of another split."
    )
    similarity: float = CURATION(0.75, _similarity, "S").doc(
        "The Jaccard index of word 5-grams from which --near-dedup drops a row. [0.75]"
    )
    decontaminate: tuple[Benchmark, ...] = recorded_for("--decontaminate", ())
    ngram: int = CURATION(13, kinds.whole(1), "N").doc(
        "How many consecutive words must match for --decontaminate to drop a row. [13]"
    )
