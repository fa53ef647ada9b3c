"""The lines that `convert` prints, and that the card repeats, load the output correctly."""

import os
import re

import pytest
from support.common import run
from support.layouts import write_layout

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
TOPOLOGY = ["--target-gpus", 2, "--workers", 2]


def convert(tmp_path, name, *flags):
    """The recipe, as copied from a narrow terminal."""
    write_layout(tmp_path / "raw", [70, 11, 41, 9])
    narrow = os.environ | {"COLUMNS": "60"}
    done = run(
        "convert", "raw", "-o", name, "--verbose", *TOPOLOGY, *flags, cwd=tmp_path, env=narrow
    )
    return re.search(r"^# pip install.*destroy_process_group\(\)$", done.stdout, re.S | re.M)[0]


def batches_by_rank(recipe, monkeypatch):
    ranks = []
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        monkeypatch.setenv("WORLD_SIZE", "2")
        names = {}
        exec(recipe, names)
        ranks.append([[row["id"] for row in batch] for batch in names["loader"]])
    return ranks


@pytest.mark.parametrize(
    ("name", "flags", "rows", "steps"),
    [
        ("out", ["--batch-size", 8], 128, 8),
        ("parquet", ["--batch-size", 7], 131, 10),
        ("""it's "[1]" \\ é""", ["--remainder", "hold-out", "--shuffle"], 128, 8),
        ("out", ["--batch-size", 10, "--drop-last"], 120, 6),
    ],
)
@pytest.mark.slow
def test_the_printed_recipe_gives_equal_steps_and_no_row_twice(
    tmp_path, monkeypatch, name, flags, rows, steps
):
    recipe = convert(tmp_path, name, *flags)
    monkeypatch.chdir(tmp_path)
    ranks = batches_by_rank(recipe, monkeypatch)
    seen = [row for batches in ranks for batch in batches for row in batch]
    assert [len(batches) for batches in ranks] == [steps, steps]
    assert len(seen) == len(set(seen)) == rows
    assert ("shuffle(" in recipe) == ("--shuffle" not in flags)


def test_the_card_repeats_the_recipe(tmp_path):
    printed = convert(tmp_path, "out")
    card = (tmp_path / "out" / "README.md").read_text()
    repeated = re.search(r"```python\n(.*?)```", card, re.S)[1]
    assert repeated.replace("path/to/this/folder", "./out").strip() == printed.strip()
    assert "max_buffer_input_shards=1" in printed
