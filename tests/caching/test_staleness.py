"""Nothing is reused once something that it was made from has changed, or if that is unknown."""

import os
import shutil
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import codes, flip, published, read_rows, run_json, write_rows
from support.loopback_servers import Files
from support.media_sources import png, write
from support.small_tokenizers import END, expected_ids, texts, write_tokenizer

import reshard
from reshard.caching import cache as caches
from reshard.caching import versions
from reshard.engine import sharing
from reshard.engine import step as engine_step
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


def test_a_folder_that_takes_the_place_of_its_twin_is_read_again(job, tmp_path, out, monkeypatch):
    """The clock of this disk is so coarse that the two files have the same times."""

    def stat(path):
        return SimpleNamespace(st_ctime_ns=0, st_ino=os.stat(path).st_ino)

    monkeypatch.setattr(versions, "os", SimpleNamespace(stat=stat))
    model, words = write_tokenizer(tmp_path / "model"), ["cat", "dog"]
    for word in words:
        os.utime(write_rows(tmp_path / word / "a.jsonl", [{"text": word}]), (1, 1))
    for word in words:
        source = (tmp_path / word).rename(tmp_path / "current")
        reshard.convert(source, tokenize=model, **job)
        source.rename(tmp_path / word)
        assert [row["input_ids"] for row in read_rows(out)] == expected_ids(
            model, [word], END["bpe"]
        )


class FilesWithoutStamps(Files):
    def answer(self, request):
        status, headers, body = super().answer(request)
        headers.pop("ETag", None)
        return status, headers, body


@pytest.mark.parametrize("server", [Files, FilesWithoutStamps])
@pytest.mark.parametrize("step", ["dedup", "near_dedup"])
def test_train_loses_the_rows_that_a_changed_web_file_holds_now(server, step, job, tmp_path, out):
    documents = [" ".join(f"w{row}{word}" for word in range(20)) for row in range(3)]
    train = write_rows(tmp_path / "a.jsonl", [{"text": text} for text in documents])
    model = write_tokenizer(tmp_path / "model")
    with server() as web:
        split = {"train": str(train), "test": f"{web.url}/b.parquet"}
        for held in documents[:2]:
            pq.write_table(pa.table({"text": [held]}), tmp_path / "b", compression="none")
            web.files["/b.parquet"] = (tmp_path / "b").read_bytes()
            reshard.convert([], split=split, tokenize=model, **{step: "text"}, **job)
            rest = [text for text in documents if text != held]
            ids = [row["input_ids"] for row in read_rows(out)]
            assert ids == expected_ids(model, rest, END["bpe"])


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
    for module in (tokenize, engine_step):  # These ask for fastokens' version, and for tokenizers'.
        monkeypatch.setattr(module, "version", lambda _: "99")
        assert computed(reshard.convert(source, **job)) == {"scan": 0, "tokenize": 20}
    monkeypatch.setattr(caches, "own_code", lambda: "another")
    assert computed(reshard.convert(source, **job)) == {"scan": 20, "tokenize": 20}
    shutil.rmtree(tmp_path / "model")
    write_tokenizer(tmp_path / "model", "unigram")
    assert computed(reshard.convert(source, **job)) == {"scan": 0, "tokenize": 20}


def test_ids_of_a_library_that_once_differed_are_not_reused(job, tmp_path, out, monkeypatch):
    rows, real = [{"text": f"text {n}"} for n in range(9)], Fastokens.encode
    job["tokenize"] = model = write_tokenizer(tmp_path / "model")
    reshard.convert(first := write_rows(tmp_path / "a.jsonl.gz", rows), **job)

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


@pytest.mark.slow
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


