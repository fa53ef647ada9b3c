import gzip
import json
import random
from collections import Counter
from itertools import accumulate, pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import jobs
from support.common import (
    codes,
    flip,
    load,
    manifest,
    published,
    read_rows,
    shard_paths,
    write_rows,
)

import reshard
from reshard.steps.layout import pack

METHODS = ["concat", "best-fit"]


@pytest.fixture(autouse=True)
def _inline(quick):
    pass


@pytest.fixture
def small_windows(monkeypatch):
    """Make a few thousand tokens span many windows, batches and files."""
    monkeypatch.setattr(pack, "window_tokens", lambda length: 7 * length)
    monkeypatch.setattr(pack, "BATCH_TOKENS", 50)


def numbered(lengths, start=0):
    """Return documents in which no token occurs twice."""
    edges = accumulate(lengths, initial=start)
    return [{"input_ids": list(range(low, high))} for low, high in pairwise(edges)]


def corpus(count=150, longest=40, start=0):
    draw = random.Random(1)
    return numbered([draw.randrange(longest) for _ in range(count)], start)


def concatenated(documents, length):
    """Pack in the plainest way, token by token."""
    rows, last = [], None
    for number, document in enumerate(documents):
        for token in document["input_ids"]:
            if not rows or len(rows[-1]["input_ids"]) == length:
                rows.append({"input_ids": [], "seq_lengths": []})
                last = None
            if last != number:
                rows[-1]["seq_lengths"].append(0)
            rows[-1]["input_ids"].append(token)
            rows[-1]["seq_lengths"][-1] += 1
            last = number
    return rows


def pieces(rows):
    return [
        row["input_ids"][low:high]
        for row in rows
        for low, high in pairwise(accumulate(row["seq_lengths"], initial=0))
    ]


def all_train(out):
    names = [name for name in manifest(out)["splits"] if name.startswith("train")]
    return [row for name in names for row in read_rows(out, name)]


def packed(source, out, **options):
    result = reshard.convert(source, output=out, **{"target_gpus": 1, "pack": 16, **options})
    assert reshard.verify(out, against=source).ok
    for name, split in manifest(out)["splits"].items():
        found = [
            sum(map(len, pq.read_table(path)["input_ids"].to_pylist()))
            for path in shard_paths(out, name)
        ]
        assert [shard["tokens"] for shard in split["shards"]] == found
        assert split["tokens"] == sum(found)
    return result


