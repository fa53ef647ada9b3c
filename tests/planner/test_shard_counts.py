"""Plans, checked against a search that adds up every row of every shard count."""

import math
from itertools import permutations

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.catalogs import block, block_of_rows, catalog, file, files

from reshard.errors import PlanError
from reshard.model.options import Options
from reshard.model.units import GIB, MIB
from reshard.planner import describe_fit, make_plan

thorough = settings(max_examples=200, deadline=None)

CAP = 1_000
# Runs of rows of one size: neighbouring runs can differ a thousandfold.
row_sizes = st.lists(
    st.tuples(st.integers(1, 60), st.sampled_from([1, 7, 50, 333, CAP])), min_size=1, max_size=6
).map(lambda runs: [size for count, size in runs for _ in range(count)])
world_sizes = st.lists(st.integers(1, 4), min_size=1, max_size=2).map(tuple)


def plan_for(source, **options):
    return make_plan(catalog(train=source), Options(**options))


def counts_of(plan, split="train"):
    return [shard.stop - shard.start for shard in plan.splits[split].shards]


def codes(plan):
    return [(finding.code, finding.severity) for finding in plan.findings]


def largest(sizes, counts):
    rows = iter(sizes)
    return max(sum(next(rows) for _ in range(count)) for count in counts)


