"""`--quality` drops the pages that fail published rules. The rules of c4 also remove lines."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from reshard.columnar import arrays
from reshard.engine.rows import Rows
from reshard.model.frozen import frozen
from reshard.model.options import Inputs, Options
from reshard.model.quality_rules import THRESHOLDS
from reshard.steps.select.quality import measures
from reshard.steps.select.quality.pages import Measures, Pages
from reshard.steps.select.text.screening import ScreeningStep, TaskTotals, text_sizes

# Measuring takes about 50 bytes for each character. A huge page is spared that if so many of its
# first characters already have too many words.
_START = 900_000


@frozen
class Quality(ScreeningStep):
    name = "quality"

    rule_sets: tuple[str, ...]
    thresholds: dict[str, str]  # Those that the user has changed.

    @classmethod
    def identify(cls, options: Options, inputs: Inputs) -> Options:
        """The rules are for whole pages, so a plain text file is one row unless told otherwise."""
        if not options.quality:
            return options
        return replace(options, sample_by=options.sample_by or "document")

    def judge(self, texts: pa.Array) -> dict[str, pa.Array]:
        import pyarrow.compute as pc  # It is slow to import, and the driver has no use for it.

        from reshard.steps.select.quality.lines import cleaned

        if len(texts) == 1 and "gopher" in self.rule_sets and text_sizes(texts)[0] > 4 * _START:
            verdict = self.judge(pc.utf8_slice_codeunits(texts, 0, _START))
            if verdict["reason"].to_pylist() == ["gopher.max_words"]:
                return verdict
        reasons, details = [""] * len(texts), [""] * len(texts)
        is_kept = np.ones(len(texts), np.bool_)

        def apply(measured: Iterable[tuple[str, Measures]]) -> None:
            for rule, values in measured:
                limit = self._threshold(rule)
                fails = values < limit if ".min_" in rule else values > limit
                for row in np.flatnonzero(fails & is_kept).tolist():
                    reasons[row], details[row] = rule, f'"value": {values[row]:.6g}'
                    is_kept[row] = False

        pages, new = Pages(texts), texts
        if "gopher" in self.rule_sets:
            apply(measures.gopher(pages))
        if "repetition" in self.rule_sets:
            apply(measures.repetition(pages))
        if "c4" in self.rule_sets:
            limits = self._threshold("c4.min_line_words"), self._threshold("c4.max_word_length")
            new, lorem_ipsum, curly_brackets = cleaned(pages, is_kept, *limits)
            pages = Pages(new)
            apply([("c4.max_lorem_ipsum", lorem_ipsum), ("c4.max_curly_brackets", curly_brackets)])
            apply([("c4.min_sentences", measures.sentences(pages))])
        if "fineweb" in self.rule_sets:
            apply(measures.fineweb(pages, self._threshold("fineweb.short_line_length")))
        is_new = pc.and_(pc.not_equal(new, texts), arrays.from_numpy(is_kept))
        return {
            "reason": arrays.from_texts(reasons),
            "detail": arrays.from_texts(details),
            "new text": pc.if_else(is_new, new, pa.nulls(len(texts), texts.type)),
        }

    def _threshold(self, rule: str) -> float:
        given = self.thresholds.get(rule, THRESHOLDS[rule])
        if given == "off":
            return math.inf if ".max_" in rule else 0
        return float(given)

    def finish(self, kept: Rows, verdicts: pa.StructArray, totals: TaskTotals) -> Rows:
        import pyarrow.compute as pc

        new = verdicts.field("new text")
        if new.null_count == len(new):
            return kept
        old = self.texts_in(kept)
        texts = pc.coalesce(new, old)
        totals.count("changed_rows", len(new) - new.null_count)
        totals.count("removed_bytes", int(text_sizes(old).sum() - text_sizes(texts).sum()))
        return kept.with_column(self.column, texts.cast(kept.batch[self.column].type))
