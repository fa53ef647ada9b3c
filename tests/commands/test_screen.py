"""What is on a screen of 80 columns and 24 lines when a command ends."""

import fcntl
import json
import os
import pty
import re
import shlex
import struct
import subprocess
import termios
from contextlib import suppress

import pytest
from support.common import COMMAND, documents, run, write_rows

import reshard
from reshard.errors import Finding
from reshard.model import shell
from reshard.reports import terminal
from reshard.reports.wrapping import wrapped


def on_a_terminal(*arguments, cwd):
    """Return every line that the command leaves on the terminal, without colours or progress."""
    screen, tty = pty.openpty()
    fcntl.ioctl(tty, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    environment = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES")}
    words, shown = [*COMMAND, *map(str, arguments)], b""
    with subprocess.Popen(words, stdin=tty, stdout=tty, stderr=tty, cwd=cwd, env=environment):
        os.close(tty)
        with suppress(OSError), open(screen, "rb", buffering=0) as reader:
            while piece := reader.read(4096):
                shown += piece
    text = re.sub(r"\x1b\[[\d;]*m", "", shown.decode())
    return [line.rpartition("\r")[2].rstrip() for line in text.split("\r\n")[:-1]]


def test_the_outcome_of_a_long_report_is_last_and_no_sentence_passes_the_edge(tmp_path):
    rows = [{"text": "a", f"key_{n}": n, "mixed": n if n % 2 else "b"} for n in range(41)]
    write_rows(tmp_path / "a.jsonl", rows)
    flags = ["--target-gpus", 2, "--workers", 2, "--batch-size", 2, "--remainder", "hold-out"]
    lines = on_a_terminal("convert", "a.jsonl", "-o", "out", *flags, "--verbose", cwd=tmp_path)
    assert len(lines) > 24 and lines[0] == "Load it like this:"
    assert any(line.startswith("Wrote 41 rows to out") for line in lines[-6:])
    assert lines[-1] == "See above for 1 warning, 42 notes and the Python that loads it."
    report = lines[next(n for n, line in enumerate(lines) if line.startswith("Rows per rank")) :]
    assert max(map(len, report)) <= 80


@pytest.mark.parametrize("sources", [2, 40])
def test_a_conversion_prints_at_most_30_lines_and_ends_with_the_next_command(tmp_path, sources):
    flags = ["--dedup", "text", "--validation", 0.1, "--target-gpus", 2, "--batch-size", 2]
    for n in range(sources):
        rows = [row | {"mixed": row["id"] % 2 or "b"} for row in documents(501, start=501 * n)]
        write_rows(tmp_path / f"source{n}.jsonl", [*rows, rows[0]])
        flags += ["--mix", f"source{n}.jsonl={n + 1}"]
    lines = on_a_terminal("convert", "-o", "out", *flags, cwd=tmp_path)
    assert len(lines) <= 30 and lines[-1].endswith("run: reshard show out --recipe stream"), lines
    assert any(line.startswith("Wrote ") for line in lines[-23:])
    assert any(line.startswith("--validation moves") for line in lines)
    assert any(line.startswith("The mix turns") for line in lines)
    assert ("The mix of train, in rows" in lines) == (sources == 2)


def test_a_mix_says_how_much_of_each_source_it_takes(tmp_path):
    write_rows(tmp_path / "web.jsonl", documents(400))
    write_rows(tmp_path / "math.jsonl", documents(40))
    flags = ["--mix", "web.jsonl=1", "--mix", "math.jsonl=1", "--target-gpus", 2]
    lines = on_a_terminal("convert", "-o", "out", *flags, cwd=tmp_path)
    assert "The mix turns 440 rows into 80, taking 10.0% of web, 100.0% of math." in lines


def test_many_steps_and_a_cache_still_take_30_lines(tmp_path, out, quick, capsys):
    sources = {}
    for n in range(40):
        write_rows(tmp_path / f"{n}.jsonl", [*documents(9, start=9 * n)] * 2)
        sources[f"s{n}"] = {"path": f"{n}.jsonl", "weight": 1, "where": f"id > {9 * n}"}
    (spec := tmp_path / "job.yaml").write_text(json.dumps({"sources": sources, "dedup": "id"}))
    result = reshard.convert(spec=spec, output=out, target_gpus=3, cache=tmp_path / "cache")
    terminal.show(result, result.findings, failed=False)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 30 and "--where leaves out 2 rows in the source s0." in lines
    assert not any(line.endswith(" ") for line in lines)
    terminal.show(result, result.findings, failed=False, verbose=True)
    assert capsys.readouterr().out.count("--where leaves out 2 rows") == 40


@pytest.mark.parametrize("columns", [8, 200])
@pytest.mark.slow
def test_many_columns_are_shortened_to_fit_unless_they_were_asked_for(tmp_path, columns):
    row = {f"column_{n}": "word " * 40 for n in range(columns)}
    write_rows(tmp_path / "a.jsonl", [row] * 5)
    lines = on_a_terminal("show", "a.jsonl", cwd=tmp_path)
    assert len(lines) < 24 and lines[0] == "a.jsonl: 5 rows in 1 file"
    listed = sum(bool(re.match(r"[0 ] column_\d+ +word", line)) for line in lines)
    assert f"and {200 - listed} more columns" in lines[-1] if columns == 200 else listed >= 8
    asked = on_a_terminal("show", "a.jsonl", "-n", 4, cwd=tmp_path)
    assert sum(" column_7 " in line and "word" in line for line in asked) == 4
    profile = on_a_terminal("scan", "a.jsonl", "--profile", cwd=tmp_path)
    assert len(profile) < 24 and any(line.startswith("column_0 ") for line in profile)


@pytest.mark.slow
def test_many_splits_leave_the_outcome_on_the_screen(tmp_path):
    for number in range(30):
        write_rows(tmp_path / f"raw/data/lang{number}-00000-of-00001.jsonl", documents(2))
    for words, start in [
        (["scan", "raw"], "Scanned 30 files"),
        (["plan", "raw", "--target-gpus", 1], "convert would write"),
        (["convert", "raw", "--target-gpus", 1, "-o", "out"], "Wrote 60 rows"),
        (["show", "out"], "out: 60 rows"),
    ]:
        screen = on_a_terminal(*words, cwd=tmp_path)[-23:]
        assert any(line.startswith(start) for line in screen), screen
        left_out = 30 - sum(line.startswith("lang") for line in screen)
        assert f"and {left_out} more, which --json lists" in screen


def test_findings_of_one_kind_are_folded_unless_verbose_and_a_log_gets_every_error(capsys):
    kinds = [("bad-row", "error"), ("stray-file", "warning"), ("stray-file", "note")]
    findings = [Finding(code, level, f"{level} {n}") for code, level in kinds for n in range(5)]
    terminal.show(None, findings, failed=True)
    assert capsys.readouterr().err.splitlines() == [
        "note: note 0 (And 4 more of this kind.)",
        "warning: warning 0 (And 4 more of this kind.)",
        *(f"error: error {n}" for n in range(5)),
        "--verbose lists all 15 findings.",
    ]
    terminal.show(None, findings, failed=True, verbose=True)
    assert sorted(capsys.readouterr().err.splitlines()) == sorted(
        f"{finding.severity}: {finding.message}" for finding in findings
    )


@pytest.mark.parametrize("width", [30, 57, 80])
def test_a_shell_reads_a_wrapped_command_as_the_same_words(width):
    words = ["two  spaces", "--where", "a = 'it''s' or b", "--type", "x y=json", "tab\t'", "-" * 90]
    command = f"reshard {shell.command(*words)}"
    introduction, *lines = wrapped(f"Run: {command}", width, "  ", "  ")
    script = 'reshard() { printf "%s\\0" "$@"; }\n' + "\n".join(lines)
    printed = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True)
    assert (introduction, printed.stdout.split("\0")[:-1]) == ("  Run:", words)
    assert len(lines) > 1


