"""The scan finds a table's rows without parsing them, just where the standard library does."""

import csv
import io
import random

import numpy as np
import pytest

from reshard.formats.csv.records import whole_records
from reshard.model.catalog import Table

TABLE = Table(",", '"', ("a", "b"), 0, 1)
CELLS = ["x", '"a,\nb"', '"say ""no"""', '5" disk', 'a""b', '""', '"\r\n\r"', "y" * 61]


@pytest.mark.parametrize("has_numpy_2", [True, False])
def test_rows_and_lines_are_those_of_the_standard_library(monkeypatch, has_numpy_2):
    if not has_numpy_2:
        monkeypatch.delattr(np, "bitwise_count", raising=False)
    chance = random.Random(0)
    for _ in range(300):
        cells = chance.sample(CELLS, 3)
        rows = [
            ",".join(chance.choices(cells, k=2)) + chance.choice(["\n", "\r\n", "\r"])
            for _ in range(chance.randrange(1, 30))
        ]
        reader = csv.reader(io.StringIO("".join(rows), newline=""), strict=True)
        assert len(list(reader)) == len(rows)
        found = whole_records(TABLE, "".join([*rows, 'x,"still\nopen\n']).encode(), False)
        assert found.sizes.tolist() == list(map(len, rows))
        assert found.lines == reader.line_num and not found.has_wrong_quotes