def test_a_function_runs_again_when_anything_else_that_it_saw_changes(
    job, tmp_path, out, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "word").write_text(name)
    (link := tmp_path / "current").symlink_to("one")

    def relink():
        link.unlink()
        link.symlink_to("two")

    changes = {
        "(pathlib.Path('current').resolve() / 'word').read_text()": relink,
        "len(glob.glob('t*/new'))": (tmp_path / "two" / "new").touch,
        "pathlib.Path('flag').exists()": (tmp_path / "flag").touch,
        "len(list(pathlib.Path().glob('mark')))": (tmp_path / "mark").touch,
        "len(list(pathlib.Path().glob('t*/newer')))": (tmp_path / "two" / "newer").touch,
        "os.access('absent', os.R_OK)": (tmp_path / "absent").touch,
        "os.path.getmtime('absent')": lambda: os.utime("absent", (5, 5)),
        "[each.stat().st_size for each in os.scandir('one')]": lambda: os.truncate("one/word", 1),
        "os.environ.copy().get('A_MODE')": lambda: monkeypatch.setenv("A_MODE", "b"),
        "pathlib.Path.cwd().name": lambda: monkeypatch.chdir("one"),
    }
    for body, change in changes.items():
        Function(tmp_path, f"str({body})", "import glob, pathlib")
        words = []
        for action in (change, lambda: None):
            reshard.convert(tmp_path / "raw", map=f"{tmp_path}/steps.py:f", **job)
            words.append(read_rows(out)[0]["word"])
            action()
        assert words[0] != words[1], body


def test_equal_scripts_in_two_folders_read_their_own_files(job, tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", [{"n": 1}])
    for name in ("en", "de"):
        Function(tmp_path / name, "os.path.basename(os.path.dirname(__file__))")
        script = (tmp_path / name / "steps.py").rename(tmp_path / name / "steps.v2.py")
        reshard.convert(source, map=f"{script}:f", **job)
        assert read_rows(out)[0]["word"] == name


def test_a_callable_counts_by_the_keys_that_it_holds(job, tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", [{"text": "en"}, {"text": "de"}])
    for name in ("en", "de"):
        keys = {name: 1}.keys()
        reshard.convert(source, filter=lambda b, keys=keys: [t in keys for t in b["text"]], **job)
        assert read_rows(out) == [{"text": name}]


def test_a_benchmark_is_read_again_when_its_captions_or_its_card_change(job, tmp_path, out):
    first, second = "The first of two questions", "And here is the other one"
    source = write_rows(tmp_path / "a.jsonl", [{"text": first}, {"text": second}, {"text": "x"}])
    for caption, stays in [(first, second), (second, first)]:
        photos = write(tmp_path / "photos", {"1.png": png(1), "1.txt": caption.encode()})
        reshard.convert(source, decontaminate=photos, **job)
        assert [row["text"] for row in read_rows(out)] == [stays, "x"]
    for option, stay in [("sep: ','", []), ("skiprows: 1", [first])]:
        card = f"---\nconfigs:\n- config_name: default\n  data_files: t.csv\n  {option}\n---\n"
        files = {"t.csv": f"q\n{first}\n{second}\n".encode(), "README.md": card.encode()}
        reshard.convert(source, decontaminate=write(tmp_path / "quiz", files), **job)
        assert [row["text"] for row in read_rows(out)] == [*stay, "x"]


def test_a_new_file_on_which_fastokens_differs_has_all_files_tokenized_again(
    job, tmp_path, out, monkeypatch
):
    documents, real = [f"text {n}" for n in range(99)], Fastokens.encode
    job |= {"sources": tmp_path / "raw", "tokenize": (model := write_tokenizer(tmp_path / "model"))}
    write_rows(tmp_path / "raw" / "a.jsonl.gz", [{"text": text} for text in documents])
    monkeypatch.setattr(sharing, "costly_task_bytes", lambda _: 300)  # Both jobs cut it alike.
    reshard.convert(**job)

    def wrong_on_one(own, batch, parses):
        return [ids + (batch == ["odd"]) for ids in real(own, batch, parses)]

    monkeypatch.setattr(Fastokens, "encode", wrong_on_one)
    write_rows(tmp_path / "raw" / "b.jsonl", [{"text": "odd"}])
    reshard.convert(**job)
    ids = [row["input_ids"] for row in read_rows(out)]
    assert ids == expected_ids(model, [*documents, "odd"], END["bpe"])
