import base64
import datetime
import json
import re
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import jobs
from support.common import ROOT, codes, documents, flip, shard_paths, write_rows
from support.small_tokenizers import expected_ids, write_tokenizer

import reshard
from reshard.preview import datasets
from reshard.reports.keywords import with_keywords


def test_the_summary_needs_only_the_manifest(tmp_path, out):
    write_rows(tmp_path / "web/a.jsonl", documents(100))
    write_rows(tmp_path / "code/a.jsonl", documents(50, 100))
    job = {"target_gpus": 2, "workers": 2, "batch_size": 5}
    reshard.convert(mix={"web": 3, "code": 1}, where="id >= 10", total=80, output=out, **job)
    shutil.rmtree(out / "data")
    printed = str(reshard.show(out, n=0))
    assert "out: 80 rows in 4 shards, shuffled" in printed
    assert "2 GPUs with 2 workers each, in batches of 5: 8 steps an epoch" in printed
    assert "web 75.0%, code 25.0%" in printed
    assert "where: 10 rows taken out" in printed and "mix: 60 rows taken out" in printed
    with pytest.raises(reshard.VerificationError, match=r"00000-of-00004\.parquet is missing"):
        reshard.show(out)


def test_only_the_shards_that_hold_the_rows_are_read(tmp_path, out):
    reshard.convert(write_rows(tmp_path / "a.jsonl", documents(12)), output=out, target_gpus=4)
    shard_paths(out)[3].unlink()
    assert list(reshard.show(out, n=7).rows) == documents(12)[:7]
    assert reshard.show(out, n=1, columns="id").rows == ({"id": 0},)
    flip(shard_paths(out)[0], -1)
    with pytest.raises(reshard.VerificationError, match="cannot be read"):
        reshard.show(out)


def test_the_command_fits_a_small_screen_and_json_has_whole_values(tmp_path):
    rows = [{"id": n, "text": "\x1b[2J[red]" + "long words\n" * 500} for n in range(9)]
    write_rows(tmp_path / "a.jsonl", rows)
    lines = jobs.run("show", "a.jsonl", cwd=tmp_path).stdout.splitlines()
    assert len(lines) < 24 and max(map(len, lines)) <= 80
    assert r"\x1b[2J[red]long words\n" in "".join(lines) and "5,509 characters" in "".join(lines)
    assert jobs.run_json("show", "a.jsonl", "-n", 2, cwd=tmp_path)["rows"] == rows[:2]


def test_labels_have_names_and_media_a_kind_and_size(pictures, out):
    reshard.convert(pictures, output=out, target_gpus=1)
    png = pq.read_table(pictures / "test.parquet")["image"][0]["bytes"].as_py()
    for path in (pictures, out):
        result = reshard.show(path, split="test")
        assert re.search(rf"PNG image, 40 x 30, {len(png)} B +cat\n.* dog", str(result))
        assert base64.b64decode(result.to_json()["rows"][0]["image"]["bytes"]) == png
        counts = reshard.show(path, count="label").counts
        assert not counts.is_sample
        assert {each.value: each.shares for each in counts.values} == {
            "cat": {"train": 0.75, "test": 0.5},
            "dog": {"train": 0.25, "test": 0.5},
        }


def test_fields_and_items_of_lists_are_counted(tmp_path):
    rows = [{"turns": [{"role": "user"}, {"role": role}]} for role in ("bot", "bot", None)]
    source = write_rows(tmp_path / "a.parquet", rows)
    values = reshard.show(source, count="turns.role").counts.values
    assert [(v.value, v.counts["train"]) for v in values] == [("user", 3), ("bot", 2), (None, 1)]
    with pytest.raises(reshard.UsageError, match=r"such as `turns\.role`"):
        reshard.show(source, count="turns")


def test_token_ids_are_shown_as_documents(tmp_path, out):
    texts, tokenizer = ["one fish", "two fish"], write_tokenizer(tmp_path / "bpe")
    tokens = sum(map(len, expected_ids(tokenizer, texts, "<|endoftext|>")))
    source = write_rows(tmp_path / "a.jsonl", [{"text": text} for text in texts])
    reshard.convert(source, output="plain", target_gpus=1, tokenize=tokenizer)
    reshard.convert("plain", output=out, target_gpus=1, pack=tokens)
    assert reshard.show("plain").tokens == reshard.show(out).tokens == tokens
    (row,) = reshard.show(out, columns="input_ids").cells
    assert row["input_ids"].pieces == tuple(f"<s>{text}<|endoftext|>" for text in texts)
    (out / "_tokenizer.json").unlink()
    assert "Token ids are shown as numbers" in str(reshard.show(out))


