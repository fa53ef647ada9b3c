import random
from collections import Counter

import pytest
from support.common import codes, flip, manifest, published, read_rows, run, shard_paths, write_rows

import reshard
from reshard.steps.layout import sample_size

pytestmark = pytest.mark.usefixtures("quick")


@pytest.fixture
def raw(tmp_path):
    """Three corpora of 600, 200 and 50 rows. A row's `input_ids` has 1 to 60 items."""
    chance = random.Random(0)
    for name, suffix, count in (
        ("web", "jsonl.zst", 600),
        ("code", "parquet", 200),
        ("math", "jsonl", 50),
    ):
        rows = [
            {"of": name, "n": n, "input_ids": [1] * chance.randint(1, 60)} for n in range(count)
        ]
        write_rows(tmp_path / name / f"a.{suffix}", rows[:30])
        write_rows(tmp_path / name / f"b.{suffix}", rows[30:])
    return tmp_path


def mixed(raw, out, **options):
    mix = {raw / "web": 60, raw / "code": 30, raw / "math": 10}
    result = reshard.convert(mix=mix, output=out, **{"target_gpus": 2} | options)
    assert reshard.verify(out, mix=mix).compared_with_source
    return result


def uses(out, name):
    return Counter(row["n"] for row in read_rows(out) if row["of"] == name)


def test_the_default_total_is_the_largest_that_repeats_no_row(raw, out):
    mixed(raw, out, mix_by="rows")
    counts = {name: uses(out, name) for name in ("web", "code", "math")}
    assert [(len(c), max(c.values())) for c in counts.values()] == [(300, 1), (150, 1), (50, 1)]
    assert 100 < sum(n < 300 for n in counts["web"]) < 200  # The sample comes from all over it.
    assert {row["of"] for row in read_rows(out)[:60]} == {"web", "code", "math"}
    steps = manifest(out)["steps"]
    assert [s["rows_in"] for s in steps[1:]] == [s["rows_out"] for s in steps[:-1]]
    assert (steps[0]["rows_in"], steps[-1]["rows_out"]) == (850, 500)


def test_a_small_source_is_repeated_evenly_with_a_warning_past_four_times(raw, out):
    result = mixed(raw, out, mix_by="rows", total="2.2k")
    assert Counter(uses(out, "math").values()) == {4: 30, 5: 20}
    assert Counter(uses(out, "web").values()) == {2: 480, 3: 120}
    (warning,) = [f for f in result.findings if f.code == "many-repeats"]
    assert warning.message.startswith("math has 50 rows")
    figures = manifest(out)["steps"][-1]["figures"]["sources"][2]
    assert [figures[key] for key in ("available", "taken", "share", "repeats")] == [
        50,
        220,
        0.1,
        4.4,
    ]


@pytest.mark.parametrize("window", [4, 2**18])
def test_shares_of_tokens_are_met_to_within_one_row(raw, out, monkeypatch, window):
    monkeypatch.setattr(sample_size, "WINDOW", window)
    mixed(raw, out, total=20_000)
    tokens = Counter()
    for row in read_rows(out):
        tokens[row["of"]] += len(row["input_ids"])
    assert all(
        abs(tokens[k] - v) <= 30 for k, v in {"web": 12_000, "code": 6000, "math": 2000}.items()
    )


def test_validation_is_drawn_first_and_never_reaches_train(raw, out):
    mixed(raw, out, mix_by="bytes", total="1MB", validation=0.1)
    held = [(row["of"], row["n"]) for row in read_rows(out, "validation")]
    assert len(held) == len(set(held)) == 85
    assert {(row["of"], row["n"]) for row in read_rows(out)}.isdisjoint(held)


def test_a_total_alone_samples_the_dataset_by_the_seed(raw, out):
    for seed, folder in enumerate([out, raw / "other"]):
        reshard.convert(
            raw / "web", output=folder, target_gpus=1, total=70, mix_by="rows", seed=seed
        )
    assert len(uses(out, "web")) == 70 and uses(out, "web") != uses(raw / "other", "web")


