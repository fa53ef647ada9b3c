"""No split that is drawn shares a row with train, and no benchmark's question stays in it."""

import json

import pytest
from support.common import codes, manifest, read_rows, write_rows
from support.media_sources import png, write
from support.small_tokenizers import write_tokenizer

import reshard

pytestmark = pytest.mark.usefixtures("quick")

QUESTION = "Which of the nine boats in the harbour left first on that cold and windy morning?"


def values(out, split, name):
    return [row[name] for row in read_rows(out, split)]


def test_no_split_is_drawn_across_our_own_repeats(tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", [{"id": n, "odd": n % 2 or None} for n in range(60)])
    mixed, moved = tmp_path / "mixed", tmp_path / "moved"
    reshard.convert(source, output=mixed, target_gpus=1, total=150)
    reshard.convert(mixed, output=moved, target_gpus=1)
    job = {"output": out, "target_gpus": 1, "validation": 0.2, "overwrite": True}
    for options in ({}, {"stratify": "odd"}, {"validation_key": "odd"}):
        with pytest.raises(reshard.PlanError, match="Draw the split in the job that mixes"):
            reshard.convert(moved, **job, **options)
    for options in ({"validation_key": "id"}, {"dedup": "id"}):
        reshard.convert(moved, **job, **options)
        assert set(values(out, "train", "id")).isdisjoint(values(out, "validation", "id"))


def test_a_sample_that_repeats_no_row_can_be_split(tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", [{"id": n} for n in range(60)])
    reshard.convert(source, output=tmp_path / "sample", target_gpus=1, total=50)
    result = reshard.convert(tmp_path / "sample", output=out, target_gpus=1, validation=5)
    assert result.splits["validation"].rows == 5


@pytest.mark.parametrize("seed", range(4))
def test_rows_without_a_key_are_drawn_one_by_one(seed, tmp_path):
    rows = [{"url": None if n % 10 else f"u{n}"} for n in range(1000)]
    source = write_rows(tmp_path / "a.jsonl", rows)
    made = reshard.plan(source, target_gpus=1, validation=0.3, validation_key="url", seed=seed)
    assert 240 < made.splits["validation"].rows < 360  # That is four standard deviations.


def test_a_validation_key_compares_media_by_their_bytes(tmp_path, out):
    source = write(tmp_path / "raw", {f"{n}.png": png(n % 20) for n in range(80)})
    reshard.convert(source, output=out, target_gpus=1, validation=0.4, validation_key="image")
    train, held = ({c["bytes"] for c in values(out, s, "image")} for s in ("train", "validation"))
    assert train and held and train.isdisjoint(held)


def test_keys_are_equal_where_their_json_loads_as_equal(tmp_path, out):
    turns = ['{"a": "é", "b": 0.5}', '{"b": 0.50, "a": "\\u00e9"}', '{"a": "e", "b": 0.5}']
    (source := tmp_path / "a.jsonl").write_text(
        "".join(f'{{"n": {n}, "turns": [{turn}, {{"c": 1}}]}}\n' for n, turn in enumerate(turns))
    )
    reshard.convert(source, output=out, target_gpus=1, dedup="turns")
    assert values(out, "train", "n") == [0, 2]


def kept(tmp_path, training, benchmark, **options):
    source = write_rows(tmp_path / "a.jsonl", training)
    path = write_rows(tmp_path / "benchmark.jsonl", benchmark)
    out = tmp_path / "out"
    result = reshard.convert(source, output=out, target_gpus=1, decontaminate=path, **options)
    return values(out, "train", "text"), result


def test_a_short_question_drops_the_string_that_equals_it(tmp_path):
    benchmark = [{"q": "Where is my new card?", "a": "yes"}, {"q": QUESTION, "a": "1 2 3"}]
    stay = ["Where is my new card now?", "Where is my", "yes", "1 2 3"]
    training = [{"text": text} for text in ["where is my NEW card", *stay]]
    texts, result = kept(tmp_path, training, benchmark)
    assert texts == stay
    assert result.steps[1].figures["short_strings"] == 2
    assert "short-benchmark-strings" in codes(result, "note")


def test_a_label_or_an_instruction_that_many_rows_share_is_no_evidence(tmp_path):
    shared = {"topic": "card_has_not_arrived", "system": "You are a helpful assistant."}
    benchmark = [{"text": f"Test question number {n}", **shared} for n in range(11)]
    benchmark += [benchmark[2]] * 4  # A question may come with several answers.
    training = [{"text": text, **shared} for text in ("Test question number 2", "Another one")]
    assert kept(tmp_path, training, benchmark)[0] == ["Another one"]


def test_a_run_of_nothing_but_numbers_is_no_evidence(tmp_path):
    count = " ".join(map(str, range(20)))
    training = [{"text": f"Pages {count}"}, {"text": f"So it prints {count}"}]
    assert kept(tmp_path, training, [{"q": f"It prints {count}"}])[0] == [f"Pages {count}"]


def test_rows_or_a_benchmark_without_text_are_refused(tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", [{"id": "first", "text": QUESTION}])
    tokens, numbers = tmp_path / "tokens", write_rows(tmp_path / "n.jsonl", [{"n": 1}])
    reshard.convert(source, output=tokens, target_gpus=1, tokenize=write_tokenizer(tmp_path / "m"))
    for rows, benchmark, words in [
        (tokens, source, "token ids in its place"),
        (numbers, source, "these rows hold none"),
        (source, numbers, "finds no text in n.jsonl"),
    ]:
        with pytest.raises(reshard.UsageError, match=words):
            reshard.convert(rows, output=out, target_gpus=1, decontaminate=benchmark)


def test_a_benchmark_has_its_own_options_in_a_spec_and_its_warnings_show(tmp_path, out):
    stay = ["A note that is also in the benchmark", "Clean"]
    source = write_rows(tmp_path / "a.jsonl", [{"text": t} for t in ["Où est ma carte", *stay]])
    (folder := tmp_path / "tests").mkdir()
    (folder / "a.csv").write_bytes(f"Où est ma carte|{stay[0]}\n".encode("cp1252"))
    (folder / "empty.csv").touch()
    own = "delimiter: '|', encoding: cp1252, header: [q, note], columns: q"
    (spec := tmp_path / "job.yaml").write_text(
        f"sources: [a.jsonl]\ndecontaminate:\n  - {{path: tests, {own}}}\n"
    )
    reshard.plan(spec=spec, output=tmp_path / "plan.json", target_gpus=1)
    result = reshard.convert(plan=tmp_path / "plan.json", output=out)
    assert values(out, "train", "text") == stay
    assert any(f.message.startswith("In the benchmark tests: ") for f in result.findings)
    assert "encoding: cp1252" in (out / "README.md").read_text()
    assert reshard.verify(out, against=source, decontaminate=folder).ok
    spec.write_text("sources: [a.jsonl]\ndecontaminate: {path: tests, shuffle: true}\n")
    with pytest.raises(reshard.UsageError, match=r"line 2: .* no option shuffle"):
        reshard.plan(spec=spec, target_gpus=1)


def test_a_source_inherits_the_jobs_ngram(tmp_path, out):
    write_rows(tmp_path / "a.jsonl", [{"text": "See the nine boats in the bay"}, {"text": "Clean"}])
    write_rows(tmp_path / "b.jsonl", [{"q": QUESTION}])
    job = {"sources": {"web": {"path": "a.jsonl", "decontaminate": "b.jsonl"}}, "ngram": 4}
    (spec := tmp_path / "job.yaml").write_text(json.dumps(job))
    reshard.convert(spec=spec, output=out, target_gpus=1)
    assert values(out, "train", "text") == ["Clean"] and manifest(out)["contaminated_rows"] == 1


def test_a_total_that_would_repeat_rows_endlessly_is_refused_at_once(tmp_path):
    source = write_rows(tmp_path / "a.jsonl", [{"id": n} for n in range(10)])
    with pytest.raises(reshard.PlanError, match="10,000,000,000 times, and the limit is 1,000"):
        reshard.plan(source, target_gpus=1, total="100B")


def test_repeats_count_until_a_dedup_has_removed_them_all(tmp_path, out):
    source = write_rows(tmp_path / "a.jsonl", [{"id": n, "url": n % 2 or None} for n in range(60)])
    mixed, half, clean, moved = (tmp_path / name for name in ("mixed", "half", "clean", "moved"))
    reshard.convert(source, output=mixed, target_gpus=1, total=150)
    reshard.convert(mixed, output=half, target_gpus=1, dedup="url")
    job = {"output": out, "target_gpus": 1, "validation": 0.2, "overwrite": True}
    late_key = {"source_column": "origin", "validation_key": "origin"}
    for folder, options in [(mixed, {"dedup": "url"}), (half, {}), (mixed, late_key)]:
        with pytest.raises(reshard.PlanError, match="Draw the split in the job that mixes"):
            reshard.convert(folder, **job, **options)
    reshard.convert(mixed, output=clean, target_gpus=1, dedup="id")
    reshard.convert(clean, output=moved, target_gpus=1)
    (spec := tmp_path / "spec.yaml").write_text("sources: {a: {path: mixed, dedup: id}}")
    for given in ({"sources": moved}, {"spec": spec}):
        reshard.convert(**given, **job)
        assert sorted(values(out, "train", "id") + values(out, "validation", "id")) == [*range(60)]


def test_names_beside_token_ids_are_not_taken_for_the_text(tmp_path, out):
    benchmark = write_rows(tmp_path / "test.jsonl", [{"q": QUESTION}])
    rows = [{"id": f"row-{n}", "input_ids": [*range(20), *[0] * 200]} for n in range(9)]
    job = {"output": out, "target_gpus": 1, "decontaminate": benchmark}
    with pytest.raises(reshard.UsageError, match="token ids in its place"):
        reshard.convert(write_rows(tmp_path / "a.jsonl", rows), **job, add={"z": "1"})
    texts = [QUESTION, *["Any other sentence of some length."] * 8]
    rows = [row | {"text": text} for row, text in zip(rows, texts, strict=True)]
    reshard.convert(write_rows(tmp_path / "b.jsonl", rows), **job)
    assert values(out, "train", "text") == texts[1:]


def test_one_source_is_decontaminated_beside_a_tokenized_one(tmp_path, out):
    write_rows(tmp_path / "test.jsonl", [{"q": QUESTION}])
    text = write_rows(tmp_path / "a.jsonl", [{"text": QUESTION}, {"text": "Another."}])
    tokenizer = write_tokenizer(tmp_path / "model")
    reshard.convert(text, output=tmp_path / "ids", target_gpus=1, tokenize=tokenizer)
    (spec := tmp_path / "spec.yaml").write_text(
        "sources: {a: {path: ids}, b: {path: a.jsonl, decontaminate: test.jsonl}}"
    )
    reshard.convert(spec=spec, output=out, target_gpus=1)
    assert values(out, "train", "text") == [None, None, "Another."]


def test_a_benchmark_excludes_by_path_and_records_no_path(tmp_path, out):
    write_rows(tmp_path / "bench" / "x.jsonl", [{"q": "Three plain words"}])
    other = write_rows(tmp_path / "bench" / "y.jsonl", [{"q": QUESTION}])
    source = write_rows(tmp_path / "a.jsonl", [{"text": QUESTION}, {"text": "Three plain words"}])
    own = {"path": str(other.parent), "exclude": str(other)}
    (spec := tmp_path / "spec.yaml").write_text(json.dumps({"decontaminate": own}))
    reshard.convert(source, spec=spec, output=out, target_gpus=1)
    assert values(out, "train", "text") == [QUESTION]
    assert str(tmp_path) not in (out / "manifest.json").read_text()
    assert reshard.verify(out, against=source, decontaminate=other.parent).ok