def stored_as(form, folder, documents):
    folder.mkdir()
    if form == "gzip":
        lines = "".join(json.dumps(row) + "\n" for row in documents)
        (folder / "a.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    elif form == "tiny files":
        for start in range(0, len(documents), 20):
            write_rows(folder / f"{start:04}.jsonl", documents[start : start + 20])
    else:
        write_rows(folder / "a.parquet", documents, row_group_size=form)
    return folder


@pytest.mark.parametrize("form", ["gzip", "tiny files", 4, 1000])
def test_concat_lays_documents_end_to_end(tmp_path, out, form, small_windows):
    documents = corpus()
    packed(stored_as(form, tmp_path / "in", documents), out, target_gpus=2, workers=2)
    *whole, short = concatenated(documents, 16)
    assert len(short["input_ids"]) < 16
    assert read_rows(out) == whole
    assert read_rows(out, "train_remainder") == [short]
    step = manifest(out)["steps"][-1]
    assert (step["step"], step["rows_in"], step["rows_out"]) == ("pack", 150, len(whole) + 1)
    tokens = sum(len(row["input_ids"]) for row in documents)
    assert step["figures"] == {
        "documents": {"train": 150},
        "tokens": {"train": tokens},
        "padding_tokens": 0,
    }


def test_best_fit_cuts_only_long_documents_however_they_are_stored(tmp_path, small_windows):
    documents, found = corpus(), []
    for form in ["gzip", "tiny files", 4, 1000]:
        out = tmp_path / f"out {form}"
        packed(stored_as(form, tmp_path / f"in {form}", documents), out, pack_method="best-fit")
        found.append(read_rows(out))
    assert found == [found[0]] * 4
    ids = [row["input_ids"] for row in documents]
    expected = [own[at : at + 16] for own in ids for at in range(0, len(own), 16)]
    assert sorted(pieces(found[0])) == expected
    assert max(len(row["input_ids"]) for row in found[0]) == 16
    assert list(manifest(out)["splits"]) == ["train"]


def test_best_fit_puts_each_piece_in_the_fullest_row_with_room(tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", numbered([1, 5, 4, 7, 3, 23]))
    packed(source, out, pack=10, pack_method="best-fit")
    lengths = [row["seq_lengths"] for row in read_rows(out)]
    assert lengths == [[1, 5, 4], [7, 3], [10], [10], [3]]


@pytest.mark.parametrize("method", METHODS)
def test_documents_longer_than_a_window_are_cut(tmp_path, out, method, small_windows):
    documents = numbered([3, 5000, 0, 2, 700])
    packed(write_rows(tmp_path / "a.parquet", documents), out, pack_method=method)
    assert sorted(token for row in all_train(out) for token in row["input_ids"]) == [*range(5705)]


def test_the_short_piece_follows_held_out_rows_and_no_shuffle_moves_it(tmp_path, out):
    documents = corpus()
    source = write_rows(tmp_path / "a.jsonl", documents)
    options = {"target_gpus": 5, "batch_size": 1, "shuffle": True}
    packed(source, out, **options)
    *whole, short = concatenated(documents, 16)
    *held, last = read_rows(out, "train_remainder")
    assert (len(held), last) == (len(whole) % 5, short)
    assert held
    assert read_rows(out) + held != whole
    assert sorted(read_rows(out) + held, key=lambda row: row["input_ids"]) == whole
    planned = reshard.plan(source, pack=16, **options).splits
    for name, split in manifest(out)["splits"].items():
        assert [(s.path, s.rows) for s in planned[name].shards] == [
            (s["path"], s["rows"]) for s in split["shards"]
        ]
    assert {name: len(rows) for name, rows in load(out).items()} == {
        "train": len(whole) - len(held),
        "train_remainder": len(held) + 1,
    }


def test_validation_is_drawn_from_documents_and_keeps_its_short_piece(tmp_path, out):
    documents = [row for row in corpus() if row["input_ids"]]
    source = write_rows(tmp_path / "a.jsonl", documents)
    reshard.convert(source, output=tmp_path / "plain", target_gpus=1, validation=20)
    packed(source, out, validation=20)
    assert read_rows(out, "validation") == concatenated(
        read_rows(tmp_path / "plain", "validation"), 16
    )
    assert all_train(out) == concatenated(read_rows(tmp_path / "plain"), 16)


@pytest.mark.parametrize("method", METHODS)
def test_lists_of_the_same_lengths_are_packed_along(tmp_path, out, method, small_windows):
    documents = [
        {"id": n, "words": [f"w{t}" for t in ids], "input_ids": ids, "tags": ["a"] * 50}
        | {"scores": [-t if t % 3 else None for t in ids], "mask": [1] * (len(ids) + (n == 7))}
        for n, ids in enumerate(row["input_ids"] for row in corpus())
    ]
    result = packed(write_rows(tmp_path / "a.jsonl", documents), out, pack_method=method)
    for row in all_train(out):
        assert list(row) == ["words", "input_ids", "scores", "seq_lengths"]
        assert row["words"] == [f"w{t}" for t in row["input_ids"]]
        assert row["scores"] == [-t if t % 3 else None for t in row["input_ids"]]
    said = [(f.severity, f.message) for f in result.findings if f.code == "dropped-columns"]
    warnings = [message for severity, message in said if severity == "warning"]
    notes = " ".join(message for severity, message in said if severity == "note")
    assert len(warnings) == 1
    assert "`mask`" in warnings[0]
    assert "a.jsonl, row 7" in warnings[0]
    assert "`id`" in notes
    assert "`tags`" in notes


@pytest.mark.parametrize(
    "kind",
    [pa.list_(pa.uint16()), pa.large_list(pa.int64()), pa.list_(pa.int32(), 5)],
    ids=str,
)
def test_ids_keep_their_integer_type(tmp_path, out, kind):
    documents = numbered([5] * 20)
    pq.write_table(pa.Table.from_pylist(documents, pa.schema({"input_ids": kind})), tmp_path / "a")
    packed(tmp_path / "a", out)
    assert all_train(out) == concatenated(documents, 16)
    schema = pq.read_schema(shard_paths(out)[0])
    assert [kind.value_type for kind in schema.types] == [kind.value_type, pa.int32()]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"text": "a"}, "Add tokenize="),
        ({"input_ids": [1.5]}, "lists of integers"),
        ({"input_ids": 1}, "lists of integers"),
        ({"input_ids": [[1]]}, "lists of integers"),
        ({"input_ids": [1], "seq_lengths": 1}, "`seq_lengths`"),
    ],
)
def test_columns_that_hold_no_tokens_are_refused(tmp_path, out, row, words):
    with pytest.raises(reshard.UsageError, match=words):
        packed(write_rows(tmp_path / "a.jsonl", [row]), out)


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ({"input_ids": None, "seq_lengths": []}, "`input_ids` is null"),
        ({"input_ids": [1, None], "seq_lengths": [2]}, "`input_ids` holds a null"),
        ({"input_ids": [1, 2], "seq_lengths": None}, "`seq_lengths` is null"),
        ({"input_ids": [1, 2], "seq_lengths": [1]}, "does not add up"),
        ({"input_ids": [1, 2], "seq_lengths": [3, -1]}, "does not add up"),
    ],
)
def test_unusable_rows_are_bad_rows(tmp_path, out, bad, words):
    good = [row | {"seq_lengths": [4, 0, 6]} for row in numbered([10] * 5)]
    source = write_rows(tmp_path / "a.parquet", [*good[:2], bad, *good[2:]])
    with pytest.raises(reshard.DataError, match=words):
        packed(source, out)
    assert packed(source, out, on_error="skip", max_errors=1).rejected_rows == 1
    assert all_train(out) == concatenated(numbered([4, 6] * 5), 16)


