import re

import pyarrow as pa
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from support.common import load, read_table
from support.exactness import convert, folder_of
from support.inline import in_process
from support.typed_files import FORMATS, save

import reshard

# Types, each with a strategy for its values.
PLAIN = [
    (pa.null(), st.none()),
    (pa.bool_(), st.booleans()),
    (pa.int16(), st.integers(-(2**15), 2**15 - 1)),
    (pa.uint64(), st.integers(0, 2**64 - 1)),
    (pa.float32(), st.floats(width=32)),
    (pa.float64(), st.floats()),
    (pa.string(), st.text(max_size=5)),
    (pa.large_string(), st.text(max_size=5)),
    (pa.string_view(), st.text(max_size=20)),
    (pa.binary(), st.binary(max_size=5)),
    (pa.binary(3), st.binary(min_size=3, max_size=3)),
    (pa.decimal128(6, 2), st.decimals(-999, 999, places=2)),
    (pa.date32(), st.dates()),
    (pa.timestamp("us"), st.datetimes()),
    (pa.timestamp("s"), st.integers(0, 2**32)),
    (pa.duration("ms"), st.integers(-(2**40), 2**40)),
    (pa.dictionary(pa.int8(), pa.string()), st.sampled_from(["a", "b"])),
]
NAMES = st.sampled_from(["a", "b", "a.b", "item", "element", "list", "key"])


def nullable(values):
    return st.none() | values


def containers(item):
    kind, values = item[0], nullable(item[1])
    return st.sampled_from(
        [
            (pa.list_(kind), st.lists(values, max_size=3)),
            (pa.large_list(kind), st.lists(values, max_size=3)),
            (pa.list_(kind, 2), st.lists(values, min_size=2, max_size=2)),
            (pa.map_(pa.int8(), kind), st.lists(st.tuples(st.integers(0, 2), values), max_size=2)),
        ]
    )


def structs(inner):
    return st.dictionaries(NAMES, inner, min_size=1, max_size=3).map(
        lambda fields: (
            pa.struct({name: kind for name, (kind, _) in fields.items()}),
            st.fixed_dictionaries({name: nullable(values) for name, (_, values) in fields.items()}),
        )
    )


TYPES = st.recursive(
    st.sampled_from(PLAIN), lambda inner: inner.flatmap(containers) | structs(inner), max_leaves=3
)


@st.composite
def tables(draw):
    kind, rows = draw(structs(TYPES))
    table = pa.Table.from_pylist(draw(st.lists(rows, min_size=1, max_size=8)), pa.schema(kind))
    try:
        table.validate(full=True)
    except pa.ArrowInvalid:  # Under a null struct, pyarrow may index an empty dictionary.
        reject()
    return table


def exactly(value):
    """Maps as the documentation says they are stored, and floats by their spelling."""
    if isinstance(value, tuple):
        value = {"key": value[0], "value": value[1]}
    if isinstance(value, dict):
        return {key: exactly(item) for key, item in value.items()}
    return [exactly(item) for item in value] if isinstance(value, list) else repr(value)


@pytest.mark.slow
@settings(max_examples=150)
@given(tables(), st.sampled_from(FORMATS), st.integers(1, 8), st.integers(1, 3))
def test_any_table_comes_out_unchanged(tmp_path_factory, table, name, batch_rows, gpus):
    if name.endswith("parquet") and re.search("dictionary|view", str(table.schema.types)):
        name = "a.arrows"  # pyarrow cannot always write these to Parquet when they are nested.
    source = save(tmp_path_factory.mktemp("table") / name, table, batch_rows)
    result = convert(source, target_gpus=gpus, remainder="spread")
    assert exactly(read_table(folder_of(result)).to_pylist()) == exactly(table.to_pylist())
    with in_process():
        reshard.verify(result.output, against=source)


@settings(max_examples=40)
@given(tables())
@pytest.mark.slow
def test_any_table_loads_unchanged(tmp_path_factory, table):
    out = folder_of(convert(save(tmp_path_factory.mktemp("table") / "a.arrows", table)))
    for streaming in (False, True):
        assert exactly(list(load(out, streaming=streaming)["train"])) == exactly(table.to_pylist())
