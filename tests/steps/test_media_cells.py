"""What every job checks in its media, and how it cuts or encodes them where it is asked to."""

import io
import json
import wave

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from support.common import codes, published, read_rows, write_rows
from support.media_sources import png, write

import reshard

pytestmark = pytest.mark.usefixtures("quick")

BROKEN = {
    "page": b"\n<!-- gone --><HTML><body>Not found</body></HTML>",
    "bucket": b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>',
    "empty": b"",
}


def image_parquet(path, contents):
    features = json.dumps({"info": {"features": {"image": {"_type": "Image"}}}})
    cells = [{"bytes": data, "path": "a.png"} for data in contents]
    table = pa.table({"image": cells}, metadata={"huggingface": features})
    pq.write_table(table, path, compression="zstd")
    return path


@pytest.mark.parametrize("fault", BROKEN)
@pytest.mark.parametrize("options", [{}, {"shuffle": True}])
def test_a_web_page_or_an_empty_file_is_a_bad_row(fault, options, tmp_path, out):
    source = image_parquet(tmp_path / "a.parquet", [png(0), BROKEN[fault], png(2)])
    words = r"row 1: the image in `image` is (a web page|empty)"
    with pytest.raises(reshard.DataError, match=words):
        reshard.convert(source, output=out, target_gpus=1, **options)
    with pytest.raises(reshard.DataError, match=words):
        reshard.scan(source)
    reshard.convert(source, output=out, target_gpus=1, on_error="skip", max_errors=1, **options)
    assert sorted(row["image"]["bytes"] for row in read_rows(out)) == sorted([png(0), png(2)])


def test_a_web_page_in_a_folder_is_named(tmp_path, out):
    source = write(tmp_path / "raw", {"cat/1.png": png(1), "cat/2.png": BROKEN["page"]})
    with pytest.raises(reshard.DataError, match=r"is a web page \('cat/2.png'\)"):
        reshard.convert(source, output=out, target_gpus=1)


@pytest.mark.parametrize("options", [{}, {"shuffle": True}])
def test_an_unknown_format_is_kept_with_a_warning(options, tmp_path, out):
    source = image_parquet(tmp_path / "a.parquet", [png(0), b"zzzz", b"yyyy"])
    with pytest.raises(reshard.PlanError):
        reshard.convert(source, output=out, target_gpus=1, strict=True, **options)
    result = reshard.convert(source, output=out, target_gpus=1, **options)
    assert (result.written_rows, codes(result, "warning")) == (3, ["broken-media"])
    assert "`image` has 2 values" in str(result)


def jpeg(orientation=1):
    image = PIL.Image.fromarray(np.random.default_rng(0).integers(0, 255, (32, 32, 3), np.uint8))
    (exif := PIL.Image.Exif())[0x0112] = orientation
    image.save(data := io.BytesIO(), "JPEG", exif=exif)
    return data.getvalue()


def test_a_jpeg_that_a_map_resizes_stays_a_jpeg(tmp_path, out):
    def shrink(batch):
        small = [PIL.Image.open(io.BytesIO(c["bytes"])).resize((8, 8)) for c in batch["image"]]
        masks = [image.convert("L").point(lambda value: 255 * (value > 127)) for image in small]
        return {"image": small, "thumbnail": small, "mask": masks}

    source = write(tmp_path / "raw", {"1.jpg": jpeg(orientation=6), "2.png": png(2)})
    reshard.convert(source, output=out, target_gpus=1, map=shrink)
    rows = [
        {name: PIL.Image.open(io.BytesIO(cell["bytes"])) for name, cell in row.items()}
        for row in read_rows(out)
    ]
    forms = [[image.format for image in row.values()] for row in rows]
    assert forms == [["JPEG", "JPEG", "PNG"], ["PNG"] * 3]
    assert rows[0]["image"].size == (8, 8) and rows[0]["image"].getexif()[0x0112] == 6


RATE = 8000
SAMPLES = np.arange(3 * RATE, dtype="<i2")


def speech(folder, rows, name="talk.wav"):
    source = write_rows(folder / "manifest.jsonl", [{"audio": name, **row} for row in rows])
    soundfile.write(folder / name, SAMPLES, RATE)
    return {"sources": source, "target_gpus": 1, "type": "audio=audio", "columns": "audio"}


@pytest.mark.parametrize(
    "rows",
    [
        [{"offset": n, "duration": 0.5} for n in range(3)],
        [{"start": n, "end": n + 0.5} for n in range(3)],
    ],
)
def test_segments_of_a_recording_need_a_decision(rows, tmp_path, out):
    job = speech(tmp_path / "raw", rows) | {"output": out, "overwrite": True}
    with pytest.raises(reshard.UsageError, match=r"row 1: `(offset|start)`.*'cut'.*'whole'"):
        reshard.convert(**job)
    reshard.convert(**job, segments="whole")
    whole = (tmp_path / "raw/talk.wav").read_bytes()
    assert [row["audio"]["bytes"] for row in read_rows(out)] == [whole] * 3
    reshard.convert(**job, segments="cut")
    for second, row in enumerate(read_rows(out)):
        with wave.open(io.BytesIO(row["audio"]["bytes"])) as clip:
            assert clip.readframes(RATE) == SAMPLES[second * RATE :][: RATE // 2].tobytes()


@pytest.mark.parametrize("name", ["talk.flac", "talk.ogg"])
def test_other_codings_are_cut_repeatably_and_a_segment_outside_is_bad(name, tmp_path, out):
    job = speech(tmp_path / "raw", [{"offset": n, "duration": 1} for n in (1, 7)], name)
    job |= {"segments": "cut", "on_error": "skip", "max_errors": 1}
    for folder in (out, tmp_path / "again"):
        assert reshard.convert(**job, output=folder).rejected_rows == 1
    assert published(out) == published(tmp_path / "again")
    (row,) = read_rows(out)
    expected = soundfile.read(tmp_path / "raw" / name)[0][RATE : 2 * RATE]
    assert np.allclose(soundfile.read(io.BytesIO(row["audio"]["bytes"]))[0], expected, atol=1e-6)


def test_clips_that_start_at_zero_are_embedded_unasked(tmp_path, out):
    job = speech(tmp_path / "raw", [{"offset": 0, "duration": 3}])
    assert reshard.convert(**job, output=out).written_rows == 1
