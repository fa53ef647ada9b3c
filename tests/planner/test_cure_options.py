"""Whatever a scan finds, the options of its cure give a layout with nothing left to find."""

from dataclasses import replace
from functools import partial

from hypothesis import given, settings
from hypothesis import strategies as st
from support.catalogs import block, catalog, file, files

from reshard.api.arguments import convert_command
from reshard.model.options import Inputs, Options, Source
from reshard.model.units import GIB, MIB
from reshard.planner import diagnose, make_plan
from reshard.planner.diagnosis import curing

convert_raw = partial(convert_command, Inputs((Source("raw"),)))


def as_written(split):
    """Shards as a scan would find them: in row groups of up to 4 MiB."""
    for shard in split.shards:
        rows, groups = shard.stop - shard.start, -(-shard.bytes // (4 * MIB))
        first = block(rows, shard.bytes // groups)
        yield file(first, *[block(0, shard.bytes // groups)] * (groups - 1), xxh3_128="0")


@settings(max_examples=100, deadline=None)
@given(
    st.lists(st.integers(1_000, 200_000), min_size=1, max_size=30),
    st.sampled_from([50, 3_000, 40_000]),
    st.builds(
        Options,
        target_gpus=st.sampled_from([(1,), (2,), (8,), (4, 6)]),
        workers=st.sampled_from([1, 3, 16, 32]),
        batch_size=st.none() | st.integers(1, 64),
        node_memory=st.sampled_from([None, 48 * GIB, 500 * GIB]),
    ),
)
def test_the_cure_leaves_no_warning(counts, row_size, options):
    source = catalog(train=files(counts, row_size), test=files([5, 300]))
    plan = make_plan(source, curing(source, options))
    output = catalog(**{name: as_written(plan.splits[name]) for name in ("train", "test")})
    assert [f for f in diagnose(output, options, convert_raw) if f.severity != "note"] == []


def test_the_cure_shuffles_rows_whose_skew_would_have_the_plan_refused():
    source = catalog(train=[file(block(1_000, 1_000 * MIB), block(10_000_000, 100 * MIB))])
    fixes = {finding.fix for finding in diagnose(source, Options(target_gpus=(8,)), convert_raw)}
    assert fixes == {"Run: reshard convert raw --target-gpus 8 --shuffle"}


def test_no_command_is_offered_where_none_would_run():
    source = catalog(train=files([10**6] * 3, 1_000))
    options = Options(target_gpus=(8,), workers=16, node_memory=8 * GIB)
    findings = diagnose(source, options, convert_raw)
    assert "loader-memory" in [finding.code for finding in findings]
    assert all("convert" not in f.fix and "--workers 5 or fewer" in f.fix for f in findings)
    assert not make_plan(source, replace(options, workers=5)).findings
