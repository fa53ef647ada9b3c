"""Names from users' data stay plain text in the card, the recipe and the terminal."""

import ast
import fcntl
import os
import pty
import re
import struct
import subprocess
import termios
from contextlib import suppress

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from markdown_it import MarkdownIt
from support.common import COMMAND, load, write_rows
from support.jobs import run, run_json

NAMES = [
    "a: b #c",
    "x\n---\nlicense: mit",
    "<script>alert(1)</script>",
    "![i](picture.png)",
    "```\n# heading",
    "<!-- reshard: end -->",
    "[bold red]x[/nothing]",
    "\x1b]0;title\x07\x1b[2J\x9b",
    "\u202egnp\u2028\x85\ufeff",
    "'\"); print(1) #",
    "!!python/name:os.getcwd",
    "*alias",
    "null",
    "no",
    "1e3",
    "2001-01-01",
    " padded ",
    "😀 :smile: {0} %s \\",
]
SPLITS = ["null", "no", "1", "1.5", "__x__", "données"]


def is_plain(text):
    return text.replace("\n", "").isprintable()


def nodes(code, kind):
    return [node for node in ast.walk(ast.parse(code)) if isinstance(node, kind)]


@pytest.fixture
def source(tmp_path):
    features = dict.fromkeys(NAMES, datasets.Value("int64"))
    features["label"] = datasets.ClassLabel(names=NAMES)
    schema = datasets.Features(features).arrow_schema
    table = pa.table({name: [0, 1] for name in features}, schema=schema)
    pq.write_table(table, tmp_path / "a.parquet")
    return tmp_path / "a.parquet"


def test_columns_and_labels_stay_plain_text_in_the_card(source, out):
    for gpus in (1, 2):  # The second card is made from the first.
        assert is_plain(
            run("convert", source, "-o", out, "--target-gpus", gpus, "--overwrite").stdout
        )
    _, front, prose = (out / "README.md").read_text().split("---\n", 2)
    assert list(yaml.safe_load(front)) == ["configs", "dataset_info"]
    assert is_plain(front)
    html = MarkdownIt().render(prose)
    assert (html.count("<h1>"), html.count("<script"), html.count("<img")) == (1, 0, 0)
    features = load(out)["train"].features
    assert list(features) == [*NAMES, "label"]
    assert features["label"].names == NAMES
    assert run_json("verify", out, "--against", source)["ok"]


def test_split_names_stay_text_in_the_card_and_the_recipe(tmp_path, out):
    files = [write_rows(tmp_path / f"{n}.jsonl", [{"id": n}]) for n in range(len(SPLITS))]
    named = [f"--split={name}={file}" for name, file in zip(SPLITS, files, strict=True)]
    recipe = run_json("convert", *named, "-o", out, "--target-gpus", 1)["recipe"]
    assert list(load(out)) == SPLITS
    assert [node.value.value for node in nodes(recipe, ast.keyword) if node.arg == "split"] == [
        "null"
    ]
    prose = (out / "README.md").read_text().split("---\n", 2)[2]
    assert "<code>__x__</code>" in MarkdownIt().render(prose)


def test_a_split_name_that_could_not_load_never_reaches_the_card(tmp_path, out):
    names = [name for name in NAMES if "/" not in name]
    rows = datasets.Dataset.from_dict({"id": [1]})
    datasets.DatasetDict(dict.fromkeys(names, rows)).save_to_disk(tmp_path / "saved")
    job = run("convert", tmp_path / "saved", "-o", out, "--target-gpus", 1)
    assert is_plain(job.stdout)
    splits = list(load(out, streaming=True))
    assert len(splits) == len(names)
    assert all(name.replace(".", "_").replace("_", "a").isalnum() for name in splits)


def test_the_outputs_path_stays_a_string_in_the_recipe(source, tmp_path):
    out = tmp_path / "'\"); print(1) #\n\x1b\\"
    printed = run("convert", source, "-o", out, "--target-gpus", 1, "--verbose").stdout
    assert is_plain(printed)
    recipe = printed.partition("Load it like this:")[2]
    assert str(out) in [node.value for node in nodes(recipe, ast.Constant)]


def test_names_stay_plain_text_in_reports_and_errors(source, tmp_path, out):
    report = run("scan", source).stdout
    assert "[bold red]x[/nothing]" in report
    assert ":smile:" in report
    name = os.fsdecode(b"[red]\x1b[2J\xff\n.jsonl")
    odd = write_rows(tmp_path / "raw" / name, [dict.fromkeys(NAMES, value) for value in (1, "a")])
    jobs = [
        run("scan", source, "--profile"),
        run("plan", source, "--target-gpus", 1, "--columns", "unknown", status=2),
        run("convert", odd.parent, "-o", out, "--target-gpus", 1),
    ]
    write_rows(odd, [dict.fromkeys(NAMES, value) for value in (2, "b")])
    (out / f"{name}.parquet").touch()
    jobs.append(run("verify", out, "--against", odd.parent, "--debug", status=1))
    odd.write_text("\x1b[2J\n")
    jobs.append(run("scan", odd.parent, status=1))
    assert all(is_plain(text) for job in jobs for text in (report, job.stdout, job.stderr))


def test_a_terminal_gets_a_progress_bar_and_no_control_code_from_the_data(tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", [dict.fromkeys(NAMES, value) for value in (1, "a")])
    command = ["convert", str(source), "--target-gpus", "1", "--jobs", "1", "--verbose", "-o"]
    assert run(*command, tmp_path / "logged").stderr == ""
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    shown = b""
    with subprocess.Popen([*COMMAND, *command, out], stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        with suppress(OSError), open(screen, "rb", buffering=0) as reader:
            while piece := reader.read(4096):
                shown += piece
    assert process.returncode == 0
    assert re.search(rb"write +\d+% \|.* left", shown)
    assert b"\\x1b[2J" in shown
    assert not re.search(rb"\x1b\]0;|\x1b\[2J|\x07", shown)
