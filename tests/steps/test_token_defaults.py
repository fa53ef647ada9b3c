"""With no further flag, the model sees the text that the user sees, between the right tokens."""

import json
import shutil

import pytest
import tokenizers
from support.common import codes, manifest, read_table, run, write_rows
from support.small_tokenizers import END, FAMILIES, expected_ids, texts, write_tokenizer

import reshard
from reshard.steps.columns import tokenize
from reshard.steps.columns.tokenizer import checking, libraries, long_texts

pytestmark = pytest.mark.usefixtures("quick")


@pytest.fixture
def bpe(tmp_path):
    return write_tokenizer(tmp_path / "model")


def source_of(folder, documents):
    return write_rows(folder / "a.jsonl", [{"text": text} for text in documents])


def ids_in(out):
    return read_table(out)["input_ids"].to_pylist()


def id_of(folder, token):
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).token_to_id(token)


def test_a_text_file_is_one_document_unless_the_user_says_otherwise(bpe, tmp_path, out):
    book = "The first line,\nand the second.\n\nA new paragraph.\n"
    (source := tmp_path / "book.txt").write_text(book)
    reshard.convert(source, output=out, target_gpus=1, tokenize=bpe)
    assert ids_in(out) == expected_ids(bpe, [book], END["bpe"])
    assert reshard.verify(out, against=source).ok
    reshard.convert(
        source, output=out, target_gpus=1, tokenize=bpe, sample_by="line", overwrite=True
    )
    assert ids_in(out) == expected_ids(bpe, book.splitlines(), END["bpe"])


@pytest.fixture
def short_parts(monkeypatch):
    for module in (long_texts, tokenize):
        monkeypatch.setattr(module, "LONGEST_WHOLE", 6000)
    monkeypatch.setattr(tokenize, "BATCH_BYTES", 1000)
    monkeypatch.setattr(long_texts, "_PART", 1000)
    monkeypatch.setattr(long_texts, "_CONTEXT", 200)


