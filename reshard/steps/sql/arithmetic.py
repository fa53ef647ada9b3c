"""Rewriting a SQL expression so that its integer arithmetic is exact, or else fails.

polars computes in the type of the operands and wraps around, so that `1024 * 1024` is 0 in 16 bits.
Each such operation is done in 128 bits instead, and a strict CAST then brings it back to 64.
"""

import operator
import re
from collections import deque
from collections.abc import Callable
from typing import Any

import polars as pl

# This is how polars reports a result that does not fit.
OVERFLOW = re.compile(r"conversion from `(i128|f64)` to `[iu]64` failed")

# Each token takes the white space and the comments before it along.
_TOKEN = re.compile(
    r"""(?:\s|--[^\n]*|/\*.*?\*/)*
    (?P<bare>'(?:[^']|'')*'|"(?:[^"]|"")*"|`[^`]*`|(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?!\w)
    |\w+|::|->>?|//|.|\Z)""",
    re.VERBOSE | re.DOTALL,
)
_KEYWORDS = "and or xor not is in like ilike between when then else as from for distinct to"
_CLOSERS = {"(": ")", "[": "]", "case": "end"}
_ON_LITERALS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_PRECEDENCE = (("+", "-"), ("*", "/", "//", "%"))

TypeOf = Callable[[str], Any]  # It gives the polars type of an expression, or None if it has none.


def with_checked_integers(text: str, type_of: TypeOf) -> str:
    return _Rewriter(text, type_of).until("")


class _Rewriter:
    """It parses only arithmetic, and passes everything else on as it is."""

    def __init__(self, text: str, type_of: TypeOf) -> None:
        self._tokens, self._type_of = deque(_TOKEN.finditer(text)), type_of

    def until(self, closer: str) -> str:
        text = ""
        while self._next() not in (closer, ""):
            text += self._chain(0) if self._starts_operand() else self._take()
        return text

    def _next(self) -> str:
        return self._tokens[0]["bare"].lower() if self._tokens else ""

    def _take(self) -> str:
        return self._tokens.popleft()[0] if self._tokens else ""

    def _starts_operand(self) -> bool:
        token = self._next()
        return token not in (*_KEYWORDS.split(), "end") and bool(
            re.match(r"""[\w'"`(\[]|\.\d|[+-]$""", token)
        )

    def _chain(self, level: int) -> str:
        """Read operands that the operators of one level of precedence join, from left to right."""
        if level == len(_PRECEDENCE):
            return self._operand()
        text = self._chain(level + 1)
        while (sign := self._next()) in _PRECEDENCE[level]:
            spelt, right = self._take(), self._chain(level + 1)
            text = self._operation(text, sign, right) or text + spelt + right
        return text

    def _operand(self) -> str:
        if (first := self._next()) in ("+", "-"):
            spelt, operand = self._take(), self._operand()
            is_literal = operand.strip().isdecimal()
            return (not is_literal and self._operation("0", first, operand)) or spelt + operand
        if not self._starts_operand():
            return ""
        text = self._bracketed() if first in _CLOSERS else self._take()
        if self._next() == "(" and first.isidentifier() and first != "case":
            text = self._call(text)
        while (token := self._next()) in (".", "::", "[") or token.startswith("'"):
            if token == "[":
                text += self._bracketed()
            else:  # It is a field, a cast, or the text of a literal such as DATE '2020-01-31'.
                text += self._take() + (self._take() if token in (".", "::") else "")
        return text

    def _bracketed(self) -> str:
        closer = _CLOSERS[self._next()]
        return self._take() + self.until(closer) + self._take()

    def _call(self, name: str) -> str:
        """Read the arguments of a function. Three functions can outgrow their argument's type."""
        opener, first = self._take(), self._chain(0)
        rest = self.until(")") + self._take()
        call, function = name + opener + first + rest, name.strip().lower()
        if function not in ("abs", "pow", "power", "array_sum") or not (
            kind := self._integer(call)
        ):
            return call
        if "[" in kind:
            return call
        if function == "array_sum":
            return f" {function}(CAST({first} AS {kind}[]){rest}"
        exact = f"{function}(CAST({first} AS HUGEINT){rest}"
        # A power can outgrow even 128 bits, which the same power of a float shows.
        bound = f"CAST({function}(CAST({first} AS DOUBLE){rest} / 2 AS {kind})"
        return f" CAST({exact} + 0 * {bound} AS {kind})"

    def _operation(self, left: str, sign: str, right: str) -> str | None:
        """Return the checked form of an operation, or None if it cannot overflow."""
        if sign not in _ON_LITERALS:
            return None
        literals = [re.fullmatch(r"\s*\(?\s*(-?[0-9]+)\s*\)?", side) for side in (left, right)]
        if literals[0] and literals[1]:  # A literal takes the type of whatever it is used with.
            number = _ON_LITERALS[sign](int(literals[0][1]), int(literals[1][1]))
            if abs(number) < 2**63:
                return f" ({number})"
        kinds = [self._integer(text) for text in (left, right, f"{left} {sign} {right}")]
        if not (kinds[0] and kinds[1] and kinds[2]):
            return None
        one, other = (re.sub("[A-Z ]+", "HUGEINT", kind) for kind in (kinds[0], kinds[1]))
        return f" CAST(CAST({left} AS {one}) {sign} CAST({right} AS {other}) AS {kinds[2]})"

    def _integer(self, text: str) -> str | None:
        """Return the SQL type of 64 bits for integers of up to 64, or for lists of them."""
        kind, lists = self._type_of(text), ""
        while isinstance(kind, pl.List | pl.Array):
            kind, lists = kind.inner, lists + "[]"
        if kind is None or not kind.is_integer() or kind == pl.Int128:
            return None
        return ("BIGINT UNSIGNED" if kind == pl.UInt64 else "BIGINT") + lists