def test_plan_says_it_first_and_a_repair_gives_the_same_bytes(raw, out):
    mix, plan = [f"{raw}/web=3", f"{raw}/math=1"], raw / "plan.json"
    planned = reshard.plan(mix=mix, total="9k", target_gpus=2, output=plan)
    assert reshard.convert(plan=plan, output=out).steps == planned.steps
    whole = published(out)
    flip(shard_paths(out)[1])
    (raw / "web").rename(raw / "moved")
    assert reshard.verify(out, against=[raw / "moved", raw / "math"], repair=True).repaired
    assert published(out) == whole
    with pytest.raises(reshard.UsageError, match="made from the sources web, math"):
        reshard.verify(out, against=raw / "math")


def test_plan_draws_each_source(raw):
    words = ["--mix", "web=3", "--mix", "math=1", "--mix-by", "rows", "--total", 400]
    lines = [
        line.split()
        for line in run("plan", *words, "--target-gpus", 2, cwd=raw).stdout.splitlines()
    ]
    assert ["math", "50", "100", "2.00", "25.0%"] in [line[:5] for line in lines]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mix": "web"}, "SOURCE=WEIGHT"),
        ({"mix": "web=0"}, "above 0"),
        ({"mix": "web=1", "sources": "code"}, "Other sources cannot be given beside"),
        ({"mix": "web=1", "total": "many"}, "500k"),
        ({"mix": ["web=1", "web/a.jsonl.zst=1"]}, "in both web and a"),
        ({"mix": ["web=1", "math=1"], "where": "of = 'web'"}, "math has no tokens in train"),
        ({"mix": "web=1", "columns": "n", "mix_by": "tokens"}, "Add `tokenize`"),
    ],
)
def test_a_mix_that_cannot_be_made_is_explained(raw, monkeypatch, options, message):
    monkeypatch.chdir(raw)
    with pytest.raises(reshard.ReshardError, match=message) as raised:
        reshard.plan(target_gpus=1, **options)
    assert "failed" not in codes(raised.value)


def test_each_source_is_packed_by_itself_and_packed_outputs_mix_again(tmp_path, out):
    for number, (name, rows) in enumerate([("a", 103), ("b", 31)]):
        write_rows(tmp_path / f"{name}.jsonl", [{"input_ids": [number] * 7}] * rows)
    options = {"target_gpus": 2, "total": 600}
    mix = {tmp_path / "a.jsonl": 1, tmp_path / "b.jsonl": 1}
    reshard.convert(mix=mix, output=out, pack=10, **options)
    assert reshard.verify(out, mix=mix).ok
    for name, length in (("a", 10), ("b", 10), ("b", 12)):
        packed = tmp_path / f"{name}{length}"
        reshard.convert(tmp_path / f"{name}.jsonl", output=packed, pack=length, target_gpus=1)
    again = tmp_path / "again"
    reshard.convert(mix={tmp_path / "a10": 1, tmp_path / "b10": 1}, output=again, **options)
    for folder in (out, again):
        assert (
            sorted(row["input_ids"] for row in read_rows(folder))
            == [[0] * 10] * 30 + [[1] * 10] * 30
        )
        assert [row["input_ids"] for row in read_rows(folder, "train_remainder")] == [[0], [1] * 7]
    with pytest.raises(reshard.DataError, match=r"different row lengths.*10 tokens.*12 tokens"):
        reshard.plan(mix={tmp_path / "a10": 1, tmp_path / "b12": 1}, **options)


def test_a_suggested_command_keeps_every_digit_of_a_weight(tmp_path):
    paths = [write_rows(tmp_path / f"{name}.jsonl", [{"n": 0}] * 9) for name in "ab"]
    result = reshard.scan(mix=[f"{paths[0]}=1234567", f"{paths[1]}=0.123456789"], target_gpus=4)
    fixes = " ".join(finding.fix for finding in result.findings)
    assert "a.jsonl=1234567 " in fixes and "b.jsonl=0.123456789 " in fixes


def test_packed_rows_can_be_packed_again_beside_documents(raw, out):
    reshard.convert(raw / "code", output=(packed := raw / "packed"), target_gpus=1, pack=16)
    documents = write_rows(raw / "documents.jsonl", [{"input_ids": [7] * 8}] * 40)
    mix = {packed: 1, documents: 1}
    reshard.convert(mix=mix, output=out, target_gpus=1, pack=32)
    own = [row for row in read_rows(out) if 7 in row["input_ids"]]
    assert own == [{"input_ids": [7] * 32, "seq_lengths": [8] * 4}] * 10
    shard_paths(out)[0].unlink()
    assert reshard.verify(out, mix=mix, repair=True).repaired
