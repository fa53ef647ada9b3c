"""A large text is scanned in parts, after one task has decompressed it if need be.

Neither may show in the shards. The sizes at which this starts are lowered here.
"""

import csv
import gzip
import io
import json
import random
import zipfile
from contextlib import nullcontext
from pathlib import Path

import pytest
from support import jobs
from support.common import documents, flip, published, read_rows, write_rows
from support.inline import InlineExecutor

import reshard
from reshard.formats import streams, text_blocks
from reshard.formats.csv import records
from reshard.output import conversion
from reshard.runtime import executors
from reshard.scanner import copies, parts
from reshard.storage.local import LocalStore

JOB = {"target_gpus": 2, "remainder": "spread", "max_shard_size": "40kB"}
ROWS = [row | {"ids": [row["id"]] * (row["id"] % 90)} for row in documents(600, size=200)]


class Watcher(InlineExecutor):
    """It notes the label of every task."""

    def __init__(self):
        self.labels, self.width = [], 8

    def run(self, tasks):
        self.labels += [f"{task.function.partition(':')[2]} {task.label}" for task in tasks]
        return super().run(tasks)

    def whole_scans(self):
        return [x for x in self.labels if x.startswith("describe") and ", bytes " not in x]

    def copies(self):
        return [label for label in self.labels if label.startswith("write_copy")]


@pytest.fixture(autouse=True)
def watcher(monkeypatch):
    for module in (streams, copies, records):
        monkeypatch.setattr(module, "BATCH_BYTES", 2048)
    for module in (parts, copies):
        monkeypatch.setattr(module, "PART_BYTES", 8192)
    monkeypatch.setattr(text_blocks, "FIRST_RUN_BYTES", 512)
    monkeypatch.setattr(text_blocks, "WINDOWS", (64, 512, 2048, 16384))
    watcher = Watcher()
    monkeypatch.setattr(executors, "start", lambda *_: nullcontext((watcher, watcher.width)))
    return watcher


def table(cells, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([["n", "text"], *enumerate(cells)])
    return text.getvalue().encode(), [{"n": n, "text": cell} for n, cell in enumerate(cells)]


def random_cells(seed, words, count=1500):
    chance = random.Random(seed)
    return ["x" + "".join(chance.choices(words, k=chance.randrange(40))) for _ in range(count)]


def lines(rows, ending="\n"):
    return "".join(json.dumps(row) + ending for row in rows).encode(), rows


def prose(separator, words):
    texts = [cell + "x" for cell in random_cells(1, words)]
    return separator.join(texts).encode(), [{"text": text} for text in texts]


QUOTED = ["word ", '"', ",", "\n", "\r\n", "é"]
TEXTS = {
    "a.jsonl": (*lines(ROWS), {}),
    "crlf.jsonl": (*lines(ROWS, "\r\n\r\n"), {}),
    "quoted.csv": (*table(random_cells(0, QUOTED)), {"quote": '"'}),
    "bare.csv": (*table(random_cells(0, ["word "]), lineterminator="\r"), {}),
    "lines.txt": (*prose("\r\n", ["word ", "é"]), {}),
    "paragraphs.txt": (*prose("\n\n", ["word ", "x\nx"]), {"sample_by": "paragraph"}),
}


@pytest.mark.parametrize("name", TEXTS)
def test_a_plain_text_a_copy_and_a_stream_give_the_same_plan_and_shards(tmp_path, watcher, name):
    data, rows, options = TEXTS[name]
    (tmp_path / name).write_bytes(data)
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(data))
    found = []
    for source, width in ((name, 8), (f"{name}.gz", 8), (f"{name}.gz", 1)):
        watcher.labels, watcher.width, out = [], width, tmp_path / f"out{len(found)}"
        reshard.convert(tmp_path / source, output=out, **JOB, **options)
        assert read_rows(out) == rows
        assert bool(watcher.whole_scans()) == (width == 1)
        assert bool(watcher.copies()) == (source != name and width > 1)
        planned = reshard.plan(tmp_path / source, **JOB, **options).splits["train"]
        found.append(([path.read_bytes() for path in sorted(out.glob("data/*"))], planned))
    assert found[0] == found[1] == found[2]


def test_a_table_inside_a_cell_is_not_taken_for_rows(tmp_path, out, watcher):
    """No quote lies near the edges of the parts, so they start in the wrong place."""
    data, rows = table(["first", "".join(f"{n},inner\n" for n in range(4000)), "last"])
    (tmp_path / "a.csv").write_bytes(data)
    reshard.convert(tmp_path / "a.csv", output=out, target_gpus=1, quote='"')
    assert read_rows(out) == rows and watcher.whole_scans()