def test_too_few_tokens_are_refused_in_train_and_kept_in_other_splits(tmp_path, out):
    write_rows(tmp_path / "in/train.jsonl", numbered([16, 16]))
    write_rows(tmp_path / "in/test.jsonl", numbered([3]))
    write_rows(tmp_path / "in/valid.jsonl", numbered([0]))
    with pytest.raises(reshard.PlanError, match="train has 32 tokens"):
        packed(tmp_path / "in", out, pack=33)
    assert "empty-file" in codes(packed(tmp_path / "in", out))
    assert {k: v["tokens"] for k, v in manifest(out)["splits"].items()} == {"train": 32, "test": 3}


@pytest.mark.parametrize("method", METHODS)
def test_repacking_keeps_the_boundaries(tmp_path, out, method):
    packed(write_rows(tmp_path / "a.jsonl", corpus()), tmp_path / "first")
    earlier = pieces(all_train(tmp_path / "first"))
    packed(tmp_path / "first", out, pack=50, pack_method=method)
    if method == "concat":
        assert all_train(out) == concatenated([{"input_ids": ids} for ids in earlier], 50)
    assert method == "concat" or sorted(pieces(read_rows(out))) == earlier


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("again", [{}, {"shuffle": True}, {"pack": 16}, {"validation": 9}])
def test_moving_to_other_gpus_keeps_the_rows(tmp_path, method, again):
    source = write_rows(tmp_path / "a.jsonl", corpus())
    packed(source, tmp_path / "0", target_gpus=5, batch_size=1, pack_method=method, shuffle=True)
    rows = Counter(map(json.dumps, all_train(tmp_path / "0")))
    options = {"pack": None, "pack_method": method if "pack" in again else None, **again}
    for move, gpus in [(1, 11), (2, 1)]:
        out = tmp_path / str(move)
        packed(tmp_path / str(move - 1), out, target_gpus=gpus, batch_size=1, **options)
        assert Counter(json.dumps(row) for own in load(out).values() for row in own) == rows
        assert manifest(out)["packing"] == {"length": 16, "method": method}
        if method == "concat":
            assert {len(row["input_ids"]) for row in read_rows(out)} == {16}
        options.pop("validation", None)