def test_values_that_json_lacks_become_text(tmp_path):
    far = pa.array([2**62], pa.timestamp("us"))
    table = {
        "nan": [float("nan")],
        "day": [datetime.date(2020, 1, 2)],
        "far": far,
        "raw": [b"\xff"],
    }
    pq.write_table(pa.table(table), tmp_path / "a.parquet")
    (row,) = json.loads(json.dumps(reshard.show("a.parquet").to_json(), allow_nan=False))["rows"]
    assert (row["nan"], row["day"], row["raw"]) == ("NaN", "2020-01-02", "/w==")


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_a_large_source_is_sampled_and_says_so(tmp_path, monkeypatch, name):
    monkeypatch.setattr(datasets, "SAMPLE_BYTES", 2**20)
    rows = [row | {"odd": row["id"] % 2} for row in documents(3000, size=8000)]
    source = write_rows(tmp_path / name, rows)
    with source.open("ab") as file:
        file.write(b"This damage lies beyond the sample.\n")
    result = reshard.show(source, count="odd", n=2)
    assert result.splits["train"].is_estimate and not result.findings
    assert result.splits["train"].rows == pytest.approx(3000, rel=0.1)
    assert list(result.rows) == rows[:2] and result.counts.rows["train"] < 1500
    assert "about " in str(result) and "in a sample of" in str(result)


def test_few_of_many_files_are_opened(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "MOST_FILES", 5)
    for number in range(20):
        write_rows(tmp_path / f"raw/{number:02}.jsonl", [{"id": f"{number:02}"}] * 10)
    result = reshard.show("raw", count="id")
    assert [each.value for each in result.counts.values] == ["00", "04", "08", "12", "16"]
    assert (result.splits["train"].rows, result.counts.is_sample) == (200, True)


def test_a_large_folder_of_media_is_sampled_from_every_class(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "SAMPLE_BYTES", 2**20)
    for number in range(80):
        (folder := tmp_path / "pets" / ("cat" if number < 60 else "dog")).mkdir(0o777, True, True)
        (folder / f"{number}.png").write_bytes(b"\x89PNG".ljust(2**16))
    result = reshard.show("pets", count="label")
    assert (result.splits["train"].files, result.counts.is_sample) == (80, True)
    assert [each.shares["train"] for each in result.counts.values] == [0.75, 0.25]


def test_a_damaged_source_still_shows_its_good_rows(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"id": 1}\n{oops\n{"id": 2}\n')
    result = reshard.show("a.jsonl")
    assert (result.rows, codes(result, "warning")) == (({"id": 1}, {"id": 2}), ["bad-row"])


def test_data_in_memory_is_shown():
    assert reshard.show(pa.table({"id": [1, 2]})).rows == ({"id": 1}, {"id": 2})


def test_every_released_output_is_shown_with_its_counts():
    outputs = sorted((ROOT / "tests/fixtures").glob("**/output/manifest.json"))
    assert outputs
    for path in outputs:
        stored, result = json.loads(path.read_text()), reshard.show(path.parent, html="a.html")
        ends = result.steps[0].rows_in, result.steps[-1].rows_out
        assert ends == (stored["read_rows"], stored["written_rows"]) and result.rows


def test_results_print_as_summaries_and_show_as_tables(tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", [{"<b>": n} for n in range(64)])
    results = {
        "1 file": reshard.scan(source, profile=True),
        "convert would write": reshard.plan(source, target_gpus=16),
        "Wrote 64 rows to out": reshard.convert(source, output=out, target_gpus=16),
        "out: 64 rows in 16 shards": reshard.show(out),
    }
    for words, result in results.items():
        assert words in str(result) == repr(result) and not re.search("[0-9a-f]{32}", str(result))
        assert "<table" in result._repr_html_() and "<b>\n" not in result._repr_html_()
    assert "&lt;b&gt;" in results["1 file"]._repr_html_()
    assert "out is intact" in reshard.verify(out)._repr_html_()


def test_printed_results_name_keywords_and_leave_the_rows_as_they_are(tmp_path):
    rows = [{f"c{n}": "add --shuffle" for n in range(31)}] * 3
    source = write_rows(tmp_path / "a.jsonl", rows)
    planned, shown = str(reshard.plan(source, target_gpus=2)), str(reshard.show(source))
    assert "Keep them in train with remainder='spread'" in planned and "--" not in planned
    assert "which `columns` can choose" in shown and "add --shuffle" in shown


def test_errors_name_keywords_in_python_and_flags_in_a_shell(tmp_path):
    source = write_rows(tmp_path / "a.jsonl", documents(4))
    with pytest.raises(reshard.UsageError) as caught:
        reshard.convert(source)
    assert "target_gpus=8" in str(caught.value) and "--" not in str(caught.value)
    assert "--target-gpus 8" in jobs.run("convert", source, status=2, cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Leave them out with --on-error skip.", "Leave them out with on_error='skip'."),
        ("Add --overwrite to write it again.", "Add overwrite=True to write it again."),
        ("--where leaves out 3 rows.", "`where` leaves out 3 rows."),
        ("Add --type 'a b=json', or --batch-size B.", "Add type='a b=json', or batch_size=B."),
        ("Run `reshard verify --repair` on a--shuffle or '--strict'.", None),
        ("Run: reshard convert raw --shuffle", None),
    ],
)
def test_flags_become_keywords_but_commands_and_names_stay(text, expected):
    assert with_keywords(text) == (expected or text)
