"""Origins and a mix's shares last through packing and through later conversions."""

from collections import Counter
from itertools import accumulate

import pytest
from support.common import codes, load, manifest, read_rows, write_rows
from support.corpora import write_corpora
from support.small_tokenizers import END, expected_ids, texts, write_tokenizer

import reshard

pytestmark = pytest.mark.usefixtures("quick")
JOB = {"target_gpus": 2, "source_column": "origin"}


@pytest.fixture
def documents(tmp_path):
    return write_corpora(tmp_path)


@pytest.fixture
def mix(tmp_path, documents):
    return {tmp_path / "web": 3, tmp_path / "code": 1}


def assert_true_origins(out, documents):
    rows = [row for split in manifest(out)["splits"] for row in read_rows(out, split)]
    assert rows
    for row in rows:
        starts = list(accumulate(row["seq_lengths"], initial=0))[:-1]
        assert row["origin"] == [documents[row["input_ids"][start]][0] for start in starts]


@pytest.mark.parametrize("method", ["concat", "best-fit"])
def test_each_piece_has_its_origin(mix, documents, out, method, monkeypatch):
    monkeypatch.setattr("reshard.steps.layout.pack.window_tokens", lambda length: 30 * length)
    result = reshard.convert(mix=mix, output=out, pack=16, pack_method=method, validation=9, **JOB)
    assert_true_origins(out, documents)
    assert "dropped-columns" not in codes(result)
    assert load(out, split="train")[0] == read_rows(out)[0]
    assert reshard.verify(out, mix=mix).compared_with_source


@pytest.mark.parametrize(
    "again",
    [
        {},
        {"source_column": "origin", "shuffle": True},
        {"pack": 16},
        {"pack": 10, "source_column": "origin"},
        {"pack": 32, "pack_method": "best-fit"},
        {"max_tokens": 7},
    ],
    ids=str,
)
@pytest.mark.parametrize("first", [16, pytest.param(None, marks=pytest.mark.slow)])
def test_origins_survive_converting_again(mix, documents, tmp_path, out, first, again):
    reshard.convert(mix=mix, output=tmp_path / "first", pack=first, **JOB)
    again = again if first else {"pack": 16} | again
    reshard.convert(tmp_path / "first", output=out, target_gpus=3, **again)
    assert_true_origins(out, documents)
    assert reshard.verify(out, against=tmp_path / "first").ok


def test_sources_without_weights_name_their_pieces_too(documents, tmp_path, out):
    reshard.convert([tmp_path / "web", tmp_path / "math"], output=out, pack=16, **JOB)
    assert_true_origins(out, documents)


def test_tokenized_text_keeps_its_origins_and_an_empty_document_shifts_none(tmp_path, out):
    own, tokenizer = texts(60, 40), write_tokenizer(tmp_path / "bpe")
    source = write_rows(tmp_path / "a.jsonl", [{"text": text} for text in own])
    reshard.convert(source, output=out, tokenize=tokenizer, pack=64, pack_method="best-fit", **JOB)
    ids = expected_ids(tokenizer, own, END["bpe"])
    for row in read_rows(out):
        assert row["input_ids"] == [n for each in row["origin"] for n in ids[each["row"]]]
        assert {(each["source"], each["file"]) for each in row["origin"]} == {(None, "a.jsonl")}
    source = write_rows(tmp_path / "b.jsonl", [{"input_ids": ids} for ids in ([0], [], [2, 2, 2])])
    reshard.convert(source, output=out, overwrite=True, pack=2, **JOB)
    assert [[each["row"] for each in row["origin"]] for row in read_rows(out)] == [[0, 2], [2]]


def test_a_new_source_column_on_packed_rows_names_the_shards(mix, tmp_path, out):
    reshard.convert(mix=mix, output=tmp_path / "first", pack=16, target_gpus=1)
    reshard.convert(tmp_path / "first", output=out, pack=16, **JOB)
    before = read_rows(tmp_path / "first")
    for row in read_rows(out):
        assert [before[each["row"]]["seq_lengths"] for each in row["origin"]] == [
            row["seq_lengths"]
        ] * len(row["seq_lengths"])


@pytest.mark.parametrize("unit", [pytest.param("tokens", marks=pytest.mark.slow), "rows"])
def test_a_mix_keeps_its_names_tokens_and_shares(mix, documents, tmp_path, out, unit):
    mixed, packed, page = tmp_path / "mixed", tmp_path / "packed", tmp_path / "page.html"
    reshard.convert(mix=mix, mix_by=unit, output=mixed, target_gpus=1)
    reshard.convert(mixed, output=packed, pack=16, target_gpus=1)
    reshard.convert(packed, output=out, target_gpus=3)
    tokens = Counter(
        documents[n][0]["source"] for row in read_rows(mixed) for n in row["input_ids"]
    )
    for folder in (mixed, out):
        result = reshard.show(folder, html=page)
        assert {s.name: (s.rows, s.tokens, s.share) for s in result.sources} == {
            "web": (300, tokens["web"], tokens["web"] / tokens.total()),
            "code": (120, tokens["code"], tokens["code"] / tokens.total()),
        }
        assert result.share_basis.startswith("train's tokens")
        for text in (page.read_text(), str(result), (folder / "README.md").read_text()):
            assert f"{tokens['web']:,}" in text
    reshard.convert([mixed, tmp_path / "math"], output=out, target_gpus=1, overwrite=True)
    assert [source.name for source in reshard.show(out).sources] == ["mixed", "math"]


def test_repacking_cut_rows_to_a_greater_length_warns(tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", [{"text": text} for text in texts(50)])
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    reshard.convert(source, output=whole, tokenize=write_tokenizer(tmp_path / "bpe"), target_gpus=1)
    reshard.convert(whole, output=cut, pack=16, target_gpus=1)
    result = reshard.convert(cut, output=out, pack=64, target_gpus=1)
    (warning,) = (each for each in result.findings if each.code == "cut-documents")
    assert warning.severity == "warning" and "tokenized documents, in whole" in warning.fix
    assert max(length for row in read_rows(out) for length in row["seq_lengths"]) == 16
    for folder, length in [(cut, 16), (cut, 8), (whole, 64)]:
        assert "cut-documents" not in codes(reshard.plan(folder, pack=length, target_gpus=1))
