"""Files that belong together, patterns that are given as paths, and names that give no column."""

import gzip
import http.server
import threading
from functools import partial

import pytest
from support.common import codes, published, read_rows
from support.media_sources import images, lines, write
from support.source_folders import listing, make, names, splits

import reshard
from reshard.discovery import discover
from reshard.discovery.local_patterns import with_relative_patterns
from reshard.model.options import Inputs, Options, Source, SourceSettings

pytestmark = pytest.mark.usefixtures("quick")


@pytest.mark.parametrize("sample_by", [None, "document"])
@pytest.mark.parametrize(
    "pair",
    [
        ("train.de", "train.en"),
        ("train_labels.txt", "train_text.txt"),
        ("de/a.txt", "en/a.txt"),
        ("a.modern", "a.original"),
    ],
)
def test_parallel_files_are_not_laid_end_to_end_unasked(pair, sample_by, tmp_path):
    source = write(
        tmp_path / "raw", dict(zip(pair, [b"eins\r\nzwei\r\n\r\n\r\n", b"one\ntwo"], strict=True))
    )
    options = {"format": "text", "sample_by": sample_by, "label_from": "none"}
    with pytest.raises(reshard.DataError, match=r"paste .*end_to_end") as refusal:
        reshard.scan(source, **options)
    assert codes(refusal.value, "error") == ["parallel-lines"]
    assert not codes(reshard.scan(source, end_to_end=True, **options), "error")


def test_compressed_parallel_files_are_not_to_be_pasted_as_they_are(tmp_path):
    write(tmp_path, dict.fromkeys(["a.de.gz", "a.en.gz"], gzip.compress(b"a\nb\n")))
    with pytest.raises(reshard.DataError, match="Unpack them"):
        reshard.scan(tmp_path, format="text")


@pytest.mark.parametrize(
    "counts",
    [
        {"part-0.txt": 30, "part-1.txt": 30},
        {"emma.txt": 3, "persuasion.txt": 3},
        {"de.txt": 30, "en.txt": 40},
        {"test.txt": 30, "train.txt": 30},
        {"in.txt": 2, "it.txt": 2, "ulysses.txt": 50},
    ],
)
def test_other_texts_are_not_taken_for_parallel(counts, tmp_path):
    source = write(tmp_path / "raw", {name: b"a\n" * count for name, count in counts.items()})
    assert not codes(reshard.scan(source), "error")


@pytest.mark.parametrize("extra", [[], ["requirements.txt"]])
def test_source_code_is_all_kept_and_has_no_splits(extra, tmp_path):
    code = ["p/__init__.py", "p/_impl/a.c", "p/eval.py", "p/test/b.py", "p/test_core.py", *extra]
    clutter = ["README.md", ".git/hooks/a.sh", "p/__pycache__/a.pyc"]
    found = listing(write(tmp_path, dict.fromkeys(code + clutter, b"x")), format="text")
    assert splits(found) == {"train": code}
    assert not {item.name for item in found.left_out} & {*code, "p/_impl"}


def test_source_code_that_all_lies_in_the_folders_of_splits_keeps_them(tmp_path):
    source = write(tmp_path, {"test/train.py": b"x", "train/test/a.py": b"x"})
    assert splits(listing(source, format="text")) == {
        "test": ["test/train.py"],
        "train": ["train/test/a.py"],
    }


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_a_tar_of_data_files_gives_their_rows(suffix, tmp_path, out):
    form = {"jsonl": b'{"n": %d}\n', "csv": b"n\n%d\n"}[suffix]
    files = {}
    for n in range(2):
        files |= {f"part-{n}.{suffix}": form % n, f"part-{n}.meta.json": b'{"rows": 1}'}
    reshard.convert(write(tmp_path / "a.tar", files), output=out, target_gpus=1)
    assert read_rows(out) == [{"n": 0}, {"n": 1}]


@pytest.mark.parametrize(
    ("whole", "endings"),
    [
        ("x.jsonl.gz", (".partaa", ".partab")),
        ("x.zip", (".001", ".002")),
        ("x.jsonl", ("_aa", "_ab")),
    ],
)
def test_the_parts_of_one_file_are_named_as_that(whole, endings, tmp_path):
    data = lines([{"text": "some words"}])
    data = data if whole.endswith("jsonl") else gzip.compress(data)
    write(tmp_path, {whole + endings[0]: data[:12], whole + endings[1]: data[12:]})
    with pytest.raises(reshard.DataError, match=f"parts of one file.*cat .*{whole}"):
        listing(tmp_path)


