"""`export` writes each format's layout. `make test-trainers` tries the trainers' own readers."""

import gzip
import os
import shutil
import struct
from itertools import chain

import numpy as np
import pytest
from support.common import codes, flip, published, read_rows, shard_paths
from support.jobs import run

import reshard
from reshard.storage.local import LocalStore

pytestmark = pytest.mark.usefixtures("quick")
TRAINERS = ["megatron", "nanotron", "olmo"]


def megatron_spans(path, width):
    index = path.with_suffix(".idx").read_bytes()
    magic, version, code, count, edges = struct.unpack_from("<9sQBQQ", index)
    assert (magic, version, code, edges) == (b"MMIDIDX\0\0", 1, {2: 8, 4: 4}[width], count + 1)
    lengths, rest = (
        np.frombuffer(index, "<i4", count, 34),
        np.frombuffer(index[34 + 4 * count :], "<i8"),
    )
    assert rest[count:].tolist() == list(range(count + 1))
    return zip(rest[:count] // width, rest[:count] // width + lengths, strict=True)


def nanotron_spans(path, width):
    ends = np.fromfile(f"{path}.index", "<u8").tolist()
    first, tokens, _ = path.with_suffix(".ds.metadata").read_text().splitlines()
    assert (first.split("|")[1], tokens) == (str(width), str(ends[-1]))
    return zip([0, *ends], ends, strict=False)


def olmo_spans(path, width):
    lines = gzip.decompress(path.with_suffix(".csv.gz").read_bytes()).splitlines()
    return [map(int, line.split(b",")) for line in lines]


def documents_in(folder, trainer, width=2):
    pattern, spans = {
        "megatron": ("*.bin", megatron_spans),
        "nanotron": ("*.ds", nanotron_spans),
        "olmo": ("*.npy", olmo_spans),
    }[trainer]
    found = []
    for path in sorted(folder.glob(pattern)):
        ids = np.fromfile(path, f"<u{width}").tolist()
        own = [ids[start:stop] for start, stop in spans(path, width)]
        assert list(chain(*own)) == ids
        found += own
    return found


@pytest.mark.parametrize("trainer", TRAINERS)
def test_each_split_has_its_documents_in_order(tokenized, out, trainer, small_parts):
    result = reshard.export(tokenized[0], to=trainer, output=out)
    for split, ids in tokenized[1].items():
        assert documents_in(out / split, trainer) == ids
        assert (result.splits[split].documents, result.splits[split].tokens) == (
            len(ids),
            sum(map(len, ids)),
        )
    assert len(list(out.glob("train/part-00003.*"))) >= 2
    assert sorted(os.listdir(out)) == ["export.json", "test", "train"]
    notes = ["tokenizer-path"] if trainer == "megatron" else []  # The tokenizer is a local one.
    assert [each.code for each in result.findings] == notes and f"{out}/train" in result.config


@pytest.mark.parametrize(
    ("trainer", "vocabulary", "width"),
    [
        ("megatron", 65_499, 2),
        ("megatron", 65_500, 4),
        ("nanotron", 65_536, 2),
        ("nanotron", 65_537, 4),
        ("olmo", 256, 1),
        ("olmo", 257, 2),
        ("olmo", 65_536, 2),
        ("olmo", 65_537, 4),
    ],
)
def test_the_width_follows_the_vocabulary(of_rows, out, trainer, vocabulary, width):
    made = of_rows([{"input_ids": [1, 2]}], [{"input_ids": [vocabulary - 1]}])
    reshard.export(made, to=trainer, output=out, vocab_size=vocabulary)
    assert documents_in(out / "train", trainer, width) == [[1, 2]]
    assert documents_in(out / "test", trainer, width) == [[vocabulary - 1]]
    with pytest.raises(reshard.DataError, match="too large for a vocabulary"):
        reshard.export(made, to=trainer, output=out, vocab_size=vocabulary - 1, overwrite=True)
    assert documents_in(out / "train", trainer, width) == [[1, 2]]


@pytest.mark.parametrize("largest", [65_510, 70_000])
def test_without_a_tokenizer_one_large_id_widens_every_split(of_rows, out, largest):
    made = of_rows([{"input_ids": [1, 2]}], [{"input_ids": [largest]}])
    result = reshard.export(made, to="megatron", output=out)
    assert documents_in(out / "train", "megatron", 4) == [[1, 2]]
    assert documents_in(out / "test", "megatron", 4) == [[largest]]
    assert codes(result) == ["unknown-vocabulary"]


def test_each_piece_of_a_packed_row_is_a_document(tokenized, tmp_path, out):
    reshard.convert(tokenized[0], output=tmp_path / "packed", pack=64, target_gpus=2)
    result = reshard.export(tmp_path / "packed", to="olmo", output=out)
    for split in ("train", "train_remainder", "test"):
        rows, found = read_rows(tmp_path / "packed", split), documents_in(out / split, "olmo")
        assert list(map(len, found)) == [n for row in rows for n in row["seq_lengths"]]
        assert list(chain(*found)) == [n for row in rows for n in row["input_ids"]]
    assert codes(result) == ["packed-rows", "held-out"]


def test_padding_and_empty_documents_are_left_out_with_notes(of_rows, out):
    rows = [([5, 6, 0], [1, 1, 0]), ([0], [0]), ([0, 7], [0, 1])]
    made = of_rows([{"input_ids": ids, "attention_mask": mask, "id": 1} for ids, mask in rows])
    result = reshard.export(made, to="nanotron", output=out, vocab_size=300)
    assert documents_in(out / "train", "nanotron") == [[5, 6], [7]]
    assert codes(result) == ["dropped-columns", "dropped-columns", "empty-text"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "a"}, "has no token ids"),
        ({"input_ids": [1, 2], "labels": [-100, 2]}, "`labels`, which the olmo format cannot"),
        ({"input_ids": [1, 2], "completion_mask": [0, 1]}, "`completion_mask`"),
        ({"input_ids": [1, None]}, "with a null"),
        ({"input_ids": [1, -2]}, "negative id"),
        ({"input_ids": [1, 2], "seq_lengths": [3]}, "does not add up"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(of_rows, out, row, message):
    with pytest.raises(reshard.ReshardError, match=message):
        reshard.export(of_rows([row]), to="olmo", output=out)
    assert not out.exists()


def test_no_file_of_ids_is_empty(of_rows, out):
    empty, filled = [{"input_ids": []}], [{"input_ids": [1]}]
    result = reshard.export(of_rows(filled, empty), to="megatron", output=out)
    assert sorted(path.name for path in out.iterdir()) == ["export.json", "train"]
    assert "--test-data-path" not in result.config and "empty-text" in codes(result, "note")
    with pytest.raises(reshard.DataError, match="only empty documents"):
        reshard.export(
            of_rows(empty, filled, overwrite=True), to="olmo", output=out, overwrite=True
        )


def test_a_damaged_shard_is_refused(of_rows, out):
    made = of_rows([{"input_ids": [1, 2]}])
    flip(shard_paths(made)[0])
    with pytest.raises(reshard.VerificationError, match="hash"):
        reshard.export(made, to="olmo", output=out)
    assert not out.exists()


def test_a_file_that_does_not_read_back_is_never_published(tokenized, out, monkeypatch):
    real = LocalStore.open

    def open_damaged(self, path, expect=None):
        if path.endswith(".idx"):
            flip(type(out)(path))
        return real(self, path, expect)

    monkeypatch.setattr(LocalStore, "open", open_damaged)
    with pytest.raises(reshard.OutputError, match="does not read back"):
        reshard.export(tokenized[0], to="megatron", output=out)
    assert not out.exists()


def test_only_an_earlier_export_is_replaced_and_only_when_asked(tokenized, out):
    source, ids = tokenized
    reshard.export(source, to="olmo", output=out)
    with pytest.raises(reshard.OutputError, match="already holds an export"):
        reshard.export(source, to="nanotron", output=out)
    reshard.export(source, to="nanotron", output=out, overwrite=True)
    assert documents_in(out / "train", "nanotron") == ids["train"]
    assert not list(out.rglob("*.npy"))
    (out / "train/.notes").write_text("mine")
    with pytest.raises(reshard.OutputError, match=r"train/\.notes"):
        reshard.export(source, to="olmo", output=out, overwrite=True)
    with pytest.raises(reshard.OutputError, match="lies inside"):
        reshard.export(source, to="olmo", output=source / "tokens")
    with pytest.raises(reshard.UsageError, match="local folder"):
        reshard.export(source, to="olmo", output="s3://bucket/tokens")


def test_at_every_moment_a_split_is_whole_or_absent(tokenized, tmp_path, out, monkeypatch):
    reshard.export(tokenized[0], to="olmo", output=out)
    old, real, moments = published(out), os.replace, []

    def replace(source, target):
        moments.append(shutil.copytree(out, tmp_path / str(len(moments))))
        real(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace)
        reshard.export(tokenized[0], to="megatron", output=out, overwrite=True)
    new = published(out)
    assert len(moments) > 8
    for moment in moments:  # Each is what a kill would leave.
        left = published(moment)
        present = {name.split("/")[0] for name in left}
        assert left in [
            {k: v for k, v in w.items() if k.split("/")[0] in present} for w in (old, new)
        ]
        assert "export.json" not in left or left in (old, new)
        reshard.export(tokenized[0], to="megatron", output=moment, overwrite="export.json" in left)
        assert published(moment) == new


@pytest.mark.slow
def test_the_command_prints_the_config_and_workers_write_the_same_bytes(tokenized, tmp_path, out):
    printed = run("export", tokenized[0], "--to", "nanotron", "-o", out, "--jobs", 2).stdout
    assert f'dataset_folder: ["{out}/train"]' in printed
    reshard.export(tokenized[0], to="nanotron", output=tmp_path / "again")
    assert published(out) == published(tmp_path / "again")
