"""The tokens that start and end each document."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from reshard.columnar import arrays
from reshard.model.frozen import frozen
from reshard.steps.columns.tokenizer.libraries import Ids, Reference

Token = tuple[str, int]  # Its text and its id.

_EDGE = 1024  # So many characters at each end of a text are searched for such a token.


@frozen
class Delimiters:
    start: tuple[Token, ...] = ()
    end: tuple[Token, ...] = ()

    @classmethod
    def of(cls, tokenizer: Reference, eos_id: int | None) -> "Delimiters":
        """Take the tokens of the tokenizer's own template, and the end-of-sequence token."""
        start, end = tokenizer.template()
        if eos_id is not None and end[-1:] != [eos_id]:
            end.append(eos_id)

        def named(ids: list[int]) -> tuple[Token, ...]:
            return tuple((tokenizer.id_to_token(number) or str(number), number) for number in ids)

        return cls(named(start), named(end))

    def around(
        self, documents: list[Ids], parsed_texts: list[str] | None, dtype: str = "int32"
    ) -> pa.Array:
        """Return each document's ids as a list, with those of the tokens that it lacks.

        `parsed_texts` are the documents' texts, if special tokens in them got their ids. Space
        outside such a token then does not count, as after the last turn of a rendered chat.
        """
        start, end = self._ids
        parts: list[Ids] = []
        lengths = [0]
        for ids, text in zip(documents, parsed_texts or [""] * len(documents), strict=True):
            before, after = start, end
            if len(ids):
                for index, (token, number) in enumerate(self.start):
                    if ids.item(0) == number or text[:_EDGE].lstrip().startswith(token):
                        before = start[:index]
                for index, (token, number) in enumerate(self.end):
                    if ids.item(-1) == number or text[-_EDGE:].rstrip().endswith(token):
                        after = end[index + 1 :]
            parts += (before, ids, after)
            lengths.append(len(before) + len(ids) + len(after))
        offsets = np.cumsum(lengths, dtype=np.int32)
        values = np.concatenate(parts, dtype=np.int32).astype(dtype, copy=False)
        return pa.ListArray.from_arrays(arrays.from_numpy(offsets), arrays.from_numpy(values))

    @cached_property
    def _ids(self) -> list[Ids]:
        return [np.array([n for _, n in tokens], np.int32) for tokens in (self.start, self.end)]