# This one joins all words, and starts a text with a space of its own, as Llama 2's does.
UNDIVIDED = {
    "normalizer": {
        "type": "Sequence",
        "normalizers": [
            {"type": "Prepend", "prepend": "▁"},
            {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        ],
    },
    "pre_tokenizer": None,
}


@pytest.mark.parametrize(
    ("family", "changes"), [*((f, {}) for f in FAMILIES), ("unigram", UNDIVIDED)]
)
def test_a_long_text_gets_the_ids_of_the_whole(family, changes, short_parts, tmp_path, out):
    model, prose = write_tokenizer(tmp_path / "model", family, **changes), "".join(texts(300))
    documents = ["short", prose, "next", "".join(prose.split()), "模型,学习。" * 3000]
    source = source_of(tmp_path, documents)
    reshard.convert(source, output=out, target_gpus=1, tokenize=model, parse_special_tokens=False)
    assert ids_in(out) == expected_ids(model, documents, END[family])


def test_a_long_text_with_no_place_to_cut_is_a_bad_row(bpe, short_parts, tmp_path, out):
    source = source_of(tmp_path, ["fine", "a" * 7000])
    with pytest.raises(reshard.DataError, match=r"row 1: .* no place where a cut"):
        reshard.convert(source, output=out, target_gpus=1, tokenize=bpe)


def test_documents_that_spell_special_tokens_need_a_decision(bpe, tmp_path, out):
    documents = [f"Turn {n}<|endoftext|> and more" for n in range(6)] + ["plain"] * 3
    source = source_of(tmp_path, documents)
    job = ["convert", source, "-o", out, "--target-gpus", 1, "--tokenize", bpe]
    refusal = run(*job, status=2).stderr
    assert "6 of 9" in refusal and "--parse-special-tokens" in refusal
    assert "--no-parse-special-tokens" in refusal and not list(out.glob("data/*"))
    run(*job, "--no-parse-special-tokens")
    assert ids_in(out) == expected_ids(bpe, documents, END["bpe"])
    assert "--no-parse-special-tokens" in (out / "README.md").read_text()


def test_each_source_of_a_mix_is_judged_by_itself(bpe, tmp_path):
    web = source_of(tmp_path / "web", ["plain"] * 50 + ["a <s> tag"])
    chat = source_of(tmp_path / "chat", ["<s>rendered"] * 3)
    assert reshard.plan(web, target_gpus=1, tokenize=bpe).splits["train"].rows == 51
    with pytest.raises(reshard.UsageError, match=r"of chat .*parse_special_tokens=False"):
        reshard.plan(mix={web.parent: 1, chat.parent: 1}, target_gpus=1, tokenize=bpe)


def test_no_start_or_end_token_is_doubled(bpe, tmp_path, out):
    forms = ["a", "<s>a", "a<|endoftext|>", "<s>a<|endoftext|>", "<s>a<|endoftext|>\n"]
    source = source_of(tmp_path, forms)
    result = reshard.convert(
        source, output=out, target_gpus=1, tokenize=bpe, parse_special_tokens=True
    )
    whole = [id_of(bpe, token) for token in ("<s>", "a", END["bpe"])]
    assert ids_in(out) == [whole] * 4 + [[*whole, id_of(bpe, "Ċ")]]
    assert "Each document starts with `<s>` and ends with `<|endoftext|>`." in str(result)


def test_a_unigram_model_spells_out_the_special_tokens_in_its_vocabulary(tmp_path, out):
    model = write_tokenizer(tmp_path / "model", "unigram")
    source = source_of(tmp_path, ["The price was </s> once."])
    reshard.convert(source, output=out, target_gpus=1, tokenize=model, parse_special_tokens=False)
    (ids,) = ids_in(out)
    loaded = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
    assert ids.index(id_of(model, "</s>")) == len(ids) - 1
    assert "".join(map(loaded.id_to_token, ids[:-1])) == "▁The▁price▁was▁</s>▁once."


def declare(model, tokens, eos):
    decoder = {str(n): {"content": token, "special": True} for n, token in tokens.items()}
    config = {"eos_token": eos, "added_tokens_decoder": decoder}
    (model / "tokenizer_config.json").write_text(json.dumps(config))


def test_tokens_that_only_the_config_declares_count(bpe, tmp_path, out):
    declare(bpe, {400: "<|turn|>", 401: "<|done|>"}, "<|done|>")
    source = source_of(tmp_path, ["<|turn|>a"])
    with pytest.raises(reshard.UsageError, match=r"<\|turn\|>"):
        reshard.convert(source, output=out, target_gpus=1, tokenize=bpe)
    reshard.convert(source, output=out, target_gpus=1, tokenize=bpe, parse_special_tokens=True)
    assert ids_in(out) == [[id_of(bpe, "<s>"), 400, id_of(bpe, "a"), 401]]
    assert manifest(out)["tokenizer"]["vocabulary_size"] == 402
    shutil.rmtree(bpe)
    assert reshard.verify(out, against=source).ok


def test_a_declared_id_that_the_tokenizer_would_not_give_is_refused(bpe, tmp_path):
    declare(bpe, {555: "<|turn|>"}, END["bpe"])
    with pytest.raises(reshard.UsageError, match=r"the id 555, .* would have 400"):
        reshard.plan(source_of(tmp_path, ["a"]), target_gpus=1, tokenize=bpe)


def test_a_tokenizer_of_the_older_form_is_named(tmp_path):
    (model := tmp_path / "model").mkdir()
    (model / "vocab.json").write_text("{}")
    (model / "merges.txt").write_text("a b\n")
    with pytest.raises(reshard.UsageError, match=r"vocab.json and merges.txt.*save_pretrained"):
        reshard.plan(source_of(tmp_path, ["a"]), target_gpus=1, tokenize=model)


def test_packing_our_own_ids_needs_an_end_token_in_a_second_command_too(bpe, tmp_path, out):
    documents, tokens = texts(20), tmp_path / "tokens"
    (bpe / "tokenizer_config.json").unlink()
    first = reshard.convert(
        source_of(tmp_path, documents), output=tokens, target_gpus=1, tokenize=bpe
    )
    assert "gets no end token" in str(first)
    ended, bare = (expected_ids(bpe, documents, end) for end in (END["bpe"], None))
    shutil.rmtree(bpe)
    job = {"output": out, "target_gpus": 1, "pack": 4096, "pack_method": "best-fit"}
    with pytest.raises(reshard.UsageError, match=r"have none.* eos=TOKEN.* eos='none'"):
        reshard.convert(tokens, **job)
    for eos, expected in (("none", bare), (END["bpe"], ended)):
        reshard.convert(tokens, eos=eos, overwrite=True, **job)
        assert sorted(read_table(out)["seq_lengths"][0].as_py()) == sorted(map(len, expected))
        assert sorted(ids_in(out)[0]) == sorted(n for ids in expected for n in ids)
        assert reshard.verify(out, against=tokens).ok
    assert manifest(out)["tokenizer"]["eos"] == END["bpe"]


def test_verifying_does_not_share_the_fast_librarys_mistake(bpe, tmp_path, out, monkeypatch):
    real = libraries.Fastokens.encode

    def wrong(self, documents, parses_special):
        found = real(self, documents, parses_special)
        return [
            ids[::-1] if t == "rare text" else ids for t, ids in zip(documents, found, strict=True)
        ]

    monkeypatch.setattr(libraries.Fastokens, "encode", wrong)
    monkeypatch.setattr(checking, "_compare", lambda *_: None)  # The sample misses that text.
    source = source_of(tmp_path, ["usual text", "rare text"])
    reshard.convert(source, output=out, target_gpus=1, tokenize=bpe)
    with pytest.raises(reshard.VerificationError, match="row 1") as failure:
        reshard.verify(out, against=source)
    assert codes(failure.value) == ["source-mismatch"]


@pytest.mark.parametrize("library", ["tokenizers", "transformers"])
def test_a_tokenizer_object_is_taken(library, bpe, tmp_path, out):
    documents, end = texts(5), None
    tokenizer = tokenizers.Tokenizer.from_file(str(bpe / "tokenizer.json"))
    tokenizer.enable_truncation(3)
    if library == "transformers":
        tokenizer, end = pytest.importorskip(library).AutoTokenizer.from_pretrained(bpe), END["bpe"]
    source, plan = source_of(tmp_path, documents), tmp_path / "plan.json"
    reshard.plan(source, output=plan, target_gpus=1, tokenize=tokenizer)
    reshard.convert(plan=plan, output=out, tokenize=tokenizer)
    assert ids_in(out) == expected_ids(bpe, documents, end)
    assert str(tmp_path) not in (out / "manifest.json").read_text()
    assert reshard.verify(out, against=source).ok


def test_one_file_of_rendered_chats_among_more_plain_text_is_noticed(bpe, tmp_path, out):
    write_rows(tmp_path / "raw" / "web.jsonl", [{"text": "plain"}] * 500)
    write_rows(tmp_path / "raw" / "chat.jsonl", [{"text": f"hi{END['bpe']}"}] * 40)
    with pytest.raises(reshard.UsageError, match=r"40 of 40 sampled documents of chat\.jsonl"):
        reshard.convert(tmp_path / "raw", output=out, target_gpus=1, tokenize=bpe)


def test_the_lines_of_an_earlier_output_are_not_taken_for_documents(bpe, tmp_path, out):
    (source := tmp_path / "book.txt").write_text("One line,\nand the next.\n")
    reshard.convert(source, output=tmp_path / "lines", target_gpus=1)
    job = {"sources": tmp_path / "lines", "output": out, "target_gpus": 1, "tokenize": bpe}
    with pytest.raises(reshard.UsageError, match="line breaks would be lost"):
        reshard.convert(**job)
    reshard.convert(**job, sample_by="line")
    assert ids_in(out) == expected_ids(bpe, ["One line,", "and the next."], END["bpe"])


@pytest.mark.parametrize("name", ["attention_mask", "completion_mask", "input_ids"])
def test_lists_that_describe_other_ids_are_not_kept_beside_new_ones(name, bpe, tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", [{"text": "hello", name: [1, 0]}])
    with pytest.raises(reshard.UsageError, match=f"no place for `{name}`"):
        reshard.convert(source, output=out, target_gpus=1, tokenize=bpe)


def test_a_second_command_does_not_double_the_end_of_a_chat(bpe, tmp_path, out):
    end, first = END["bpe"], tmp_path / "first"
    source = source_of(tmp_path, [f"hello{end}\n", "hello"])
    reshard.convert(
        source, output=first, target_gpus=1, tokenize=bpe, eos="none", parse_special_tokens=True
    )
    reshard.convert(first, output=out, target_gpus=1, eos=end)
    chat, plain = ids_in(first)
    assert ids_in(out) == [chat, [*plain, id_of(bpe, end)]]
