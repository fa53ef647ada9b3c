"""Nothing is reused once something that it was made from has changed, or if that is unknown."""

import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import codes, flip, published, read_rows, run_json, write_rows
from support.media_sources import png
from support.small_tokenizers import END, expected_ids, texts, write_tokenizer

import reshard
from reshard.caching import cache as caches
from reshard.engine import pipeline
from reshard.steps.columns import tokenize
from reshard.steps.columns.tokenizer.libraries import Fastokens

pytestmark = pytest.mark.usefixtures("quick")


@pytest.fixture
def job(tmp_path, out):
    return {"output": out, "target_gpus": 1, "cache": tmp_path / "cache", "overwrite": True}


def computed(result):
    return {each.step: each.computed_rows for each in result.reuse}


def replace_unnoticeably(path, data):
    """Keep the file's size and time, as `cp -p` would."""
    status = path.stat()
    assert len(data) == status.st_size
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_source_that_keeps_its_size_and_time_is_still_read_again(job, tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", [{"text": "cat"}, {"text": "cat"}])
    options = {"tokenize": (model := write_tokenizer(tmp_path / "model")), "dedup": "text"}
    reshard.convert(source, **job, **options)
    replace_unnoticeably(source, source.read_bytes().replace(b"cat", b"dog", 1))
    reshard.convert(source, **job, **options)
    ids = [row["input_ids"] for row in read_rows(out)]
    assert ids == expected_ids(model, ["dog", "cat"], END["bpe"])


@pytest.mark.parametrize("name", ["metadata.jsonl", "rows.jsonl"])
def test_a_media_file_that_a_row_names_is_read_again(name, job, tmp_path, out):
    source = write_rows(tmp_path / "raw" / name, [{"file_name": "1.png"}])
    options = {"check_media": True} | ({} if "meta" in name else {"type": {"file_name": "image"}})
    for number in (1, 2):
        (source.parent / "1.png").write_bytes(png(number))
        reshard.convert(source.parent if "meta" in name else source, **job, **options)
        assert [cell["bytes"] for cell in read_rows(out)[0].values()] == [png(number)]


def test_another_tokenizer_or_library_tokenizes_again(job, tmp_path, out, monkeypatch):
    documents = list(texts(20))
    source = write_rows(tmp_path / "a.jsonl", [{"text": text} for text in documents])
    job |= {"tokenize": write_tokenizer(tmp_path / "model"), "parse_special_tokens": False}
    reshard.convert(source, **job)
    assert computed(reshard.convert(source, **job)) == {"scan": 0, "tokenize": 0}
    for module in (tokenize, pipeline):  # These ask for fastokens' version, and for tokenizers'.
        monkeypatch.setattr(module, "version", lambda _: "99")
        assert computed(reshard.convert(source, **job)) == {"scan": 0, "tokenize": 20}
    monkeypatch.setattr(caches, "__version__", "99")
    assert computed(reshard.convert(source, **job)) == {"scan": 20, "tokenize": 20}
    shutil.rmtree(tmp_path / "model")
    write_tokenizer(tmp_path / "model", "unigram")
    assert computed(reshard.convert(source, **job)) == {"scan": 0, "tokenize": 20}


def test_ids_of_a_library_that_once_differed_are_not_reused(job, tmp_path, out, monkeypatch):
    rows, real = [{"text": f"text {n}"} for n in range(9)], Fastokens.encode
    job["tokenize"] = model = write_tokenizer(tmp_path / "model")
    reshard.convert(first := write_rows(tmp_path / "a.jsonl", rows), **job)

    def wrong_on_one(own, batch, parses):
        return [
            ids + (text == "odd") for text, ids in zip(batch, real(own, batch, parses), strict=True)
        ]

    monkeypatch.setattr(Fastokens, "encode", wrong_on_one)
    reshard.convert(write_rows(tmp_path / "b.jsonl", [{"text": "odd"}]), **job)
    assert [row["input_ids"] for row in read_rows(out)] == expected_ids(model, ["odd"], END["bpe"])
    assert computed(reshard.convert(first, **job))["tokenize"] == 9


def test_any_damaged_file_of_a_cache_is_made_again(job, tmp_path, out):
    rows = [{"text": f"text {n % 30}"} for n in range(40)]
    source = write_rows(tmp_path / "a.jsonl.gz", [*rows, {"text": None}])
    job |= {"tokenize": write_tokenizer(tmp_path / "model"), "dedup": "text", "pack": 8}
    job |= {"on_error": "skip", "max_errors": 1}
    reshard.convert(source, **job)
    whole = published(out)
    for damage in (flip, lambda path: os.truncate(path, path.stat().st_size // 2), os.unlink):
        for kinds in ("*.by-*", "*.receipt", "*.by-* *.results", "*.*"):
            paths = [path for kind in kinds.split() for path in job["cache"].rglob(kind)]
            assert paths
            for path in (path for path in paths if path.stat().st_size):
                damage(path)
            reshard.convert(source, **job)
            assert published(out) == whole


def test_a_cache_holds_no_code(job, tmp_path):
    source = write_rows(tmp_path / "a.jsonl", [{"n": 1}])
    reshard.convert(source, **job, map=lambda batch: {"m": [len("a-secret-constant")]})
    stored = b"".join(path.read_bytes() for path in job["cache"].rglob("*.*"))
    assert stored and b"a-secret-constant" not in stored


class Function:
    """A --map in real workers, whose column `word` is whatever it finds outside its rows."""

    def __init__(self, folder, body, head=""):
        self.folder = folder
        write_rows(folder / "raw" / "a.jsonl", [{"n": 1}])
        lines = ["import os", head, "def f(batch):", f"    return {{'word': [{body}]}}"]
        (folder / "steps.py").write_text("\n".join(lines) + "\n")

    def run(self):
        """Return the word, and whether the function ran."""
        words = ["raw", "-o", "out", "--target-gpus", 1, "--map", "steps.py:f", "--cache", "cache"]
        self.report = run_json("convert", *words, "--overwrite", "--jobs", 1, cwd=self.folder)
        return read_rows(self.folder / "out")[0]["word"], bool(
            self.report["reuse"][1]["computed_rows"]
        )


@pytest.mark.parametrize(
    ("head", "body"),
    [
        ("", "open('word.txt').read()"),
        ("import pathlib\nWORD = pathlib.Path('word.txt').read_text()", "WORD"),
        ("import numpy", "str(numpy.loadtxt('word.txt', str))"),
    ],
)
def test_a_function_runs_again_when_a_file_that_it_opened_changes(head, body, tmp_path):
    function = Function(tmp_path, body, head)
    (tmp_path / "word.txt").write_text("cat")
    assert [function.run(), function.run()] == [("cat", True), ("cat", False)]
    replace_unnoticeably(tmp_path / "word.txt", b"dog")
    assert function.run() == ("dog", True)


@pytest.mark.parametrize(
    "body", ["str(os.path.exists('list/a'))", "str('a' in os.listdir('list'))"]
)
@pytest.mark.slow
def test_a_function_runs_again_when_a_file_that_it_looked_for_appears(body, tmp_path):
    function = Function(tmp_path, body)
    (tmp_path / "list").mkdir()
    assert [function.run(), function.run()] == [("False", True), ("False", False)]
    (tmp_path / "list" / "a").touch()
    assert function.run() == ("True", True)


@pytest.mark.slow
def test_a_function_runs_again_when_an_installed_package_changes(job, tmp_path, out, monkeypatch):
    (package := tmp_path / "site-packages" / "words").mkdir(parents=True)
    (package / "__init__.py").write_text("from .inner import WORD\n")
    monkeypatch.syspath_prepend(package.parent)
    Function(tmp_path, "__import__('words').WORD + os.environ['ENDING']")
    job |= {"sources": tmp_path / "raw", "map": f"{tmp_path}/steps.py:f", "jobs": 1}
    for word, ending, runs in [("a", "!", 1), ("a", "!", 0), ("bb", "!", 1), ("bb", "?", 1)]:
        if runs and ending == "!":
            (package / "inner.py").write_text(f"WORD = {word!r}\n")
        monkeypatch.setenv("ENDING", ending)
        assert computed(reshard.convert(**job))["map"] == runs
        assert read_rows(out)[0]["word"] == word + ending


@pytest.mark.slow
@pytest.mark.parametrize(
    ("head", "body"),
    [
        ("import pyarrow.parquet as pq", "pq.read_table('w.parquet')['w'][0].as_py()"),
        ("import subprocess", "subprocess.check_output(['cat', 'w.txt'], text=True)"),
    ],
)
def test_a_function_whose_reads_cannot_be_seen_is_reused_only_if_it_lists_them(
    head, body, tmp_path
):
    def say(word):
        pq.write_table(pa.table({"w": [word]}), tmp_path / "w.parquet")
        (tmp_path / "w.txt").write_text(word)

    function = Function(tmp_path, body, head)
    say("cat")
    assert [function.run(), function.run()] == [("cat", True), ("cat", True)]
    assert "not-cached" in codes(function.report, "note")
    with open(tmp_path / "steps.py", "a") as code:
        code.write("f.reads = ['w.parquet', 'w.txt']\n")
    assert [function.run(), function.run()] == [("cat", True), ("cat", False)]
    say("dog")
    assert function.run() == ("dog", True)


def test_verify_takes_nothing_from_a_cache(job, tmp_path, out, monkeypatch):
    source = write_rows(tmp_path / "a.jsonl", [{"text": "hello"}])
    reshard.convert(source, **job, tokenize=write_tokenizer(tmp_path / "model"))
    monkeypatch.setenv("RESHARD_CACHE", str(unused := tmp_path / "unused"))
    assert reshard.verify(out, against=source).ok and not unused.exists()
