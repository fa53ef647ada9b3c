"""The ids that `--tokenize` gives. `make test-compat` runs this file on tokenizers 1.x too."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import codes, load, manifest, read_rows, read_table, write_rows
from support.inline import in_process
from support.small_tokenizers import (
    END,
    FAMILIES,
    IS_VERSION_0,
    expected_ids,
    texts,
    write_tokenizer,
)

import reshard
from reshard.output.folder import OutputFolder
from reshard.output.tokenizer_copy import load_tokenizer
from reshard.steps.columns import tokenize
from reshard.steps.columns.tokenizer.libraries import Fastokens

ODD = ["", " ", "\n\n", "naïve 模型 🙂\x00", "a <|endoftext|> b</s>[SEP]", "last<|endoftext|>"]


@pytest.fixture(autouse=True)
def _inline():
    with in_process():
        yield


@pytest.fixture
def bpe(tmp_path):
    return write_tokenizer(tmp_path / "model")


@pytest.fixture
def convert(tmp_path, out):
    def converted(documents, tokenizer, name="a.jsonl", **options):
        rows = [{"n": n, "text": text, "odd": n % 2} for n, text in enumerate(documents)]
        source = write_rows(tmp_path / name, rows)
        result = reshard.convert(source, output=out, target_gpus=1, tokenize=tokenizer, **options)
        assert reshard.verify(out, against=source).ok
        return result

    return converted


def ids_in(out, split="train"):
    return read_table(out, split)["input_ids"].to_pylist()


def figures(out, name="tokenize"):
    return next(step for step in manifest(out)["steps"] if step["step"] == name)["figures"]


@pytest.mark.parametrize("parses", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_ids_are_those_of_tokenizers_uncut_and_unpadded(convert, tmp_path, out, family, parses):
    cutting = {"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 8}, "direction": "Right", "pad_to_multiple_of": None}
    padding |= {"pad_id": 0, "pad_type_id": 0, "pad_token": "x"}
    folder = write_tokenizer(tmp_path / "model", family, truncation=cutting, padding=padding)
    documents = texts(60) + ODD
    if family == "unigram" and not parses:  # The library takes this piece from the vocabulary.
        documents = [text for text in documents if END[family] not in text]
    if family == "wordpiece" and parses:  # The library adds this token a second time.
        documents = [text for text in documents if not text.endswith("[SEP]")]
    result = convert(documents, folder, parse_special_tokens=parses)
    expected = expected_ids(folder, documents, END[family], parses)
    assert ids_in(out) == expected and max(map(len, expected)) > 8
    assert figures(out)["tokens"] == sum(map(len, expected))
    is_faster = family == "bpe"
    assert figures(out)["library"].split()[0] == ("fastokens" if is_faster else "tokenizers")
    assert ("slow-tokenizer" in codes(result, "note")) == (IS_VERSION_0 and not is_faster)


def test_ids_take_the_place_of_the_text_and_decode_to_it(convert, bpe, out):
    convert(["a <|endoftext|> b"], bpe, parse_special_tokens=False)
    assert read_table(out).schema.names == ["n", "input_ids", "odd"]
    assert read_table(out).schema.field("input_ids").type.value_type == pa.int32()
    (row,) = load(out)["train"]
    assert row["input_ids"].count(0) == 1 and row["input_ids"][-1] == 0  # That is the end token.
    folder = OutputFolder(str(out))
    decoded = load_tokenizer(folder, folder.manifest()).decode(row["input_ids"])
    assert decoded == "<s>a <|endoftext|> b<|endoftext|>"


@pytest.mark.parametrize(
    ("files", "eos", "end"),
    [
        ({"tokenizer_config.json": {"eos_token": {"content": "<s>"}}}, None, "<s>"),
        ({"special_tokens_map.json": {"eos_token": "<s>"}}, None, "<s>"),
        ({"config.json": {"eos_token_id": 0}}, None, END["bpe"]),
        ({"config.json": {"eos_token_id": [1, 0]}}, None, "<s>"),
        ({"config.json": {"eos_token_id": 0}}, "x", "x"),
        ({"config.json": {"eos_token_id": 0}}, "none", None),
        ({}, None, None),
    ],
)
def test_where_the_end_token_comes_from(convert, bpe, out, files, eos, end):
    (bpe / "tokenizer_config.json").unlink()
    for name, settings in files.items():
        (bpe / name).write_text(json.dumps(settings))
    convert(["one", "two x"], bpe / "tokenizer.json", eos=eos)
    assert ids_in(out) == expected_ids(bpe, ["one", "two x"], end)
    assert manifest(out)["tokenizer"]["eos"] == end


def test_packing_needs_an_end_token_or_the_choice_of_none(convert, tmp_path, out):
    folder = write_tokenizer(tmp_path / "model", "wordpiece")
    with pytest.raises(reshard.UsageError, match="eos=TOKEN"):
        convert(texts(20), folder, pack=16)
    convert(texts(20), folder, pack=16, eos="none", pack_method="best-fit")
    assert sum(map(len, ids_in(out))) == sum(map(len, expected_ids(folder, texts(20))))


@pytest.mark.parametrize("bits", [32, 64])
def test_stored_lists_of_integers_come_back_exactly(tmp_path, bpe, out, bits):
    lists = {"small": [0, 65535], "large": [65536], "negative": [-100, 1], "gap": [None, 1]}
    kind = pa.list_(pa.type_for_alias(f"int{bits}"))
    table = pa.table({name: pa.array([[], None, *[row] * 99], kind) for name, row in lists.items()})
    pq.write_table(table.append_column("text", [["a"] * 101]), source := tmp_path / "a.parquet")
    reshard.convert(source, output=out, target_gpus=1, tokenize=bpe)
    assert read_table(out).select(lists).equals(pq.read_table(source, columns=list(lists)))


@pytest.mark.parametrize("largest", [2**16 - 1, 2**16])
def test_large_ids_survive_a_shuffle(convert, bpe, out, largest):
    template = json.loads((bpe / "tokenizer.json").read_text())["post_processor"]
    template["special_tokens"]["<s>"]["ids"] = [largest]
    convert(texts(30), write_tokenizer(bpe, post_processor=template), shuffle=True)
    assert sorted(ids_in(out)) == sorted(expected_ids(bpe, texts(30), END["bpe"]))
    assert ids_in(out)[0][0] == largest == manifest(out)["tokenizer"]["vocabulary_size"] - 1


def test_documents_over_max_tokens_are_left_out_and_counted(convert, bpe, out):
    expected = expected_ids(bpe, documents := texts(50), END["bpe"])
    most = sorted(map(len, expected))[25]
    assert "too-long" in codes(convert(documents, bpe, max_tokens=most), "note")
    assert ids_in(out) == (kept := [ids for ids in expected if len(ids) <= most])
    assert figures(out, "max tokens") == {"too_long": 50 - len(kept), "tokens": sum(map(len, kept))}


@pytest.mark.parametrize("name", ["a.jsonl.zst", "a.parquet"])
def test_null_and_huge_texts_are_bad_rows(convert, bpe, out, name):
    documents = ["a", None, "b" * (8 * 2**20 + 1), "c"]
    with pytest.raises(reshard.DataError, match=r"`text` is null"):
        convert(documents, bpe, name)
    convert(documents, bpe, name, on_error="skip", max_errors=2)
    assert [row["n"] for row in read_rows(out)] == [0, 3]
    log = [json.loads(line) for line in (out / "_rejected.log").read_text().splitlines()]
    assert [entry["row"] for entry in log] == [1, 2] and "no place where a cut" in log[1]["reason"]


def test_a_text_that_the_tokenizer_fails_on_is_a_bad_row(convert, tmp_path, out):
    folder = write_tokenizer(tmp_path / "model", "unigram")
    model = json.loads((folder / "tokenizer.json").read_text())["model"]
    write_tokenizer(folder, "unigram", model=model | {"unk_id": None})
    convert(["a", "模型", "e"], folder, on_error="skip", max_errors=1)
    assert ids_in(out) == expected_ids(folder, ["a", "e"])


def test_other_steps_see_the_text(convert, bpe, out, monkeypatch):
    monkeypatch.setattr(tokenize, "BATCH_BYTES", 100)
    options = {"add": "twice=text || text", "text_column": "twice", "columns": "n"}
    options |= {"where": "odd = 1", "validation": 0.3, "validation_key": "text", "shuffle": True}
    convert(documents := texts(80), bpe, "a.jsonl.gz", **options)
    rows = read_rows(out) + read_rows(out, "validation")
    expected = expected_ids(bpe, [text * 2 for text in documents], END["bpe"])
    assert sorted(rows, key=lambda row: row["n"]) == [
        {"n": n, "input_ids": expected[n]} for n in range(1, 80, 2)
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text_column": "txet"}, "Did you mean `text`"),
        ({"text_column": "n"}, "needs text, and `n` is int64"),
        ({"eos": "<nothing>"}, "is not a token of .* eos=TOKEN, or give eos='none'"),
        ({"rename": "odd=input_ids"}, "drop_columns='input_ids'"),
        ({"tokenizer": "/no/such/folder"}, "There is no tokenizer.json"),
        ({"tokenizer": __file__}, "cannot load"),
        ({"tokenizer": None, "text_column": "n"}, "`text_column` is a setting of `tokenize`"),
    ],
)
def test_wrong_usage_leaves_nothing_behind(convert, bpe, out, options, message):
    with pytest.raises(reshard.UsageError, match=message):
        convert(["a"], **{"tokenizer": bpe} | options)
    assert not out.exists() or not any(out.iterdir())


def test_a_tokenizer_with_random_ids_is_refused(convert, bpe):
    model = json.loads((bpe / "tokenizer.json").read_text())["model"]
    with pytest.raises(reshard.UsageError, match="dropout"):
        convert(["a"], write_tokenizer(bpe, model=model | {"dropout": 0.1}))


@pytest.mark.parametrize(("word", "place"), [("Hello", "a probe"), ("zebra", "a sample")])
def test_one_difference_sends_the_whole_job_to_tokenizers(
    bpe, tmp_path, out, monkeypatch, word, place
):
    real = Fastokens.encode

    def faulty(self, documents, parses):
        found = zip(documents, real(self, documents, parses), strict=True)
        return [ids[::-1] if word in text else ids for text, ids in found]

    # The fault in train is not sampled. It is found in test, whose first text has it.
    monkeypatch.setattr(Fastokens, "encode", faulty)
    files = [[*texts(900), "a zebra"], ["the zebra"]]
    for number, documents in enumerate(files):
        write_rows(tmp_path / f"raw/{number}.jsonl", [{"text": text} for text in documents])
    write_rows(tmp_path / "raw/test.jsonl", [{"text": "one zebra"}])
    result = reshard.convert(tmp_path / "raw", output=out, target_gpus=1, tokenize=bpe)
    assert ids_in(out) == expected_ids(bpe, files[0] + files[1], END["bpe"])
    assert figures(out)["library"].startswith("tokenizers")
    assert [place in f.message for f in result.findings if f.code == "slow-tokenizer"] == [True]


def test_a_tokenizer_that_fastokens_refuses_goes_to_tokenizers(convert, bpe, out):
    write_tokenizer(bpe, normalizer={"type": "StripAccents"})
    assert "slow-tokenizer" in codes(convert(documents := texts(20), bpe))
    assert ids_in(out) == expected_ids(bpe, documents, END["bpe"])


def test_a_tokenizer_that_splits_off_digits_gets_its_own_ids_from_fastokens(tmp_path):
    words = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": True,
    }
    steps = [{"type": "Digits", "individual_digits": True}, words]
    folder = write_tokenizer(tmp_path, pre_tokenizer={"type": "Sequence", "pretokenizers": steps})
    odd = ["a  12 \n\n3", "a  \u00bd b \u0663\u00b2 \u4e00", "a  \U00011de5 \U0001f600", *texts(40)]
    faster = Fastokens((folder / "tokenizer.json").read_bytes())
    found = [ids.tolist() for ids in faster.encode(odd, False)]
    assert found == [ids[1:] for ids in expected_ids(folder, odd)]  # Those have a start token.