@pytest.mark.parametrize("seed", range(6))
def test_a_table_with_faults_is_judged_in_parts_as_it_is_whole(tmp_path, monkeypatch, seed):
    data, chance = bytearray(table(random_cells(seed, QUOTED, 600))[0]), random.Random(seed)
    for _ in range(seed % 3 + 1):
        at = chance.randrange(1000, len(data))
        data[at:at] = chance.choice([b'"', b"\xff", b"\r\n,\r\n", b"\r\n1,2,3\r\n"])
    (tmp_path / "a.csv").write_bytes(data)

    def scanned():
        try:
            return reshard.scan(tmp_path / "a.csv", on_error="skip", max_errors="100%").to_json()
        except reshard.DataError as error:
            return error.findings

    in_parts = scanned()
    monkeypatch.setattr(parts, "PART_BYTES", 2**30)
    assert in_parts == scanned()


@pytest.fixture
def source(tmp_path):
    return write_rows(tmp_path / "a.jsonl.zst", ROWS)


def before_writing(monkeypatch, action):
    real = conversion.write_shards

    def write_shards(plan, staging, runner):
        monkeypatch.setattr(conversion, "write_shards", real)
        action(Path(plan.catalog.splits["train"][0].copy.path))
        return real(plan, staging, runner)

    monkeypatch.setattr(conversion, "write_shards", write_shards)


def test_a_copied_source_is_not_decompressed_again(source, out, monkeypatch):
    before_writing(monkeypatch, lambda _: monkeypatch.delattr(streams, "inflated"))
    reshard.convert(source, output=out, **JOB)
    assert read_rows(out) == ROWS and not list(out.rglob("segments"))


@pytest.mark.parametrize("damage", [flip, Path.unlink])
def test_a_damaged_copy_stops_the_job_and_is_made_again(source, out, monkeypatch, damage):
    before_writing(monkeypatch, damage)
    with pytest.raises(reshard.StorageError, match="gone or damaged"):
        reshard.convert(source, output=out, **JOB)
    reshard.convert(source, output=out, **JOB)
    assert read_rows(out) == ROWS


def test_a_job_that_resumes_with_fewer_workers_keeps_its_copy(source, out, monkeypatch, watcher):
    def stop(_):
        raise KeyboardInterrupt

    before_writing(monkeypatch, stop)
    with pytest.raises(KeyboardInterrupt):
        reshard.convert(source, output=out, **JOB)
    watcher.labels, watcher.width = [], 1
    reshard.convert(source, output=out, **JOB)
    assert not [label for label in watcher.labels if label.startswith(("describe", "write_copy"))]
    assert read_rows(out) == ROWS


def test_a_text_that_outgrows_its_share_of_the_disk_is_read_as_a_stream(
    tmp_path, out, monkeypatch, watcher
):
    monkeypatch.setattr(streams, "BATCH_BYTES", 2**20)
    rows = [row | {"padding": "x" * 50_000} for row in ROWS]
    source = write_rows(tmp_path / "a.jsonl.zst", rows)
    monkeypatch.setattr(LocalStore, "free_bytes", lambda *_: 4 * 2**20)
    monkeypatch.setattr(conversion, "require_space", lambda *_: None)
    reshard.convert(source, output=out, target_gpus=2)
    assert read_rows(out) == rows and watcher.copies() and watcher.whole_scans()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_compressed_member_of_an_archive_is_copied(tmp_path, out, watcher, encoding):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.jsonl", lines(ROWS)[0].decode().encode(encoding))
    reshard.convert(tmp_path / "a.zip", output=out, **JOB)
    assert read_rows(out) == ROWS and watcher.copies() and not watcher.whole_scans()


def test_a_key_that_the_samples_lack_is_kept(tmp_path, out):
    rows = [row | {"late": "x"} if row["id"] == 333 else row for row in ROWS]
    reshard.convert(write_rows(tmp_path / "a.jsonl.zst", rows), output=out, **JOB)
    assert read_rows(out) == [{"late": None} | row for row in rows]


@pytest.mark.parametrize("fault", ["bad-row", "truncated"])
def test_damage_deep_in_a_stream_is_reported(tmp_path, out, fault):
    each = lines(ROWS)[0].splitlines()
    if fault == "bad-row":
        each[400] = each[400][:-9]
    data = gzip.compress(b"\n".join(each))
    (tmp_path / "a.jsonl.gz").write_bytes(data[:-999] if fault == "truncated" else data)
    with pytest.raises(reshard.DataError) as caught:
        reshard.convert(tmp_path / "a.jsonl.gz", output=out, **JOB)
    assert caught.value.findings[0].code == fault
    assert fault == "truncated" or caught.value.findings[0].line == 401


@pytest.mark.slow
@pytest.mark.parametrize("step", [r"worker replace .*/segments/", jobs.SHARD])
def test_a_killed_job_with_a_copy_resumes(tmp_path, out, step):
    source = write_rows(tmp_path / "a.jsonl.zst", documents(25_000, size=4000))
    words = ["convert", source, "--target-gpus", 4]
    jobs.run(*words, "-o", out, "--jobs", 3, status=-9, faults=[jobs.fault("kill-all", step, 2)])
    assert list(out.rglob("segments/*"))
    jobs.run(*words, "-o", out, "--jobs", 3)
    jobs.run(*words, "-o", tmp_path / "streamed", "--jobs", 1)
    assert published(out) == published(tmp_path / "streamed")
