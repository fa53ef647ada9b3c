"""`--language` keeps the rows whose text is in one of some languages.

The detector reads only the first 1,000 bytes of what it is given, so a text is judged by the votes
of passages from all over it.
"""

import importlib
import re
from difflib import get_close_matches
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from reshard.columnar import arrays
from reshard.engine.rows import Rows
from reshard.engine.step import require_packages
from reshard.errors import UsageError
from reshard.model.frozen import frozen
from reshard.model.options import Inputs, Options
from reshard.steps.select.text.screening import ScreeningStep, TaskTotals

PASSAGE_BYTES = 1000  # A text is divided into passages of up to about this size.
VOTING_BYTES = 600  # Where there are several, so much of each is enough to tell its language.
MOST_PASSAGES = 9
FEWEST_BYTES = 20  # A shorter text is never judged.
ENOUGH_BYTES = 100  # A shorter text is judged only if the detector is sure of it.
UNKNOWN = "unknown"  # The vote of a passage that is in none of the detector's languages.
# Most English names start with their language's code of three letters. These do not.
_OTHER_NAMES = {"chi": "zh", "cze": "cs", "dut": "nl", "fre": "fr", "ger": "de", "gre": "el"}
_OTHER_NAMES |= {"jap": "ja", "per": "fa", "cn": "zh", "jp": "ja"}


@frozen
class Language(ScreeningStep):
    name = "language"
    libraries = ("eldc",)

    codes: tuple[str, ...]

    @classmethod
    def identify(cls, options: Options, inputs: Inputs) -> Options:
        for code in options.language:
            require_packages("--language", "language", {"eldc": "eldc"})
            if code not in _detector().LANGUAGES:
                raise _unknown_code(code)
        return options

    def judge(self, texts: pa.Array) -> dict[str, pa.Array]:
        found = [self._language_of(text or b"") for text in texts.cast("large_binary").to_pylist()]
        others = ["" if code in self.codes else code for code in found]
        return {
            "reason": arrays.from_texts(["language" if code else "" for code in others]),
            "detail": arrays.from_texts([code and f'"language": "{code}"' for code in others]),
            "is short": arrays.from_numpy(np.array([not code for code in found])),
        }

    def _language_of(self, text: bytes) -> str:
        """Return the code of the text's language, or nothing if it is too short to judge."""
        text = text.replace(b"\0", b" ").strip()  # The detector would stop at a null byte.
        if len(text) < FEWEST_BYTES:
            return ""
        if len(text) <= PASSAGE_BYTES:
            code = _vote(text)
            return "" if code == UNKNOWN and len(text) < ENOUGH_BYTES else code
        return self._most_voted(text)

    def _most_voted(self, text: bytes) -> str:
        """Let a text's passages vote. The wanted languages pool their votes, and win a tie."""
        count = min(-(-len(text) // PASSAGE_BYTES) | 1, MOST_PASSAGES)  # It is always odd.
        size, votes = min(len(text) // count, VOTING_BYTES), dict[str, int]()
        for index in range(count):
            start = len(text) * index // count
            code = _vote(text[start : start + size])
            code = self.codes[0] if code in self.codes else code
            votes[code] = votes.get(code, 0) + 1
            if 2 * votes[code] > count:
                return code
        return max(votes, key=lambda code: (votes[code], code in self.codes))

    def finish(self, kept: Rows, verdicts: pa.StructArray, totals: TaskTotals) -> Rows:
        totals.count("short_rows", verdicts.field("is short").true_count)
        return kept


def _vote(passage: bytes) -> str:
    result = _detector().detect_details(passage.decode(errors="ignore"))
    return str(result.language) if result.reliable else UNKNOWN


@cache
def _detector() -> Any:
    eldc = importlib.import_module("eldc")
    eldc.init()
    return eldc


def _unknown_code(code: str) -> UsageError:
    known, typed = list(_detector().LANGUAGES), code.lower()
    meant = dict(zip(_detector().LANGUAGES_ISO2T, known, strict=True)) | _OTHER_NAMES
    meant |= {each: each for each in known}
    start = re.split("[-_]", typed)[0][:3]  # A code such as en-US also names a region.
    nearest = [meant[start]] if start in meant else get_close_matches(typed[:2], known, 3, 0.5)
    guess = f"Did you mean {' or '.join(nearest)}? " if nearest else ""
    message = f"--language knows no language {code!r}."
    return UsageError(message, f"{guess}The codes are {', '.join(sorted(known))}.")
