"""Objects inside lists load as from each file alone, whatever the other files' structs are."""

import datetime
import json
import math

import pyarrow as pa
import pyarrow.feather
import pytest
from support.common import load, read_rows, write_rows
from support.exactness import convert, folder_of, kept, refusal, write

ASK = {"role": "user", "content": "hi"}
CALLS = [{"role": "assistant", "calls": [{"arguments": given}]} for given in ({"x": 1}, {"y": "z"})]
SCORED = {"role": "assistant", "calls": [{"arguments": {"t": 0.7, "none": None}}]}


def chats(turns):
    return [{"chat": {"turns": turns}}, {"chat": {"turns": []}}, {"chat": {"turns": None}}]


@pytest.mark.parametrize(
    ("in_json", "in_table", "name"),
    [
        ([ASK, *CALLS], [ASK], "z.parquet"),
        ([ASK, *CALLS], [ASK], "a.feather"),
        (CALLS, [SCORED], "a.parquet"),
        ([ASK], [ASK | {"name": "Ada"}], "z.parquet"),
        ([ASK, {"role": "user", "content": [{"text": "hi"}]}], [ASK], "a.parquet"),
    ],
)
def test_each_file_keeps_its_own_dicts(tmp_path, in_json, in_table, name):
    write(tmp_path / "raw/m.jsonl", chats(in_json))
    if name.endswith("parquet"):
        write_rows(tmp_path / "raw" / name, chats(in_table))
    else:
        pyarrow.feather.write_feather(
            pa.Table.from_pylist(chats(in_table)), tmp_path / "raw" / name
        )
    first, last = (in_table, in_json) if name < "m" else (in_json, in_table)
    rows = chats(first) + chats(last)
    assert list(load(folder_of(kept(tmp_path / "raw", rows)), streaming=True)["train"]) == rows


def test_an_earlier_output_with_json_text_in_a_struct_joins_in(tmp_path):
    earlier = convert(write(tmp_path / "first.jsonl", chats(CALLS)))
    (shard,) = folder_of(earlier).glob("data/*")
    write(tmp_path / "raw/a.parquet", shard.read_bytes())
    write(tmp_path / "raw/b.jsonl", chats([ASK, *CALLS]))
    assert read_rows(folder_of(convert(tmp_path / "raw"))) == chats(CALLS) + chats([ASK, *CALLS])


def test_a_value_that_the_decoder_would_alter_loads_as_text(tmp_path):
    write_rows(tmp_path / "raw/a.parquet", chats([{"score": math.nan}]))
    write(tmp_path / "raw/b.jsonl", chats([ASK]))
    row = next(iter(load(folder_of(convert(tmp_path / "raw")), streaming=True)["train"]))
    assert math.isnan(json.loads(row["chat"]["turns"][0])["score"])


def test_a_struct_that_json_cannot_hold_is_refused_with_the_way_out(tmp_path):
    dated = chats([ASK | {"sent": datetime.date(2024, 1, 2)}])
    write_rows(tmp_path / "raw/a.parquet", dated)
    write(tmp_path / "raw/b.jsonl", chats([ASK, *CALLS]))
    (error,) = refusal(tmp_path / "raw")
    assert "--type 'chat.turns[]=object'" in error.fix
    kept(tmp_path / "raw", dated + chats([ASK, *CALLS]), type={"chat.turns[]": "object"})
