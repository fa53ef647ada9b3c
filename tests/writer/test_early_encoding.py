"""Large compressed JSON is encoded during its scan, which must never show in the shards."""

import gzip
import json
import shutil
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import jobs
from support.common import documents, flip, published, read_rows, shard_paths, write_rows
from support.inline import in_process

import reshard
from reshard.engine.pipeline import Pipeline
from reshard.output import conversion
from reshard.storage import compression
from reshard.storage.local import LocalStore
from reshard.writer.shard import ShardWriter

pytestmark = pytest.mark.usefixtures("quick")
JOB = {"target_gpus": 2}
ROWS = [
    row | {"score": float("inf") if row["id"] % 999 else None, "tags": [{"n": row["id"]}]}
    for row in documents(12_000, size=4000)
]


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")
    write_rows(folder / "a.jsonl.zst", ROWS[:9000])
    write_rows(folder / "b.jsonl.gz", ROWS[9000:11_900])
    write_rows(folder / "c.jsonl", ROWS[11_900:])
    return folder


@pytest.fixture(scope="module")
def from_sources(raw, tmp_path_factory):
    """`strict` scans every row before it writes, so this output is encoded from the sources."""
    out = tmp_path_factory.mktemp("expected") / "out"
    with in_process():
        reshard.convert(raw, output=out, strict=True, **JOB)
    assert read_rows(out) == ROWS
    return out


def before_writing(monkeypatch, action):
    real = conversion.write_shards

    def write_shards(plan, staging, runner):
        action(sorted(Path(staging.segments, "encoded").glob("*")))
        return real(plan, staging, runner)

    monkeypatch.setattr(conversion, "write_shards", write_shards)


@pytest.mark.parametrize("cores", [1, 64], ids=["without threads", "with threads"])
def test_the_source_is_not_decompressed_again_and_the_bytes_are_the_same(
    raw, from_sources, out, monkeypatch, cores
):
    monkeypatch.setattr("os.cpu_count", lambda: cores)
    before_writing(monkeypatch, lambda _: monkeypatch.delattr(compression, "inflated"))
    reshard.convert(raw, output=out, **JOB)
    assert published(out) == published(from_sources)
    assert not list(out.rglob("segments"))


@pytest.mark.parametrize("damage", [flip, Path.unlink, lambda path: path.write_bytes(b"\xff" * 99)])
def test_a_damaged_segment_is_passed_over(raw, from_sources, out, monkeypatch, damage):
    before_writing(monkeypatch, lambda segments: damage(segments[0]))
    reshard.convert(raw, output=out, **JOB)
    assert published(out) == published(from_sources)


def test_segments_make_way_where_the_shards_need_their_room(raw, from_sources, out, monkeypatch):
    def free_bytes(*_):
        return 2**20 if any(out.rglob("encoded/*")) else 2**40

    monkeypatch.setattr(LocalStore, "free_bytes", free_bytes)
    reshard.convert(raw, output=out, **JOB)
    assert published(out) == published(from_sources)


def test_shards_are_the_same_from_a_zip(tmp_path):
    """Taking the member for compressed text would make its shards seem large enough."""
    source = write_rows(tmp_path / "a.jsonl", ROWS[:3000])
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(source, source.name)
    for name in ("jsonl", "zip"):
        reshard.convert(tmp_path / f"a.{name}", output=tmp_path / name, target_gpus=1)
    plain, zipped = (shard_paths(tmp_path / name) for name in ("jsonl", "zip"))
    assert [path.read_bytes() for path in zipped] == [path.read_bytes() for path in plain]


def test_a_repair_gives_the_same_bytes(raw, from_sources, out):
    shutil.copytree(from_sources, out)
    shard_paths(out)[1].unlink()
    reshard.verify(out, against=raw, repair=True)
    assert published(out) == published(from_sources)


