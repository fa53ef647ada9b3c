"""Packing keeps each answer with its prompt, keeps every label, and packs no padding."""

from itertools import accumulate, pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import manifest, read_rows, write_rows

import reshard

pytestmark = pytest.mark.usefixtures("quick")

MARKS = {
    "labels": lambda ids: [-100, -100, *ids[2:]],
    "completion_mask": lambda ids: [int(at > 1) for at in range(len(ids))],
    "assistant_masks": lambda ids: [at > 1 for at in range(len(ids))],
}


def example(number, length, *marks):
    ids = [100 * number + at for at in range(length)]
    return {"input_ids": ids, **{name: MARKS[name](ids) for name in marks}}


def pieces(out):
    """Return the documents in the packed rows of all splits, sorted by their first id."""
    found = [
        {name: values[low:high] for name, values in row.items() if name != "seq_lengths"}
        for split in manifest(out)["splits"]
        for row in read_rows(out, split)
        for low, high in pairwise(accumulate(row["seq_lengths"], initial=0))
    ]
    return sorted(found, key=lambda piece: piece["input_ids"][0])


def figures(out, name):
    return next(step for step in manifest(out)["steps"] if step["step"] == name)["figures"]


@pytest.mark.parametrize("mark", MARKS)
def test_a_row_with_labels_or_a_mask_is_never_cut(mark, tmp_path, out):
    rows = [example(n, length, mark) for n, length in enumerate([7, 11, 23, 6, 19] * 4)]
    job = {"sources": write_rows(tmp_path / "a.jsonl", rows), "output": out, "target_gpus": 1}
    with pytest.raises(reshard.PlanError, match=r"8 such rows. The longest has 23.*max_tokens=16"):
        reshard.convert(**job, pack=16)
    with pytest.raises(reshard.UsageError, match="part answers from their prompts"):
        reshard.convert(**job, pack=32, pack_method="concat")
    reshard.convert(**job, pack=16, max_tokens=16)
    assert pieces(out) == [row for row in rows if len(row["input_ids"]) <= 16]
    assert manifest(out)["packing"]["method"] == "best-fit"
    assert figures(out, "max tokens")["too_long"] == 8
    assert reshard.verify(out, against=job["sources"]).ok


@pytest.mark.parametrize("name", [*MARKS, "attention_mask"])
@pytest.mark.parametrize("values", [[1], [1, None, 1, 1]])
def test_a_row_whose_labels_or_mask_do_not_fit_is_a_bad_row(name, values, tmp_path, out):
    rows = [example(n, 4) | {name: [1] * 4} for n in range(9)]
    source = write_rows(tmp_path / "a.jsonl", [*rows, example(9, 4) | {name: values}])
    job = {"output": out, "target_gpus": 1, "pack": 8}
    with pytest.raises(reshard.DataError, match=f"row 9: `{name}`"):
        reshard.convert(source, **job)
    assert reshard.convert(source, **job, on_error="skip", max_errors=1).rejected_rows == 1
    assert [piece["input_ids"] for piece in pieces(out)] == [row["input_ids"] for row in rows]
    assert name == "attention_mask" or name in pieces(out)[0]


@pytest.mark.parametrize("options", [{}, {"columns": "input_ids,labels"}, {"max_tokens": 5}])
def test_padding_on_either_side_is_not_packed(options, tmp_path, out):
    rows, padded = [example(n + 1, 3 + n % 3, "labels") for n in range(12)], []
    for number, row in enumerate(rows):
        length, row = len(row["input_ids"]), row | {"attention_mask": [1] * len(row["input_ids"])}
        pad = [0] * (20 - length)
        padded.append({k: pad + v if number % 2 else v + pad for k, v in row.items()})
    table = pa.Table.from_pylist(padded)
    fixed = pa.schema({name: pa.list_(pa.int32(), 20) for name in table.column_names})
    pq.write_table(table.cast(fixed), source := tmp_path / "a.parquet")
    result = reshard.convert(source, output=out, target_gpus=1, pack=8, **options)
    assert pieces(out) == rows
    assert figures(out, "pack")["padding_tokens"] == 12 * 20 - 48
    assert "leaves out 192 tokens that attention_mask marks as padding" in str(result)
    assert reshard.verify(out, against=source).ok


def whole(row):
    return {"labels": row["input_ids"], "completion_mask": [1] * len(row["input_ids"])} | row


@pytest.mark.parametrize("is_packed_first", [False, True])
def test_a_mix_keeps_labels_and_trains_on_the_other_rows_whole(is_packed_first, tmp_path, out):
    corpora = {
        "chat": [example(n, 8, "labels") for n in range(6)],
        "masked": [example(n, 8, "completion_mask") for n in range(6, 12)],
        "web": [example(n, 8) for n in range(12, 18)],
    }
    mix, job = {}, {"target_gpus": 1, "pack": 16}
    for name, rows in corpora.items():
        source = write_rows(tmp_path / name / "a.jsonl", rows).parent
        if is_packed_first:
            reshard.convert(source, output=f"{source}-packed", pack_method="best-fit", **job)
        mix[f"{source}-packed" if is_packed_first else source] = 1
    reshard.convert(mix=mix, output=out, target_gpus=1, pack=None if is_packed_first else 16)
    assert pieces(out) == [whole(row) for rows in corpora.values() for row in rows]
    assert reshard.verify(out, mix=mix).ok