@pytest.mark.parametrize("width", range(40, 81, 8))
def test_lines_break_between_words_but_not_inside_flags_or_backticks(width):
    flags, command = f"--type {shlex.quote('a b=json')} --on-error skip", "`reshard verify out`"
    text = f"To reject the odd rows, and it's only those, add {flags}. Then run {command} on 5 MiB."
    lines = wrapped(text, width)
    assert " ".join(lines) == text and max(map(len, lines)) <= width
    assert all(any(whole in line for line in lines) for whole in (flags, command, "5 MiB"))


def test_a_saved_recipe_holds_no_findings(tmp_path, out, quick):
    reshard.convert(
        write_rows(tmp_path / "a.jsonl", documents(5)),
        output=out,
        target_gpus=2,
        remainder="spread",
    )
    done = run("show", out, "--recipe", "stream")
    assert done.stdout.strip() == reshard.show(out, recipe="stream").recipe
    assert "unequal numbers of steps" in done.stderr


def test_help_leads_with_the_most_used_options_and_h_lists_only_those():
    brief, whole = (run("convert", flag).stdout for flag in ("-h", "--help"))
    first = whole.partition("Most used:")[2].partition("\n\n")[0]
    for flag in ("--target-gpus", "--tokenize", "--pack", "--shuffle", "--mix", "--map"):
        assert f"\n  {flag} " in first and f"\n  {flag} " in brief
    assert "--slurm-time" in whole and "--slurm-time" not in brief
    assert max(len(line) for line in whole.splitlines()) <= 80