def test_parts_that_hold_whole_rows_are_read(tmp_path):
    parts = ["x.jsonl.aa", "x.jsonl.ab"]
    assert names(listing(make(tmp_path, parts))) == parts


def test_the_name_of_a_hub_dataset_gets_its_url():
    with pytest.raises(reshard.UsageError, match="hf://datasets/openai/gsm8k"):
        listing("openai/gsm8k")


def named(**locations):
    sources = tuple(Source(str(path), name=name) for name, path in locations.items())
    return Inputs(sources), tuple(map(SourceSettings, locations))


def test_a_named_source_keeps_its_split(tmp_path):
    make(tmp_path, ["train/a.jsonl", "test/a.jsonl"])
    inputs, settings = named(lessons=tmp_path / "train", exam=tmp_path / "test")
    found = discover(inputs, Options(sources=settings))
    assert splits(found) == {"train": ["lessons/a.jsonl"], "test": ["exam/a.jsonl"]}
    inputs, _ = named(lessons=tmp_path / "train/a.jsonl", exam=tmp_path / "test/a.jsonl")
    assert [f.code for f in discover(inputs, Options(sources=settings)).findings] == [
        "ambiguous-split"
    ]


@pytest.mark.parametrize("kind", ["one", "several", "named"])
@pytest.mark.parametrize(
    "pattern",
    ["{}/raw/skip.jsonl", "raw/skip.jsonl", "./raw/sk*", "{}/r*/skip.jsonl", "link/skip.jsonl"],
)
def test_a_pattern_may_be_a_path(kind, pattern, tmp_path, monkeypatch):
    monkeypatch.chdir(make(tmp_path, ["raw/skip.jsonl", "raw/deep/skip.jsonl", "more/skip.jsonl"]))
    (tmp_path / "link").symlink_to("raw")
    inputs, settings = named(a="raw", b="more")
    if kind != "named":
        locations = ["raw"] if kind == "one" else ["raw", "more"]
        inputs, settings = Inputs(tuple(map(Source, locations))), ()

    def paths(**patterns):
        options = with_relative_patterns(Options(sources=settings, **patterns), inputs)
        assert str(tmp_path) not in repr(options)
        return [file.path.removeprefix(f"{tmp_path}/") for file in discover(inputs, options).files]

    given = (pattern.format(tmp_path),)
    others = [] if kind == "one" else ["more/skip.jsonl"]
    assert paths(exclude=given) == ["raw/deep/skip.jsonl", *others]
    if kind != "named":
        assert paths(include=given) == ["raw/skip.jsonl"]


def test_a_path_outside_the_sources_is_no_pattern(tmp_path):
    inputs = Inputs((Source(str(make(tmp_path / "raw", ["a.jsonl"]))),))
    with pytest.raises(reshard.UsageError, match="lies in no source"):
        with_relative_patterns(Options(exclude=(f"{tmp_path}/other/a.jsonl",)), inputs)


@pytest.mark.parametrize(
    ("files", "columns"),
    [
        (["a.zip", "b.zip"], ["n"]),
        (["cat.zip", "dog.zip"], ["image", "label"]),
        (["cat/0.png", "dog/0.png"], ["image", "label"]),
        (["0.tar", "1.tar"], ["txt", "cls", "__key__", "__url__"]),
    ],
)
def test_no_part_of_a_query_reaches_the_output(files, columns, tmp_path, out):
    raw = write(tmp_path / "raw", images("cat/0.png", "dog/0.png"))
    for name in ("a.zip", "b.zip"):
        write(raw / name, {"rows.jsonl": lines([{"n": 1}])})
    for name in ("cat.zip", "dog.zip"):
        write(raw / name, images("0.png"))
    for name in ("0.tar", "1.tar"):
        write(raw / name, {"0.txt": b"a", "0.cls": b"1"})
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=raw)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        place = f"http://me:SECRET@127.0.0.1:{server.server_port}"
        urls = [f"{place}/{name}?sig=SECRET/test/k=SECRET" for name in files]
        reshard.convert(urls, output=out, target_gpus=1, source_column="origin")
        server.shutdown()
    assert [list(row) for row in read_rows(out)] == [[*columns, "origin"]] * 2
    assert "SECRET" not in repr(read_rows(out))
    assert not any(b"SECRET" in data for data in published(out).values())