def test_values_that_change_while_a_block_is_encoded_do_not_reach_a_shard(raw, out, monkeypatch):
    real = ShardWriter._raw

    def faulty(self, group, choice):
        return real(self, group.take(list(reversed(range(len(group))))), choice)

    monkeypatch.setattr(ShardWriter, "_raw", faulty)
    with pytest.raises(reshard.OutputError, match="other values"):
        reshard.convert(raw, output=out, **JOB)


@pytest.mark.parametrize("place", [5000, 11_950], ids=["inside a file", "in another file"])
def test_a_key_that_the_samples_lack_is_kept(tmp_path, out, place):
    rows = [row | {"late": "x"} if row["id"] == place else row for row in ROWS]
    write_rows(tmp_path / "raw/a.jsonl.zst", rows[:11_950])
    write_rows(tmp_path / "raw/b.jsonl", rows[11_950:])
    reshard.convert(tmp_path / "raw", output=out, **JOB)
    assert read_rows(out) == [{"late": None} | row for row in rows]


@pytest.mark.parametrize("fault", ["bad-row", "truncated"])
def test_damage_deep_in_a_file_is_reported(tmp_path, out, fault):
    lines = [json.dumps(row).encode() for row in ROWS]
    lines[8000] = lines[8000][: -9 if fault == "bad-row" else None]
    data = gzip.compress(b"\n".join(lines), 1)
    (tmp_path / "a.jsonl.gz").write_bytes(data[: -999 if fault == "truncated" else None])
    with pytest.raises(reshard.DataError) as caught:
        reshard.convert(tmp_path / "a.jsonl.gz", output=out, **JOB)
    assert caught.value.findings[0].code == fault
    assert fault == "truncated" or caught.value.findings[0].line == 8001


def test_row_groups_keep_to_their_cap(raw, out):
    reshard.convert(raw, output=out, row_group_size="1MiB", **JOB)
    shards = [pq.ParquetFile(path) for path in shard_paths(out)]
    sizes = [s.read_row_group(i).nbytes for s in shards for i in range(s.num_row_groups)]
    assert max(sizes) <= 2**20 and read_rows(out) == ROWS


@pytest.mark.parametrize("step", [r"worker replace .*/encoded/", jobs.SHARD])
def test_a_killed_job_resumes(raw, from_sources, out, step):
    words = ["convert", raw, "-o", out, "--target-gpus", 2, "--jobs", 1]
    jobs.run(*words, status=-9, faults=[jobs.fault("kill-all", step, 2)])
    jobs.run(*words)
    assert published(out) == published(from_sources)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs /dev/full")
@pytest.mark.parametrize("cores", [1, 64], ids=["without threads", "with threads"])
def test_a_disk_that_the_segments_fill_does_not_fail_the_job(
    raw, from_sources, out, monkeypatch, cores
):
    def open_full_disk(_, mode):
        return open("/dev/full", mode)

    monkeypatch.setattr("os.cpu_count", lambda: cores)
    monkeypatch.setattr("reshard.writer.early_encoding.open", open_full_disk, raising=False)
    reshard.convert(raw, output=out, **JOB)
    assert published(out) == published(from_sources)


@pytest.mark.slow
def test_a_block_that_grows_when_it_is_parsed_is_never_held_whole(tmp_path, out, monkeypatch):
    """A line of 17 bytes becomes a row of 800, since every row gets every column."""
    rows = [{f"k{index % 100}": index} for index in range(250_000)]
    source = write_rows(tmp_path / "a.jsonl.gz", rows)
    real, held = Pipeline.finished, []

    def finished(self, rows):
        held.append(pa.total_allocated_bytes())
        return real(self, rows)

    def with_block_limits(files, _):
        return [file.but(block_limit=16 * 2**20) for file in files]

    monkeypatch.setattr(Pipeline, "finished", finished)
    monkeypatch.setattr("reshard.scanner.catalog._with_block_limits", with_block_limits)
    before = pa.total_allocated_bytes()
    reshard.convert(source, output=out, target_gpus=1)
    assert max(held) - before < 800 * len(rows) * 0.6
    sevens = pq.read_table(out / "data", columns=["k7"])["k7"].to_pylist()
    assert sevens == [row.get("k7") for row in rows]
