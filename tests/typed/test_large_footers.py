"""A footer that pyarrow gets in parts gives the rows that the whole one does."""

from datetime import datetime, timedelta

import pytest
from support.common import documents, flip, published, read_rows, write_rows

import reshard
from reshard.formats.parquet import footer

pytestmark = pytest.mark.usefixtures("quick")
ROWS = [
    row | {"at": datetime(1500, 1, 1) + timedelta(days=row["id"])}
    for row in documents(1200, size=4000)
]


@pytest.mark.parametrize(
    "settings",
    [
        {"row_group_size": 7},
        {"row_group_size": 100, "compression": "zstd"},
        {"row_group_size": 100, "use_deprecated_int96_timestamps": True},
    ],
    ids=["encoded", "copied", "int96"],
)
def test_the_shards_are_the_same(tmp_path, out, monkeypatch, settings):
    source = write_rows(tmp_path / "a.parquet", ROWS, **settings)
    reshard.convert(source, output=tmp_path / "whole", target_gpus=3, remainder="spread")
    monkeypatch.setattr(footer, "PART_BYTES", 2000)
    reshard.convert(source, output=out, target_gpus=3, remainder="spread")
    assert read_rows(out) == ROWS and published(out) == published(tmp_path / "whole")


@pytest.mark.slow
def test_a_damaged_footer_is_refused_or_changes_no_row(tmp_path, monkeypatch):
    monkeypatch.setattr(footer, "PART_BYTES", 1000)
    rows, refused = documents(60), 0
    whole = write_rows(tmp_path / "a.parquet", rows, row_group_size=3).read_bytes()
    length = int.from_bytes(whole[-8:-4], "little")
    for offset in range(len(whole) - length + 100, len(whole) - 600, 53):
        (source := tmp_path / f"{offset}.parquet").write_bytes(whole)
        flip(source, offset)
        try:
            reshard.convert(source, output=tmp_path / str(offset), target_gpus=1)
            assert read_rows(tmp_path / str(offset)) == rows
        except reshard.DataError as error:
            assert error.findings[0].code == "corrupt"
            refused += 1
    assert refused > 5