def test_two_packed_outputs_keep_both_short_pieces_out_of_train(tmp_path, out):
    for name, start in [("a", 0), ("b", 100)]:
        packed(write_rows(tmp_path / f"{name}.jsonl", numbered([35], start)), tmp_path / name)
    packed([tmp_path / "a", tmp_path / "b"], out, pack=None, shuffle=True)
    assert [row["input_ids"] for row in read_rows(out, "train_remainder")] == [
        [32, 33, 34],
        [132, 133, 134],
    ]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shuffle", [False, True])
def test_repair_and_comparison_follow_the_packing(tmp_path, out, method, shuffle, small_windows):
    documents = corpus()
    source = write_rows(tmp_path / "a.parquet", documents, row_group_size=40)
    packed(source, out, target_gpus=5, batch_size=1, pack_method=method, shuffle=shuffle)
    before = published(out)
    for path in [*shard_paths(out)[1::3], shard_paths(out, "train_remainder")[-1]]:
        flip(path)
    assert reshard.verify(out, against=source, repair=True).repaired
    assert published(out) == before
    next(row for row in documents[::-1] if row["input_ids"])["input_ids"][-1] = -1
    write_rows(source, documents, row_group_size=40)
    with pytest.raises(reshard.VerificationError, match="`input_ids` is"):
        reshard.verify(out, against=source)


def test_a_token_that_goes_missing_stops_the_job(tmp_path, out, monkeypatch):
    real = pack._end_to_end

    def losing(reader, block, length):
        return real(reader, block._replace(stop=block.stop - 1), length)

    monkeypatch.setattr(pack, "_end_to_end", losing)
    with pytest.raises(reshard.DataError, match="got 31 tokens"):
        packed(write_rows(tmp_path / "a.jsonl", numbered([32])), out)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_the_bytes_do_not_depend_on_jobs_or_kills(tmp_path, out, method):
    source = stored_as("gzip", tmp_path / "in", corpus(2000))
    options = {"pack_method": method, "target_gpus": 4, "batch_size": 2, "shuffle": True}
    packed(source, tmp_path / "calm", **options)
    words = ["convert", source, "-o", out, "--pack", 16, "--pack-method", method, "--shuffle"]
    words += ["--target-gpus", 4, "--batch-size", 2, "--jobs", 2]
    jobs.run(*words, faults=[jobs.fault("kill-all", jobs.SHARD, 2)], status=None)
    assert not (out / "manifest.json").exists()
    jobs.run(*words)
    assert published(out) == published(tmp_path / "calm")


def test_shards_of_many_short_documents_respect_the_cap(tmp_path, out):
    documents = [row | {"labels": row["input_ids"]} for row in corpus(9000, longest=3)]
    result = packed(write_rows(tmp_path / "a.parquet", documents), out, max_shard_size=20_000)
    sizes = [shard.decoded_bytes for shard in result.splits["train"].shards]
    assert 10_000 < max(sizes) <= 20_000


@pytest.mark.parametrize(
    "options",
    [{"pack": 2**40}, {"pack": None, "pack_method": "best-fit"}, {"balance": "bytes"}],
    ids=str,
)
def test_settings_that_cannot_work_are_refused(tmp_path, out, options):
    with pytest.raises(reshard.UsageError, match="`pack`"):
        packed(write_rows(tmp_path / "a.jsonl", corpus()), out, **options)


def test_another_split_that_joins_train_is_packed_anew(tmp_path, out):
    write_rows(tmp_path / "in/train.jsonl", numbered([40]))
    write_rows(tmp_path / "in/test.jsonl", numbered([20], 40))
    packed(tmp_path / "in", tmp_path / "first")
    reshard.convert(split={"train": tmp_path / "first"}, output=out, target_gpus=1, pack=16)
    assert [len(row["input_ids"]) for row in all_train(out)] == [16, 16, 16, 12]
    assert sorted(token for row in all_train(out) for token in row["input_ids"]) == [*range(60)]
