"""`--after` gives a second stage the documents that the first does not hold."""

import gzip

import pytest
from support.common import codes, manifest, read_rows, write_rows
from support.corpora import held, write_corpora

import reshard

pytestmark = pytest.mark.usefixtures("quick")
JOB = {"target_gpus": 2, "source_column": "origin"}


@pytest.fixture
def documents(tmp_path):
    return write_corpora(tmp_path, {"web": 300, "code": 120})


@pytest.fixture
def mix(tmp_path, documents):
    return {tmp_path / "web": 3, tmp_path / "code": 1}


@pytest.fixture
def first(mix, tmp_path):
    reshard.convert(mix=mix, output=tmp_path / "first", pack=16, total=1500, validation=20, **JOB)
    return tmp_path / "first"


def test_later_stages_get_exactly_the_other_documents(mix, first, tmp_path, out, monkeypatch):
    monkeypatch.setattr("reshard.steps.select.held_documents._BITS_IN_FILE", 64)
    second = tmp_path / "second"
    result = reshard.convert(mix=mix, output=second, after=first, total=900, validation=5, **JOB)
    assert held(second) and not held(second) & held(first)
    web_left = len(set(range(300)) - held(first))
    assert f"{web_left} of 300" in str(result)
    assert reshard.verify(second, mix=mix, after=first).compared_with_source
    with pytest.raises(reshard.UsageError, match="again"):
        reshard.verify(second, mix=mix)
    moved = (tmp_path / "web").rename(tmp_path / "moved")
    reshard.convert([tmp_path / "code", moved], output=out, after=[first, second], target_gpus=1)
    assert held(out) == set(range(420)) - held(first) - held(second)


@pytest.mark.parametrize(
    "origins_from", ["tokenized", pytest.param("first", marks=pytest.mark.slow)]
)
def test_stages_may_be_drawn_from_one_shuffled_output(mix, tmp_path, out, origins_from):
    whole, first = tmp_path / "tokenized", tmp_path / "first"
    column = {name: "origin" if name == origins_from else None for name in ("tokenized", "first")}
    job = {"target_gpus": 2, "shuffle": True}
    reshard.convert(list(mix), output=whole, source_column=column["tokenized"], **job)
    reshard.convert(whole, output=first, total=2000, pack=16, source_column=column["first"], **job)
    reshard.convert(whole, output=out, after=first, columns="input_ids", **job)
    assert held(out) == set(range(420)) - held(first) != set()


def test_an_output_that_was_converted_again_still_tells_its_documents(mix, first, tmp_path, out):
    reshard.convert(first, output=tmp_path / "again", pack=8, target_gpus=3)
    reshard.plan(list(mix), after=tmp_path / "again", target_gpus=1, output=tmp_path / "plan.json")
    reshard.convert(plan=tmp_path / "plan.json", output=out)
    assert held(out) == set(range(420)) - held(first)


@pytest.mark.slow
def test_outputs_whose_files_share_a_name_are_told_apart_by_their_sources(mix, tmp_path, out):
    outputs = {tmp_path / f"{source.name}-ids": weight for source, weight in mix.items()}
    for source, output in zip(mix, outputs, strict=True):
        reshard.convert(source, output=output, **JOB)
    first = {"mix": outputs, "output": tmp_path / "first", "total": 2000, "target_gpus": 1}
    reshard.convert(**first)
    with pytest.raises(reshard.UsageError, match="a file name that two sources share"):
        reshard.plan(list(outputs), after=first["output"], target_gpus=1)
    reshard.convert(**first, pack=16, overwrite=True)
    reshard.convert(list(outputs), output=out, after=first["output"], target_gpus=1)
    assert held(out) == set(range(420)) - held(first["output"])


@pytest.mark.parametrize("how", ["dedup", "near_dedup"])
def test_deduplication_drops_the_copies_of_held_documents_in_any_order(tmp_path, out, how):
    sources, first = [tmp_path / "new", tmp_path / "old"], tmp_path / "first"
    for source, numbers in zip(sources, [range(20, 60), range(40)], strict=True):
        rows = [{"n": n, "text": " ".join(f"w{n}x{k}" for k in range(20))} for n in numbers]
        write_rows(source / "a.jsonl", rows)
    reshard.convert(sources[1], output=first, where="n < 30", validation=4, **JOB)
    reshard.convert(sources, output=out, after=first, target_gpus=1, **{how: "text"})
    assert [row["n"] for row in read_rows(out)] == list(range(30, 60))
    counts = {step["step"]: (step["rows_in"], step["rows_out"]) for step in manifest(out)["steps"]}
    assert (counts[how.replace("_", " ")], counts["after"]) == ((80, 60), (60, 30))
    assert list(manifest(out)["splits"]) == ["train"]
    assert reshard.verify(out, against=sources, after=first).compared_with_source


@pytest.mark.parametrize("how", ["dedup", "near_dedup"])
def test_one_source_may_not_deduplicate_ahead_of_the_held_documents(tmp_path, out, how):
    write_rows(tmp_path / "raw/a.jsonl", [{"text": text} for text in "abcd"])
    reshard.convert(tmp_path / "raw", output=out, where="text < 'c'", **JOB)
    spec = tmp_path / "job.yaml"
    spec.write_text(f"sources:\n  raw: {{path: raw, {how}: text}}\ntarget_gpus: 1\n")
    with pytest.raises(reshard.UsageError, match=r"copy of an earlier stage.*top level"):
        reshard.plan(spec=spec, after=out)


