"""Columns that --type makes media, balancing by their durations, and finding broken values."""

import io
import json
import random
import sys
import wave

import av
import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import reshard
from reshard.columnar.media_faults import certain_fault, decoding_fault, likely_fault

pytestmark = pytest.mark.usefixtures("quick")

HTML = b"<!DOCTYPE html><html>404</html>"


def picture(format="JPEG", **settings):
    image = Image.frombytes("RGB", (32, 32), random.Random(0).randbytes(3072))
    image.save(buffer := io.BytesIO(), format, **settings)
    return buffer.getvalue()


def sound(frames=800):
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(random.Random(0).randbytes(2 * frames))
    return buffer.getvalue()


def encoded(format, codec):
    with av.open(buffer := io.BytesIO(), "w", format) as container:
        if codec == "mpeg4":
            stream = container.add_stream(codec, width=32, height=32)
            frames = [av.VideoFrame.from_image(Image.open(io.BytesIO(picture())))]
        else:
            stream = container.add_stream(codec, 48000, layout="mono")
            frames = av.open(io.BytesIO(sound())).decode(audio=0)
        for frame in [*frames, None]:
            container.mux(stream.encode(frame))
    return buffer.getvalue()


def write(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def loaded(out):
    return datasets.load_dataset(str(out), cache_dir=str(out.parent / "cache"))["train"]


def test_a_speech_manifest_becomes_audio_that_is_balanced_by_duration(tmp_path, out):
    rows = [{"audio_filepath": f"{n}.wav", "duration": 0.05 + n * n / 300} for n in range(40)]
    source = write(tmp_path / "raw/manifest.json", rows)
    for n in range(40):
        (source.parent / f"{n}.wav").write_bytes(sound(n + 1))
    options = {"type": "audio_filepath=audio", "balance": "duration", "target_gpus": 4}
    reshard.convert(source, output=out, **options)
    found = loaded(out)
    assert found.features["audio_filepath"] == datasets.Audio()
    cells = found.data["audio_filepath"].to_pylist()
    assert cells == [{"bytes": sound(n + 1), "path": f"{n}.wav"} for n in range(40)]
    durations = [row["duration"] for row in rows]
    for shard in out.glob("data/*"):
        total = sum(pq.read_table(shard)["duration"].to_pylist())
        assert abs(total - sum(durations) / 4) <= max(durations)
    shard.unlink()
    assert reshard.verify(out, against=source, repair=True).repaired


@pytest.mark.parametrize("value", [-0.0001, float("nan"), float("inf")])
def test_a_float_that_is_no_weight_is_refused(value):
    with pytest.raises(reshard.DataError, match=r"row 2: `d` is .* cannot add up"):
        reshard.plan(pa.table({"d": [1.5, None, value]}), target_gpus=1, balance="d")


def test_float_weights_are_counted_in_thousandths(tmp_path, out):
    reshard.convert(
        write(tmp_path / "a.jsonl", [{"d": 1.5}]), output=out, target_gpus=1, balance="d"
    )
    manifest = json.loads((out / "manifest.json").read_text())
    assert manifest["splits"]["train"]["shards"][0]["total"] == 1500


def test_bytes_lists_and_computed_paths_become_images(tmp_path, out):
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/7.jpg").write_bytes(data := picture())
    table = pa.table({"id": [7, None], "raw": [data, None], "pages": [["7.jpg", None], None]})
    pq.write_table(table, source := tmp_path / "raw/a.parquet")
    types = dict.fromkeys(["raw", "pages[]", "made"], "image")
    add = "made=CAST(id AS TEXT) || '.jpg'"
    reshard.convert(source, output=out, target_gpus=1, type=types, add=add, check_media=True)
    first, second = loaded(out)
    pixels = Image.open(io.BytesIO(data)).tobytes()
    assert {each.tobytes() for each in (first["raw"], first["pages"][0], first["made"])} == {pixels}
    assert (first["pages"][1], set(second.values())) == (None, {None})


def test_typed_paths_obey_the_media_root(tmp_path, out):
    (path := tmp_path / "private.jpg").write_bytes(picture())
    source = write(tmp_path / "raw/a.jsonl", [{"p": str(path), "n": 1}])
    with pytest.raises(reshard.DataError, match="`media_root`"):
        reshard.convert(source, output=out, target_gpus=1, type="p=image")
    with pytest.raises(reshard.UsageError, match="needs paths or bytes"):
        reshard.scan(source, type="n=image")
    assert reshard.scan(source, type="p=image", media_root=tmp_path).schema["p"] == "Image"


@pytest.fixture
def damaged(tmp_path):
    cells = [picture(), picture()[:-300], HTML, b"", None, picture("PNG")]
    rows = [{"id": n, "image": None if c is None else {"bytes": c}} for n, c in enumerate(cells)]
    features = datasets.Features(id=datasets.Value("int64"), image=datasets.Image())
    pq.write_table(pa.Table.from_pylist(rows, features.arrow_schema), tmp_path / "a.parquet")
    return tmp_path / "a.parquet"


@pytest.mark.parametrize("is_quick", [False, True])
def test_scan_rejects_what_is_no_image_and_warns_of_one_that_is_cut(is_quick, damaged):
    with pytest.raises(reshard.DataError, match=r"(?s)row 2: .* a web page.*row 3: .* is empty"):
        reshard.scan(damaged, quick=is_quick)
    result = reshard.scan(damaged, quick=is_quick, on_error="skip", max_errors=2)
    assert result.rejected_rows == 2
    (warning,) = (f for f in result.findings if f.code == "broken-media")
    assert (warning.column, warning.severity) == ("image", "warning")
    for words in ("1 value on which a loader may fail", "row 1: it is cut short"):
        assert words in warning.message


def test_plan_looks_at_media_only_if_it_reads_them_anyway(damaged):
    # By the footer, the null cell may be a path whose file has to be found.
    with pytest.raises(reshard.DataError, match=r"row 2: .* a web page"):
        reshard.plan(damaged, target_gpus=1)
    pq.write_table(pq.read_table(damaged).drop_null(), damaged)
    assert not reshard.plan(damaged, target_gpus=1, strict=True).rejected_rows
    assert reshard.plan(damaged, target_gpus=1, on_error="skip", max_errors=2).rejected_rows == 2


def test_check_media_makes_broken_cells_bad_rows(damaged, out):
    with pytest.raises(reshard.DataError) as caught:
        reshard.scan(damaged, check_media=True)
    assert caught.value.result.rejected_rows == 3
    with pytest.raises(reshard.DataError, match="row 1: the image"):
        reshard.convert(damaged, output=out, target_gpus=1, check_media=True)
    options = {"target_gpus": 1, "check_media": True, "on_error": "skip", "max_errors": 3}
    assert reshard.convert(damaged, output=out, **options).rejected_rows == 3
    assert [row["id"] for row in loaded(out)] == [0, 4, 5]  # Iterating decodes each image.
    next(out.glob("data/*")).unlink()
    assert reshard.verify(out, against=damaged, repair=True).repaired


def test_check_media_names_its_extra(damaged, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(reshard.UsageError, match=r"reshard\[media\]"):
        reshard.scan(damaged, check_media=True)


def test_whole_files_of_every_common_format_pass():
    formats = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM", "JPEG2000", "TGA", "ICO")
    images = [*map(picture, formats), picture() + b"\xff\xda trailing data"]
    codecs = {"flac": "flac", "mp3": "mp3", "ogg": "libopus", "mp4": "aac", "aiff": "pcm_s16be"}
    sounds = [sound(), *(encoded(*pair) for pair in codecs.items())]
    for feature, files in (("Image", images), ("Audio", sounds)):
        for data in files:
            assert not certain_fault(data) and not likely_fault(data, feature)
            assert decoding_fault(data, feature) is None
    assert decoding_fault(encoded("mp4", "mpeg4"), "Video") is None


def test_a_tag_that_is_not_utf8_is_no_damage():
    title = b"INFOINAM" + (6).to_bytes(4, "little") + "Caf\xe9s\0".encode("latin-1")
    body = sound()[8:] + b"LIST" + len(title).to_bytes(4, "little") + title
    assert decoding_fault(b"RIFF" + len(body).to_bytes(4, "little") + body, "Audio") is None


def test_each_kind_of_damage_is_found():
    with_thumbnail = picture(comment=picture())
    for data, feature in [
        (with_thumbnail[:-300], "Image"),
        (picture("PNG")[:-300], "Image"),
        (picture("WEBP")[:-300], "Image"),
        (sound()[:-300], "Audio"),
        (b'{"error": 403}', "Audio"),
        (sound(), "Image"),
    ]:
        assert certain_fault(data) or likely_fault(data, feature)
        assert "0x" not in decoding_fault(data, feature)
    assert "cannot be decoded" in decoding_fault(picture("BMP")[:-300], "Image")
    assert "cannot be decoded" in decoding_fault(encoded("mp4", "mpeg4")[:-300], "Video")
    assert decoding_fault(sound(), "Video") == "holds no video"


def test_a_playlist_does_not_open_the_files_that_it_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.wav").write_bytes(sound())
    assert decoding_fault(b"ffconcat version 1.0\nfile a.wav\n", "Audio")


def test_an_image_folder_is_checked_filtered_and_stratified(tmp_path, out):
    for name in ("cat", "dog", "fox"):
        (folder := tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(50):
            (folder / f"{number:02}.jpg").write_bytes(picture())
    (folder / "cut.jpg").write_bytes(picture()[:-300])
    found = {finding.code: finding.message for finding in reshard.scan(folder.parent).findings}
    assert "cut.jpg" in found["broken-media"]
    assert "`label`" in found["sorted-by-class"]
    options = {"where": "label <> 'dog'", "validation": 0.1, "stratify": "label", "target_gpus": 1}
    reshard.convert(folder.parent, output=out, check_media=True, on_error="skip", **options)
    held = pq.read_table(next(out.glob("data/validation-*")))["label"].to_pylist()
    assert held == [0] * 5 + [2] * 5
    assert reshard.verify(out, against=folder.parent).compared_with_source