def test_only_the_rows_without_labels_are_cut_in_a_mix(tmp_path, out):
    chats = [example(0, 8, "labels"), example(1, 30, "labels")]
    write_rows(tmp_path / "chat.jsonl", chats)
    write_rows(tmp_path / "web.jsonl", [example(2, 20)])
    (spec := tmp_path / "job.yaml").write_text(
        "sources:\n  chat: {path: chat.jsonl, max_tokens: 16}\n  web: web.jsonl\n"
    )
    reshard.convert(spec=spec, output=out, target_gpus=1, pack=16)
    web = example(2, 20)["input_ids"]
    assert pieces(out) == [chats[0], *({"input_ids": v, "labels": v} for v in (web[:16], web[16:]))]


def test_max_tokens_takes_ids_from_a_source_a_function_or_packed_rows(tmp_path, out):
    rows = [example(n, length, "labels") for n, length in enumerate([3, 9, 4, 12, 5])]
    source, short = write_rows(tmp_path / "a.jsonl", rows), rows[::2]
    job = {"output": out, "target_gpus": 1, "max_tokens": 5, "overwrite": True}
    reshard.convert(source, **job)
    assert read_rows(out) == short
    reshard.convert(source, **job, map=lambda b: {"input_ids": [v[1:] for v in b["input_ids"]]})
    assert [len(row["input_ids"]) for row in read_rows(out)] == [2, 3, 4]
    reshard.convert(source, output=tmp_path / "packed", target_gpus=1, pack=20)
    reshard.convert(tmp_path / "packed", **job, pack=8)
    assert pieces(out) == short
    with pytest.raises(reshard.UsageError, match="counts the list `input_ids`"):
        reshard.convert(write_rows(tmp_path / "b.jsonl", [{"text": "a"}]), **job)


def test_padding_is_not_packed_when_a_source_chooses_its_columns(tmp_path, out):
    row = {"input_ids": [5, 6, 0, 0], "attention_mask": [1, 1, 0, 0]}
    write_rows(tmp_path / "a.jsonl", [row] * 4)
    (spec := tmp_path / "spec.yaml").write_text(
        "sources: {a: {path: a.jsonl, columns: [input_ids]}}"
    )
    reshard.convert(spec=spec, output=out, target_gpus=1, pack=4)
    assert read_rows(out, "train") == [{"input_ids": [5, 6, 5, 6], "seq_lengths": [2, 2]}] * 2


@pytest.mark.parametrize(
    ("name", "values", "options"),
    [
        ("labels", [[[-100, 2, 3]]], {"pack": 6}),
        ("labels", ["[-100, 2, 3]"], {"pack": 6}),
        ("labels", [[-100, 2, 3], "a"], {"pack": 6, "compat": True}),
        ("completion_mask", [[0, 1, 1], [False, True, True]], {"compat": True}),
        ("labels", [[-100, 2, 3], None], {"pack": 6}),
        ("labels", [[-100, 2, 3], None], {}),
        ("labels", [[-100, 2, 3], [-100, 2, 3], [3]], {}),
        ("completion_mask", [[1]], {}),
        ("labels", [[-100] * 3], {"pack": 6}),
        ("assistant_masks", [[0] * 3], {}),
        ("loss_mask", [[0, 0, 1]], {"pack": 4}),
        ("label", [[-100, 2, 3]], {"pack": 4}),
    ],
)
def test_labels_that_would_train_the_wrong_tokens_are_refused(name, values, options, tmp_path, out):
    rows = [{"input_ids": [1, 2, 3], name: value} for value in values * 4]
    source = write_rows(tmp_path / "a.jsonl", rows)
    with pytest.raises(reshard.ReshardError, match=f"`{name}`") as caught:
        reshard.convert(source, output=out, target_gpus=1, **options)
    assert caught.value.findings[0].code == "unusable-labels"


@pytest.mark.parametrize("labels", [[[7], [8, 9], None], [[1, 2, 4], [1, 2, 3], [1]], ["a", None]])
def test_classes_and_other_sequences_are_not_taken_for_labels_of_tokens(labels, tmp_path, out):
    rows = [{"input_ids": [1, 2, 3], "labels": each} for each in labels]
    reshard.convert(write_rows(tmp_path / "a.jsonl", rows), output=out, target_gpus=1)
    assert read_rows(out, "train") == rows


def test_packed_rows_are_not_mixed_with_others_unless_all_are_packed(tmp_path, out):
    web = write_rows(tmp_path / "web.jsonl", [example(n, 4) for n in range(8)])
    reshard.convert(web, output=tmp_path / "packed", target_gpus=1, pack=8)
    with pytest.raises(reshard.DataError, match="Some sources are packed"):
        reshard.convert(mix={tmp_path / "packed": 1, web: 1}, output=out, target_gpus=1)
