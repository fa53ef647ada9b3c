"""A short, seeded run of the fuzzer. `make fuzz` is the long one."""

import pytest
from fuzz.run import PARSERS, fuzz

CASES = 150


@pytest.mark.slow
@pytest.mark.parametrize("parser", PARSERS)
def test_mutated_input_gives_the_right_rows_or_a_finding(parser, tmp_path):
    cases, read = fuzz(parser, tmp_path, cases=CASES)
    assert not {path.parent.name: path.read_text() for path in tmp_path.glob("*/failure.txt")}
    assert 0 < read < cases == CASES
