"""Plain text gives the rows of the text loader of `datasets`, and only where it is the data."""

import gzip

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.exactness import kept, refusal, scan, write
from support.source_folders import card

import reshard
from reshard.formats import streams, text_blocks

PROSE = "[1] One, two.\r\nThree, four\r\n\r\n\n\nfive\u2028é\x0c\rsix\n \nseven\n\n\neight\n" * 9


@pytest.mark.parametrize("sample_by", ["line", "paragraph", "document"])
def test_rows_are_those_of_load_dataset(tmp_path, monkeypatch, sample_by):
    monkeypatch.setattr(text_blocks, "FIRST_RUN_BYTES", 16)
    monkeypatch.setattr(streams, "BATCH_BYTES", 23)
    write(tmp_path / "raw/a.txt", PROSE)
    write(tmp_path / "raw/b.txt.gz", gzip.compress(b"\n\nno final break"))
    write(tmp_path / "raw/c.txt", "\n")
    files = sorted(map(str, (tmp_path / "raw").iterdir()))
    theirs = datasets.load_dataset(
        "text", data_files=files, sample_by=sample_by, split="train", cache_dir=tmp_path / "cache"
    )
    kept(tmp_path / "raw", list(theirs), sample_by=sample_by)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_comes_before_the_flag_and_is_not_text(tmp_path, encoding):
    source = write(tmp_path / "a.txt", "é\nb".encode(encoding))
    kept(source, [{"text": "é"}, {"text": "b"}], encoding="cp1252")


def test_no_encoding_is_guessed(tmp_path):
    source = write(tmp_path / "a.txt", "a\n\nb\ncafé\n\nc".encode("cp1252"))
    (error,) = refusal(source, sample_by="paragraph")
    assert error.line == 4 and "--encoding" in error.message
    rows = [{"text": "a"}, {"text": "c"}]
    kept(source, rows, sample_by="paragraph", on_error="skip", max_errors=1)
    kept(source, [{"text": "a\n\nb\ncafé\n\nc"}], sample_by="document", encoding="cp1252")


@pytest.mark.parametrize("line", ['{"a": 1}', "<html>", "%PDF", "a,b"])
def test_format_overrides_detection(tmp_path, line):
    kept(write(tmp_path / "a.jsonl", line), [{"text": line}], format="text")


def test_format_chooses_among_files_and_refuses_one_that_is_not_so(tmp_path):
    source = write(tmp_path / "raw/a.jsonl", [{"n": 1}]).parent
    assert "is not Parquet" in refusal(source, format="parquet")[0].message
    pq.write_table(pa.table({"n": [2]}), source / "b.parquet")
    kept(source, [{"n": 2}], format="parquet")


def test_a_table_under_the_name_of_text_is_pointed_out(tmp_path):
    source = write(tmp_path / "a.txt", "a\tb\r\n1\tx\r\n".encode("utf-16"))
    assert any("--format csv" in finding.fix for finding in scan(source).findings)
    kept(source, [{"a": 1, "b": "x"}], format="csv")


def test_stray_files_become_rows_only_when_asked_for(tmp_path):
    source = write(tmp_path / "raw/a.jsonl", [{"text": "json"}]).parent
    write(source / "notes.txt", "note\n")
    write(source / "license_plates.csv", "text\ncell\n")
    result = kept(source, [{"text": "json"}])
    (stray,) = (finding for finding in result.findings if finding.code == "stray-file")
    assert "notes.txt" in stray.message and "license_plates.csv" in stray.message
    kept(source, [{"text": "cell"}], format="csv")
    kept(source, [{"text": "cell"}], exclude="*.jsonl")
    kept(source, [{"text": "json"}, {"text": "note"}], include=["*.txt", "*.jsonl"])


def test_a_text_that_is_only_named_like_a_licence_is_not_left_out_silently(tmp_path):
    for name in ("goldfinger", "licence_to_kill", "two weeks notice", "LICENSE", "README"):
        source = write(tmp_path / f"raw/{name}.txt", f"{name}\n").parent
    (stray,) = (finding for finding in scan(source).findings if finding.code == "stray-file")
    assert stray.severity == "warning"
    assert stray.message.endswith(": licence_to_kill.txt, two weeks notice.txt.")
    findings = scan(source, exclude=["licence_*", "two*"]).findings
    assert "stray-file" not in [finding.code for finding in findings]


def test_a_corpus_of_text_is_not_left_out_for_one_small_json_file(tmp_path):
    source = write(tmp_path / "raw/labels.json", '["a"]').parent
    for name in ("a.txt", "b.txt"):
        write(source / name, "some words\n")
    with pytest.raises(reshard.UsageError) as raised:
        scan(source)
    assert "--format text" in raised.value.findings[0].fix


@pytest.mark.parametrize(
    ("name", "data", "options"),
    [
        ("a.csv", b"a,b;c\nx,y;z\n", {"sep": ";"}),
        ("a.csv", b"x,1\ny,2\n", {"names": ["a", "b"]}),
        ("a.csv", b"c,d\ny,2\n", {"names": ["a", "b"], "header": 0}),
        (
            "a.csv",
            b"Title\na,b\n\xe9,'2,3'\n",
            {"skiprows": 1, "encoding": "latin-1", "quotechar": "'"},
        ),
        ("a.tsv", b'a\tb\n"x" y\t1\n', {"quoting": 3}),
        ("a.txt", b"a\nb\n\nc", {"sample_by": "paragraph"}),
    ],
)
def test_the_options_of_a_card_give_the_rows_of_load_dataset(tmp_path, name, data, options):
    source = write(tmp_path / "raw" / name, data).parent
    config = {"config_name": "default", "data_files": name, **options}
    write(source / "README.md", card(config)["README.md"])
    kept(source, list(datasets.load_dataset(str(source), split="train", streaming=True)))


def test_digits_stay_text_where_the_card_declares_a_string(tmp_path):
    source = write(tmp_path / "raw/a.csv", "zip\n1.50\n").parent
    features = "dataset_info:\n  features:\n  - name: zip\n    dtype: string\n"
    write(source / "README.md", f"---\n{features}---\n")
    kept(source, [{"zip": "1.50"}])


@pytest.mark.parametrize(("include", "texts"), [(None, ["# A", "# B"]), ("*.py", ["x = 1"])])
def test_markdown_or_code_is_a_corpus_when_text_is_asked_for(tmp_path, include, texts):
    for name, text in {"a.md": "# A", "b/b.md": "# B", "c.py": "x = 1", "README.md": "No"}.items():
        write(tmp_path / "raw" / name, text)
    kept(tmp_path / "raw", [{"text": text} for text in texts], format="text", include=include)
