"""The chart of rows per rank, at 80 columns."""

import io
import os
import random
import re

import pytest
from rich.console import Console
from support.catalogs import catalog, files
from support.common import run
from support.layouts import write_layout

from reshard.model.options import Options
from reshard.planner import describe_fit, make_plan
from reshard.reports.chart import draw_fit


def drawn(counts, colour=False, encoding="utf-8", **options):
    source, options = catalog(train=files(counts)), Options(**options)
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    console = Console(
        file=stream, width=80, color_system="standard" if colour else None, no_color=False
    )
    console.print(draw_fit(describe_fit(source, options, make_plan(source, options))))
    stream.seek(0)
    return stream.read()


def bars(text):
    return [len(bar) for bar in re.findall("[█░]+", text)]


@pytest.mark.parametrize("gpus", [8, 1_024])
def test_the_chart_fits_a_screen_and_says_the_same_without_colour_or_unicode(gpus):
    draw = random.Random(0)
    counts = [draw.randint(10**4, 10**6) for _ in range(3 * gpus)]
    options = {"target_gpus": (gpus,), "workers": 16, "batch_size": 32}
    plain, coloured = drawn(counts, **options), drawn(counts, colour=True, **options)

    lines = plain.splitlines()
    assert len(lines) <= 18 and max(map(len, lines)) <= 80
    assert sum(line.count("13 of 16 idle") for line in lines) == 8
    assert re.search(rf"output +0-{gpus - 1} +█+ .* all busy", plain)
    assert min(bars(plain)) >= 5
    assert "\x1b[" in coloured and re.sub(r"\x1b\[[\d;]*m", "", coloured) == plain
    assert drawn(counts, encoding="ascii", **options) == plain.replace("█", "#").replace("░", "-")


def test_bars_are_in_proportion_to_rows():
    quarter, whole, after = bars(drawn([1_000, 4_000], target_gpus=(2,)))
    assert quarter == pytest.approx(whole / 4, abs=1)
    assert after == pytest.approx(whole * 5 / 8, abs=1)


def test_ranks_that_all_read_everything_are_marked():
    assert "read all files" in drawn([80] * 100, target_gpus=(8,))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--remainder", "spread"], "not guaranteed: a rank can get 50 to 51 rows. The recipes"),
        ([], "guaranteed for every seed and epoch, at any batch size"),
        (["--batch-size", 4], "guaranteed for every seed and epoch: 13 steps"),
    ],
)
def test_plan_says_whether_steps_are_equal_and_what_the_loader_needs(tmp_path, flags, words):
    terminal = os.environ | {"COLUMNS": "80"}
    shown = run("plan", write_layout(tmp_path, [1, 100]), "--target-gpus", 2, *flags, env=terminal)
    assert f"Equal steps {words}" in " ".join(shown.stdout.split())
    assert re.search(
        r"Loader memory +[\d.]+ MiB for the source, [\d.]+ MiB for the output", shown.stdout
    )
    assert len(bars(shown.stdout)) >= 3 and "\x1b" not in shown.stdout


@pytest.mark.parametrize(
    ("counts", "options", "words"),
    [
        (
            [64],
            {"workers": 2},
            "8 steps, if train is streamed as in the recipe, with split_dataset",
        ),
        ([64], {"workers": 2}, "split_dataset_by_node, accelerate or the Trainer"),
        ([64], {"drop_last": True}, "or accelerate. The Trainer ignores drop_last"),
        ([64], {}, "With accelerate 1.13 or older, every rank reads every file"),
        ([6], {"drop_last": True}, "Equal steps none at all"),
    ],
)
def test_the_guarantee_names_its_split_and_its_loaders(counts, options, words):
    assert words in " ".join(drawn(counts, target_gpus=(2,), batch_size=4, **options).split())


def test_a_scan_guarantees_nothing_beside_its_warning_that_accelerate_hangs():
    source = catalog(train=files([8, 8, 8]), test=files([5, 4]))
    console = Console(file=io.StringIO(), width=200)
    console.print(draw_fit(describe_fit(source, Options(target_gpus=(2,), batch_size=4), None)))
    shown = console.file.getvalue()
    assert "only if train is streamed with split_dataset_by_node" in shown
    assert "Evaluate on test without streaming" in shown and "guaranteed" not in shown
