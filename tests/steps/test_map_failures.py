"""A function that raises, crashes, hangs or prints, in real worker processes."""

import json
import textwrap

import pytest
from support.common import documents, published, read_rows, run_json, write_rows
from support.jobs import fault, run

import reshard


@pytest.fixture
def job(tmp_path, out):
    """Gives the words of a conversion that maps 40 rows with a function of this body."""
    source = write_rows(tmp_path / "a.jsonl", documents(40))

    def words(body, *more):
        text = "import ctypes, os, re\ndef f(batch):\n" + textwrap.indent(body, "    ")
        (tmp_path / "code.py").write_text(text + "\n    return batch\n")
        mapping = ["--map", f"{tmp_path}/code.py:f", "--map-batch-size", 10]
        return ["convert", source, "-o", out, "--target-gpus", 2, *mapping, *more]

    return words


def test_an_exception_names_the_row_with_the_users_traceback(job):
    failed = run(*job("[1 / (n - 27) for n in batch['id']]", "--debug"), status=1)
    assert (
        "a.jsonl, row 27: code.py:f raised ZeroDivisionError (division by zero)." in failed.stderr
    )
    assert "A file's first row is row 0." in failed.stderr
    (finding,) = run(
        *job("[1 / (n - 27) for n in batch['id']]", "--json", "--debug"), status=1
    ).json["findings"]
    assert (
        'code.py", line 3, in f' in finding["traceback"] and "reshard/" not in finding["traceback"]
    )


def test_skipping_rejects_only_that_row(job, out):
    run(*job("assert 27 not in batch['id']", "--on-error", "skip", "--max-errors", 1))
    assert read_rows(out) + read_rows(out, "train_remainder") == [
        row for row in documents(40) if row["id"] != 27
    ]
    entry = json.loads((out / "_rejected.log").read_text())
    assert (entry["file"], entry["row"]) == ("a.jsonl", 27) and "AssertionError" in entry["reason"]


def test_a_crash_names_the_signal_and_the_rows(job):
    failed = run(*job("13 in batch['id'] and ctypes.string_at(0)"), status=1)
    assert "a.jsonl, rows 10 to 19 was killed by SIGSEGV, on the last of 3 tries" in failed.stderr


@pytest.mark.slow
def test_a_hang_in_native_code_fails_with_the_stack_where_it_stood(job):
    body = "35 in batch['id'] and re.match('(a+)+$', 'a' * 99 + 'b')"
    failed = run(*job(body, "--stall-timeout", 5), status=1)
    assert "a.jsonl, rows 30 to 39 has made no progress" in failed.stderr
    assert 'code.py", line 3 in f' in failed.stderr and "entry.py" not in failed.stderr


def test_a_killed_job_does_not_map_finished_rows_again(job, tmp_path, out):
    words = job(f"print(batch['id'][0], file=open('{tmp_path}/calls', 'a'))", "--jobs", 1)
    run(*words, faults=[fault("kill-all", r"replace .*/segments/.*\.receipt", 3)], status=-9)
    run(*words[:-2])
    assert sorted((tmp_path / "calls").read_text().split()) == ["0", "10", "20", "20", "30"]
    resumed = published(out)
    run(*words[:3], tmp_path / "again", *words[4:])
    assert published(tmp_path / "again") == resumed


def test_a_function_may_print_and_import_pandas(job, out):
    body = "import pandas; print('noise'); os.write(1, b'more'); batch = pandas.DataFrame(batch)"
    assert run_json(*job(body, "--jobs", 1))["written_rows"] == 40
    assert read_rows(out) == documents(40)


@pytest.mark.parametrize(
    ("given", "message"),
    [("nowhere.py:f", "does not exist"), ("no.such.module:f", "does not exist"), ("f", "FILE.py")],
)
def test_code_that_is_not_there_is_wrong_usage(tmp_path, given, message):
    with pytest.raises(reshard.UsageError, match=message):
        reshard.plan(write_rows(tmp_path / "a.jsonl", documents(1)), target_gpus=1, map=given)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return None", "returned NoneType"),
        ("return {'text': 'one'}", "returned str for `text`, and not a list"),
        ("batch['id'].pop()", "`id` has 9, `text` has 10"),
        ("return (", "not valid Python"),
    ],
)
def test_a_function_of_the_wrong_form_is_explained(job, body, message):
    assert message in run(*job(body), status=2).stderr


def test_a_crash_is_seen_although_the_function_has_started_a_process(job):
    body = "import time\nif not os.fork(): time.sleep(600); os._exit(0)\nctypes.string_at(0)"
    # The command's stderr closes, and so `run` returns, only when that process has been killed.
    assert "was killed by SIGSEGV" in run(*job(body, "--jobs", 1), status=1).stderr


def test_a_function_may_spawn_a_pool_for_other_functions_of_its_file(tmp_path, out):
    (tmp_path / "pooled.py").write_text(
        "import multiprocessing\n"
        "def double(n): return 2 * n\n"
        "def f(batch):\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        return {'n': pool.map(double, batch['n'])}\n"
    )
    source = write_rows(tmp_path / "a.jsonl", [{"n": 4}])
    reshard.convert(source, output=out, target_gpus=1, map=f"{tmp_path}/pooled.py:f", jobs=1)
    assert read_rows(out) == [{"n": 8}]
