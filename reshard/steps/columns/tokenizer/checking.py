"""Using `fastokens` in the place of `tokenizers`, for only as long as the two agree."""

from importlib.util import find_spec

import numpy as np

from reshard.errors import WorkerError
from reshard.model.units import MIB
from reshard.steps.columns.tokenizer.libraries import (
    Failure,
    Fastokens,
    Ids,
    Outline,
    Reference,
    installed,
)

DIFFERS = "tokenizer-differs"
SAMPLE_CHARACTERS = 4096
SAMPLE_EVERY = 4 * MIB  # The characters between two samples.

# Texts on which tokenizers are known to go wrong: spaces, contractions, digits and odd Unicode.
_PROBE = [
    "",
    " ",
    "Hello, world! It's 12345678.90; WE'LL see, they'RE o'clock I'M 'd.",
    "  two  spaces   \n\n\tand tabs\t\t\r\n \r\n trailing  ",
    "def f(x):\n        return {'a': x**2}  # note\n\n\n/path/to//file\n",
    "na\u00efve cafe\u0301 \u212b \ufb01 \u017f'\u017f \u0130 \u1e9e \u01c5 \u00bd \u2167 \u0663",
    "\u65e5\u672c\u8a9e\u3000\ud55c\uad6d\uc5b4 \u0939\u093f\u0928\u094d\u0926\u0940 \u0e44\u0e17",
    "\U0001f468\u200d\U0001f469\u200d\U0001f467 \U0001d518 \U0010ffff \ufffd\ufeff\ue000",
    "\x00\x01\x0b\x0c\x1c\x1f\x7f \x85\xa0\xad \u1680\u180e\u2003\u200b\u2028\u2029\u202f x",
    "a" * 300 + " " * 300 + "=" * 300 + "7" * 300,
]


def choose(content: bytes) -> tuple[bool, str | None]:
    """Return whether to try `fastokens`, and else why not, if that makes the job much slower."""
    outline, is_installed = Outline.of(content), find_spec("fastokens") is not None
    if not is_slow():
        # Version 1.x takes twice as long on GPT-2's pattern, but can be the faster one on others.
        return outline.splits_as_gpt2 and is_installed, None
    if not outline.is_byte_level:
        return False, "fastokens is used only for byte-level BPE"
    return is_installed, None if is_installed else "fastokens is not installed"


def is_slow() -> bool:
    """Return whether `tokenizers` is version 0.x, which takes some 60 times as long as 1.x."""
    return str(installed().__version__).startswith("0.")


def load_faster(content: bytes, reference: Reference, parses_special: bool) -> Fastokens:
    """Load the tokenizer in `fastokens`, and compare the two libraries on a fixed probe."""
    try:
        faster = Fastokens(content)
    except Failure as error:
        raise _differs(f"fastokens cannot load this tokenizer ({error})") from None
    added = [token.content for token in Outline.of(content).added_tokens]
    probe = [*_PROBE, *(f"{token}a {token} b\n{token}" for token in added[:50] + added[50:][-50:])]
    for text, ids in zip(probe, _encoded(faster, probe, parses_special), strict=True):
        _compare(reference, text, ids, parses_special, "a probe")
    return faster


class Checked:
    """It tokenizes the texts of one segment with `fastokens`, and checks a sample of them."""

    def __init__(self, faster: Fastokens, reference: Reference) -> None:
        self._faster, self._reference = faster, reference
        self._until_sample = 0

    def encode(self, texts: list[str], parses_special: bool) -> list[Ids]:
        found = _encoded(self._faster, texts, parses_special)
        for text, ids in zip(texts, found, strict=True):
            self._until_sample -= len(text)
            if self._until_sample < 0:
                sample = text[:SAMPLE_CHARACTERS]
                own = ids if sample == text else _encoded(self._faster, [sample], parses_special)[0]
                _compare(self._reference, sample, own, parses_special, "a sample of the text")
                # Short texts are sampled more often, so that the share that is checked is the same.
                self._until_sample = SAMPLE_EVERY * len(sample) // SAMPLE_CHARACTERS
        return found


def _encoded(faster: Fastokens, texts: list[str], parses_special: bool) -> list[Ids]:
    try:
        return faster.encode(texts, parses_special)
    except Failure as error:
        raise _differs(f"fastokens failed on a text ({error})") from None


def _compare(reference: Reference, text: str, ids: Ids, parses_special: bool, what: str) -> None:
    try:
        is_same = np.array_equal(reference.encode([text], parses_special)[0], ids)
    except Failure:
        is_same = False
    if not is_same:
        raise _differs(f"fastokens gave other ids on {what}")


def _differs(reason: str) -> WorkerError:
    """The driver catches this error, and starts the step again with `tokenizers`."""
    return WorkerError(reason, code=DIFFERS)
