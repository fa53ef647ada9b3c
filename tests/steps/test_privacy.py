"""An output holds no value that was left out, no benchmark's text and no local path."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import published, read_rows, write_rows
from support.media_sources import png, write
from support.outputs import hidden, inodes

import reshard

pytestmark = pytest.mark.usefixtures("quick")

QUESTION = "Which of the nine boats in the harbour left first on that cold and windy morning?"
BAD_LINE = b'{"mail": "SECRET-1", "te\xff'
SKIP = {"target_gpus": 1, "on_error": "skip", "max_errors": 9}


def fail_on_secret(batch):
    for mail in batch["mail"]:
        if "SECRET" in mail:
            raise ValueError(mail)
    return {}


@pytest.fixture
def job(tmp_path, out):
    good = {"text": "fine", "age": "30", "mail": "a", "photo": None}
    rows = [
        good,
        good | {"age": "SECRET-2"},
        good | {"mail": "SECRET-3"},
        good | {"photo": str(tmp_path / "raw/SECRET-4.png")},
        good | {"text": QUESTION},
    ]
    source = write_rows(tmp_path / "raw/a.jsonl", rows)
    source.write_bytes(BAD_LINE + b"\n" + source.read_bytes())
    return SKIP | {
        "sources": source.parent,
        "output": out,
        "type": "photo=image",
        "add": "years=CAST(age AS INT)",
        "map": fail_on_secret,
        "decontaminate": write_rows(tmp_path / "benchmark.jsonl", [{"q": QUESTION}]),
        "columns": "text",
    }


def test_the_logs_hold_places_and_reasons_and_the_terminal_has_the_values(job, tmp_path, out):
    result = reshard.convert(**job)
    assert (result.rejected_rows, result.contaminated_rows) == (4, 1)
    files = published(out) | {name: (out / name).read_bytes() for name in hidden(out)}
    for secret in (b"SECRET", b"harbour", str(tmp_path).encode()):
        assert [name for name, data in files.items() if secret in data] == []
    lines = list(map(json.loads, files["_rejected.log"].splitlines()))
    assert [line["row"] for line in lines] == [0, 2, 3, 4]
    assert all(line.keys() == {"file", "line", "row", "rows", "reason"} for line in lines)
    said = " ".join(finding.message for finding in result.findings)
    assert all(f"SECRET-{number}" in said for number in (2, 3, 4))


@pytest.mark.parametrize("is_finished", [False, True])
def test_keep_rejected_writes_the_rows_outside_the_output(is_finished, job, tmp_path, out):
    if is_finished:
        reshard.convert(**job)
    before = inodes(out)
    reshard.convert(**job, keep_rejected=tmp_path / "bad.jsonl")
    first, *others = (tmp_path / "bad.jsonl").read_bytes().splitlines()
    age, mail, photo = map(json.loads, others)
    assert (first, age["age"], mail["mail"]) == (BAD_LINE, "SECRET-2", "SECRET-3")
    assert photo["photo"]["path"].endswith("SECRET-4.png")
    assert not is_finished or inodes(out) == before
    assert reshard.convert(**job, keep_rejected=tmp_path / "bad.jsonl").loader is None


@pytest.mark.parametrize("name", ["out/bad.jsonl", "raw/bad.jsonl", "notes.txt", "."])
def test_keep_rejected_harms_no_source_output_or_other_file(name, job, tmp_path, out):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(reshard.OutputError, match="keep_rejected"):
        reshard.convert(**job, keep_rejected=tmp_path / name)
    assert (tmp_path / "notes.txt").read_text() == "mine" and not list(out.glob("data/*"))


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"on_error": "skip"}])
def test_a_local_path_or_url_in_a_media_cell_is_cut_to_its_name(options, tmp_path, out):
    paths = [
        "/home/SECRET/1.png",
        "C:\\SECRET\\2.png",
        "https://a.example/3.png?k=SECRET",
        "b/4.png",
    ]
    cells = [{"bytes": png(n), "path": path} for n, path in enumerate(paths)]
    image = {"_type": "Image"}
    features = {"info": {"features": {"image": image, "frames": [image]}}}
    columns = {"image": cells, "frames": [[cell] for cell in cells]}
    table = pa.table(columns, metadata={"huggingface": json.dumps(features)})
    pq.write_table(table, source := tmp_path / "a.parquet", compression="zstd")
    reshard.convert(source, output=out, target_gpus=1, **options)
    found = sorted((row["image"]["path"], row["frames"][0]["path"]) for row in read_rows(out))
    assert found == [(name, name) for name in ("1.png", "2.png", "3.png", "b/4.png")]
    assert reshard.verify(out, against=source).ok


@pytest.mark.parametrize(
    ("path", "kept"),
    [("../../home/name/1.png", "1.png"), ("../1.png", "../1.png"), ("https://u:pw@host", "")],
)
def test_a_media_path_keeps_no_far_folder_and_no_credential(path, kept, tmp_path, out):
    source = tmp_path / "a.parquet"
    pq.write_table(pa.table({"image": [{"bytes": png(1), "path": path}]}), source)
    reshard.convert(source, output=out, target_gpus=1, type={"image": "image"})
    assert read_rows(out, "train")[0]["image"]["path"] == kept


def test_the_log_names_a_broken_file_of_a_media_folder(tmp_path, out):
    files = {"cat/1.png": png(1), "dog/1.png": png(2), "dog/2.png": b"<html>Not found</html>"}
    reshard.convert(write(tmp_path / "raw", files), output=out, **SKIP)
    assert json.loads((out / "_rejected.log").read_text())["member"] == "dog/2.png"
