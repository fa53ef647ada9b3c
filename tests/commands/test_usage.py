import fcntl
import os
import pty
import re
import struct
import subprocess
import sys
import termios

import pytest
from support.common import COMMAND, ROOT, codes, documents, run, run_json, write_rows

import reshard
from reshard.cli.commands import commands
from reshard.model.units import parse_size


def test_help_shows_examples_and_imports_no_heavy_library():
    for command in ([], *([name] for name in commands.commands)):
        words = [sys.executable, "-X", "importtime", "-m", "reshard", *command, "--help"]
        done = subprocess.run(words, capture_output=True, text=True, check=True)
        assert "Examples:" in done.stdout
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert "click" in imported
        assert not imported & {"pyarrow", "numpy", "polars", "rich", "yaml", "fsspec", "tqdm"}


def test_the_commands_page_has_every_option():
    page = (ROOT / "docs/commands.md").read_text()
    parameters = [p for command in commands.commands.values() for p in command.params]
    flags = {name for p in parameters for name in (*p.opts, *p.secondary_opts)}
    assert {flag for flag in flags if flag.startswith("--")} == set(
        re.findall(r"--[a-z][a-z-]+", page)
    ) - {"--version"}


def test_the_public_names_stay():
    errors = "Data Output Plan Reshard Storage Usage Verification Worker"
    names = [f"{name}Error" for name in errors.split()] + ["Finding", "__version__"]
    for command in ("scan", "plan", "convert", "verify", "show", "export", "cache"):
        names += [command, f"{command.title()}Result"]
    assert sorted(reshard.__all__) == sorted(names)
    assert all(getattr(reshard, name) for name in names)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["convert", "nowhere", "--target-gpus", "8"], "nowhere"),
        (["convert", "."], "--target-gpus is required"),
        (["convert", "--target-gpus", "8"], "No source"),
        (["plan", ".", "--target-gpu", "8"], "--target-gpus"),
        (["verify", "nowhere"], "no folder nowhere"),
        (["shard"], "No such command"),
    ],
)
def test_wrong_usage_exits_2_and_still_prints_json(tmp_path, arguments, words):
    document = run_json(*arguments, status=2, cwd=tmp_path)
    assert words in document["findings"][0]["message"]
    assert codes(document, "error") and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "wrong",
    [
        {"target_gpus": 0},
        {"target_gpus": "8,x"},
        {"target_gpus": 2.5},
        {"target_gpus": True},
        {"workers": -1},
        {"max_shard_size": "big"},
        {"row_group_size": 0},
        {"compression": "lzo"},
        {"compression": "zstd:99"},
        {"max_errors": "200%"},
        {"on_error": "ignore"},
        {"jobs": 0},
        {"executor": "spark"},
        {"split": ["train"]},
        {"rename": "a"},
        {"rename": ["text=a", "text=b"]},
        {"type": {"a": "number"}},
        {"validation": 1.5},
        {"validation": 0},
        {"validation": 10, "validation_key": "id"},
        {"drop_last": True},
        {"shuffle": "no"},
        {"gpus": 8},
    ],
    ids=str,
)
def test_a_wrong_option_is_named(tmp_path, out, wrong):
    source = write_rows(tmp_path / "rows.jsonl", documents(9))
    with pytest.raises(reshard.UsageError, match=list(wrong)[-1]):
        reshard.convert(source, output=out, **{"target_gpus": 2} | wrong)
    assert not out.exists()


def test_sizes_are_decimal_unless_they_say_otherwise():
    sizes = [parse_size(text, "") for text in ("500MB", "256MiB", "1.5g", "64 kib", 4096)]
    assert sizes == [500_000_000, 268_435_456, 1_500_000_000, 65_536, 4096]


def test_strict_stops_on_a_warning_before_anything_is_written(tmp_path, out):
    source = write_rows(tmp_path / "rows.jsonl", documents(9))
    arguments = ["convert", source, "-o", out, "--target-gpus", 4, "--workers", 4]
    assert "too-few-rows" in codes(run_json(*arguments, "--strict", status=1), "warning")
    assert not out.exists()
    printed = run(*arguments).stdout
    assert printed.index("warning:") < printed.index("--recipe")  # The next command comes last.


def test_a_terminal_gets_a_bar_with_bytes_rate_and_time_left(tmp_path, out):
    source = write_rows(tmp_path / "rows.jsonl", documents(2000))
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    words = [*COMMAND, "convert", source, "-o", out, "--target-gpus", "2"]
    subprocess.run(words, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    shown = os.read(ours, 65_536).decode()
    assert re.search(r"write +\d+% \|.*\| [\d.]+k?B of [\d.]+kB, .*B/s, .* left", shown), shown
    os.close(ours)
    os.close(theirs)