def cut(rows, shards, hold=False):
    return [rows // shards + (not hold and index < rows % shards) for index in range(shards)]


@thorough
@given(row_sizes, world_sizes, st.integers(1, 3), st.booleans())
@pytest.mark.slow
def test_the_count_is_the_smallest_multiple_that_respects_the_cap(sizes, gpus, workers, hold):
    readers = math.lcm(*gpus) * workers
    assume(len(sizes) >= readers)
    plan = plan_for(
        [file(block_of_rows(sizes))],
        target_gpus=gpus,
        workers=workers,
        max_shard_size=CAP,
        remainder="hold-out" if hold else "spread",
    )
    cuts = [cut(len(sizes), count, hold) for count in range(readers, len(sizes) + 1, readers)]
    fitting = [counts for counts in cuts if largest(sizes, counts) <= CAP]
    assert counts_of(plan) == (fitting[0] if fitting else cuts[-1])
    assert (("oversized-shard", "warning") in codes(plan)) == (not fitting)


@thorough
@given(row_sizes, world_sizes, st.integers(1, 3), st.sampled_from(["auto", "hold-out"]))
def test_every_row_is_in_exactly_one_shard_and_none_is_empty(sizes, gpus, workers, remainder):
    plan = plan_for(
        [file(block_of_rows(sizes))],
        target_gpus=gpus,
        workers=workers,
        max_shard_size=CAP,
        remainder=remainder,
    )
    shards = [shard for split in plan.splits.values() for shard in split.shards]
    assert [row for s in shards for row in range(s.start, s.stop)] == list(range(len(sizes)))
    assert all(s.bytes == sum(sizes[s.start : s.stop]) > 0 for s in shards)
    assert all(split.rows == sum(counts_of(plan, name)) for name, split in plan.splits.items())
    if "train_remainder" in plan.splits:
        assert len(set(counts_of(plan))) == 1
        assert plan.splits["train_remainder"].rows < len(counts_of(plan))
        assert all(s.bytes <= CAP for s in plan.splits["train_remainder"].shards)


def steps_by_hand(order, gpus, workers, batch, drop_last):
    rounded = math.floor if drop_last else math.ceil
    return {
        sum(rounded(sum(order[rank::gpus][worker::workers]) / batch) for worker in range(workers))
        for rank in range(gpus)
    }


@thorough
@given(
    st.integers(6, 200),
    st.sampled_from([((2,), 1, 2), ((2,), 1, 6), ((2,), 2, 4), ((3,), 2, 6), ((2, 3), 1, 6)]),
    st.integers(1, 9),
    st.booleans(),
)
def test_leftover_rows_are_spread_exactly_where_every_order_gives_equal_steps(
    rows, topology, batch, drop_last
):
    gpus, workers, shards = topology

    def is_safe(counts):
        return all(
            len(steps_by_hand(order, world, workers, batch, drop_last)) == 1
            for order in set(permutations(counts))
            for world in gpus
        )

    def planned(remainder):
        return plan_for(
            files([rows]),
            target_gpus=gpus,
            workers=workers,
            num_shards=shards,
            batch_size=batch,
            drop_last=drop_last,
            remainder=remainder,
        )

    plan = planned("auto")
    assert is_safe(counts_of(plan))
    if is_safe(cut(rows, shards)):
        assert counts_of(plan) == counts_of(planned("spread")) == cut(rows, shards)
    else:
        assert "held-out" in dict(codes(plan))
        with pytest.raises(PlanError, match="spread is not safe"):
            planned("spread")


@thorough
@given(st.integers(12, 200), world_sizes, st.integers(1, 3), st.booleans(), st.booleans())
def test_by_default_ranks_take_equal_steps_at_every_batch_size(
    rows, gpus, workers, drop_last, is_counted
):
    readers = math.lcm(*gpus) * workers
    shards = 2 * readers if is_counted and 2 * readers <= rows else None
    plan = plan_for(files([rows]), target_gpus=gpus, workers=workers, num_shards=shards)
    counts = counts_of(plan)
    assert rows - sum(counts) == (rows % len(counts) if max(gpus) > 1 else 0)
    for world in gpus:
        for batch in range(1, 10):
            assert len(steps_by_hand(counts, world, workers, batch, drop_last)) == 1


@pytest.mark.parametrize(
    ("rows", "options", "counts", "found"),
    [
        (33, {}, [8] * 4, [("held-out", "warning")]),
        (101, {}, [25] * 4, [("held-out", "note")]),
        (299, {}, [74] * 4, [("held-out", "warning")]),
        (33, {"remainder": "hold-out"}, [8] * 4, [("held-out", "note")]),
        (33, {"remainder": "spread"}, [9, 8, 8, 8], []),
        (33, {"target_gpus": (1,)}, [17, 16], []),
        (32, {}, [8] * 4, []),
    ],
)
def test_holding_out_over_a_hundredth_unasked_is_a_warning(rows, options, counts, found):
    plan = plan_for(files([rows]), **{"target_gpus": (2,), "workers": 2} | options)
    assert (counts_of(plan), codes(plan)) == (counts, found)
    assert all(f"takes {rows - sum(counts)} row" in f.message for f in plan.findings)


def test_only_train_gives_up_its_leftover_rows():
    source = catalog(train=files([103]), test=files([103]))
    plan = make_plan(source, Options(target_gpus=(4,), remainder="hold-out"))
    assert {name: counts_of(plan, name) for name in plan.splits} == {
        "train": [25] * 4,
        "train_remainder": [3],
        "test": [26, 26, 26, 25],
    }


def test_a_list_of_world_sizes_is_fitted_by_its_least_common_multiple():
    plan = plan_for(files([10_000]), target_gpus=(8, 12, 64), workers=2)
    assert len(counts_of(plan)) == 192 * 2


@pytest.mark.parametrize(("rows", "shards"), [(127, 120), (8, 8), (7, 1), (1, 1)])
def test_too_few_rows_give_the_largest_multiple_of_the_gpus_or_one_shard(rows, shards):
    plan = plan_for(files([rows]), target_gpus=(8,), workers=16)
    assert len(counts_of(plan)) == shards
    assert codes(plan)[0] == ("too-few-rows", "warning")
    assert counts_of(plan) == ([1] * shards if rows >= 8 else [rows])


@pytest.mark.parametrize(
    ("options", "rows", "words"),
    [
        ({"num_shards": 12}, 100, "--num-shards 8 or 16"),
        ({"num_shards": 16}, 10, "no shard may be empty"),
        ({"batch_size": 2}, 3, "too few to give 4 GPUs"),
        ({"node_memory": 100 * MIB}, 100, "--node-memory"),
    ],
)
def test_a_plan_that_cannot_be_met_is_refused_with_the_way_out(options, rows, words):
    with pytest.raises(PlanError, match=words):
        plan_for(files([rows]), target_gpus=(4,), workers=2, **options)


def test_dropping_every_batch_is_a_warning():
    plan = plan_for(files([40]), target_gpus=(4,), batch_size=16, drop_last=True)
    assert "an epoch has no steps" in plan.findings[0].message


def test_skew_that_needs_thousands_of_extra_shards_is_refused_and_each_cure_works():
    source = [file(block(10_000_000, 100 * MIB), block(1_000, 1_000 * MIB))]
    with pytest.raises(PlanError) as refusal:
        plan_for(source, target_gpus=(8,))
    (finding,) = refusal.value.findings
    assert finding.code == "skewed-rows"
    assert "--shuffle" in finding.fix and "--max-shard-size 1013MiB" in finding.fix
    assert len(counts_of(plan_for(source, target_gpus=(8,), shuffle=True))) == 8
    assert len(counts_of(plan_for(source, target_gpus=(8,), max_shard_size=1013 * MIB))) == 8


@thorough
@given(st.integers(1, 2_000), st.integers(4, 512), st.integers(1, 8), st.integers(1, 16))
def test_node_memory_shrinks_shards_until_the_loader_fits(gib, memory, per_node, workers):
    assume(memory * GIB / per_node / workers > 200 * MIB)
    source = catalog(train=[file(block(gib * 2**20, gib * GIB))])
    options = Options(
        target_gpus=(16,), workers=workers, node_memory=memory * GIB, gpus_per_node=per_node
    )
    plan = make_plan(source, options)
    held = per_node * workers * max(shard.bytes for shard in plan.splits["train"].shards)
    assert held < describe_fit(source, options, plan).after.memory_per_node <= memory * GIB
    assert ("loader-memory", "warning") not in codes(plan)


def test_default_shards_fit_64_gib_with_one_open_file_but_not_with_ten():
    source = catalog(train=[file(block(2**30, 1_024 * GIB))])
    options = Options(target_gpus=(8,), workers=16)
    plan = make_plan(source, options)
    after = describe_fit(source, options, plan).after
    assert not plan.findings
    assert 32 * GIB < after.memory_per_node <= 64 * GIB
    assert after.memory_with_default_shuffle > 320 * GIB
    heavy = make_plan(source, Options(target_gpus=(8,), workers=32))
    assert codes(heavy) == [("loader-memory", "warning")]


@pytest.mark.parametrize(
    ("shards", "limits"), [(10_000, []), (10_008, ["Hub"]), (100_000, ["five digits", "Hub"])]
)
def test_the_plan_says_when_it_passes_the_name_pattern_or_the_hub(shards, limits):
    plan = plan_for(files([10**6]), target_gpus=(8,), num_shards=shards, remainder="spread")
    assert len(plan.findings) == len(limits)
    assert all(words in f.message for words, f in zip(limits, plan.findings, strict=True))