@pytest.mark.parametrize("how", [{}, {"dedup": "id"}], ids=str)
def test_every_training_split_loses_its_documents_and_one_must_be_left(tmp_path, out, how):
    splits = {name: tmp_path / f"{name}.jsonl" for name in ("train", "train_gen", "test")}
    for index, path in enumerate(splits.values()):
        write_rows(path, [{"id": 4 * index + n} for n in range(4)])
    reshard.convert(split=splits, output=tmp_path / "first", where="id % 4 > 0", **JOB)
    reshard.convert(split=splits, output=out, after=tmp_path / "first", **JOB, **how)
    assert [[row["id"] for row in read_rows(out, name)] for name in splits][:2] == [[0], [4]]
    with pytest.raises(reshard.PlanError, match="nothing to train on"):
        reshard.plan(split=splits, after=[tmp_path / "first", out], target_gpus=1, **how)


def test_outputs_that_are_joined_without_weights_name_their_pieces(mix, tmp_path, out):
    outputs = [tmp_path / f"{source.name}-ids" for source in mix]
    for source, output in zip(mix, outputs, strict=True):
        reshard.convert(source, output=output, max_tokens=6, **JOB)
    reshard.convert(outputs, output=tmp_path / "first", pack=16, **JOB)
    for row in read_rows(tmp_path / "first"):
        assert row["origin"][0]["source"] == (
            "web-ids" if row["input_ids"][0] < 300 else "code-ids"
        )
    reshard.convert(list(mix), output=out, after=tmp_path / "first", target_gpus=1)
    assert held(out) == set(range(420)) - held(tmp_path / "first")


def test_a_test_split_of_the_source_stays(tmp_path, out):
    for name, count in {"train": 50, "test": 5}.items():
        write_rows(tmp_path / f"raw/{name}.jsonl", [{"id": n, name: 1} for n in range(count)])
    reshard.convert(tmp_path / "raw", output=tmp_path / "first", where="id < 10", **JOB)
    reshard.convert(tmp_path / "raw", output=out, after=tmp_path / "first", target_gpus=1)
    assert [row["id"] for row in read_rows(out)] == list(range(10, 50))
    assert len(read_rows(out, "test")) == 5


@pytest.mark.parametrize("change", [lambda lines: lines[::-1], lambda lines: lines[1:]])
def test_a_changed_source_is_refused_even_at_the_same_size(mix, first, tmp_path, change):
    path = tmp_path / "web/a.jsonl"
    path.write_text("".join(change(path.read_text().splitlines(keepends=True))))
    with pytest.raises(reshard.DataError, match=r"web/a\.jsonl has changed since"):
        reshard.plan(mix=mix, after=first, target_gpus=1)


def test_a_change_is_refused_even_if_another_stage_has_seen_it(mix, first, tmp_path, out):
    write_rows(tmp_path / "web/a.jsonl", [{"input_ids": [n]} for n in range(201)])
    reshard.convert(mix=mix, output=out, total=100, **JOB)
    with pytest.raises(reshard.DataError, match="has changed since"):
        reshard.plan(mix=mix, after=[first, out], target_gpus=1)


def test_a_compressed_file_and_a_source_in_other_files_are_changes(mix, first, tmp_path):
    paths = sorted((tmp_path / "code").iterdir())
    lines = [path.read_bytes() for path in paths]
    packed = paths[0].rename(tmp_path / "code/a.jsonl.gz")
    packed.write_bytes(gzip.compress(lines[0]))
    with pytest.raises(reshard.DataError, match=r"code/a\.jsonl\.gz has changed since"):
        reshard.plan(mix=mix, after=first, target_gpus=1)
    packed.unlink()
    paths[1].rename(tmp_path / "code/all.jsonl").write_bytes(b"".join(lines))
    with pytest.raises(reshard.DataError, match="code has none of the files"):
        reshard.plan(mix=mix, after=first, target_gpus=1)


def test_new_files_are_new_data_and_warn_only_where_old_ones_are_gone(mix, first, tmp_path, out):
    write_rows(tmp_path / "web/c.jsonl", [{"input_ids": [999]}])
    assert not codes(reshard.convert(list(mix), output=out, after=first, target_gpus=1), "warning")
    assert 999 in held(out)
    (tmp_path / "web/a.jsonl").unlink()
    assert "source-changed" in codes(reshard.plan(list(mix), after=first, target_gpus=1), "warning")
    with pytest.raises(reshard.DataError, match="None of the files"):
        reshard.plan(tmp_path / "web/c.jsonl", after=first, target_gpus=1)


def test_what_cannot_be_known_is_refused(mix, first, tmp_path, out):
    web, job = tmp_path / "web", {"target_gpus": 1, "overwrite": True}

    def halve(batch):
        return {"input_ids": batch["input_ids"][::2]}

    reshard.convert(web, output=out, **job)
    with pytest.raises(reshard.UsageError, match="records none"):
        reshard.plan(web, after=out, target_gpus=1)
    reshard.convert(web, output=out, map=halve, source_column="origin", **job)
    with pytest.raises(reshard.UsageError, match="has lost"):
        reshard.plan(web, after=out, target_gpus=1)
    with pytest.raises(reshard.UsageError, match="has lost"):
        reshard.plan(web, after=first, map=halve, target_gpus=1)
    with pytest.raises(reshard.UsageError, match="are packed"):
        reshard.plan(first, after=first, target_gpus=1)
    with pytest.raises(reshard.UsageError, match="no finished output"):
        reshard.plan(web, after=web, target_gpus=1)
    with pytest.raises(reshard.OutputError, match="lies inside"):
        reshard.convert(web, after=first, output=first, **job)


def test_an_error_can_name_a_folder_that_looks_like_a_flag(tmp_path, documents):
    with pytest.raises(reshard.UsageError, match='"x is no finished output'):
        reshard.plan(tmp_path / "web", after=tmp_path / 'a --where "x', target_gpus=1)
