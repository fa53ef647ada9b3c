"""Integer arithmetic in `--add` and `--where` is exact, or the row is bad."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.common import read_rows

import reshard

pytestmark = pytest.mark.usefixtures("quick")

TABLE = pa.table(
    {
        "w": pa.array([1024], pa.int16()),
        "low": pa.array([-128], pa.int8()),
        "u": pa.array([3], pa.uint8()),
        "hash": pa.array([2**63 + 5], pa.uint64()),
        "score": pa.array([0.7], pa.float32()),
        "text": ["a * b"],
        "sizes": pa.array([[2**31 - 1, 5]], pa.list_(pa.int32())),
        "box": pa.array([{"h": 1024}], pa.struct([("h", pa.int16())])),
    }
)
EXACT = {
    "w * w": 1024**2,
    "w*box.h*w + 1": 1024**3 + 1,
    '"w" * (w - -w) /* w * w */': 2 * 1024**2,
    "u - 5": -2,
    "-low": 128,
    "abs(low)": 128,
    "0.5 + w * w": 1024**2 + 0.5,
    "w * w % 1000": 1024**2 % 1000,
    "4 * 1024 * 1024 * 1024": 2**32,
    "pow(w, 5)": 2**50,
    "length(text) * 1000000000": 5 * 10**9,
    "array_sum(sizes)": 2**31 + 4,
    "sizes[1] + sizes[u - 1]": 2**31 + 4,
    "hash + 1": 2**63 + 6,
    "CASE WHEN u > 1 AND (w + 0) * w > 0 THEN -w * w ELSE 0 END * w": -(1024**3),
    "CAST(text = 'a * b' AS SMALLINT) * w::smallint * w": 1024**2,
    "substr(text, u + 2, 1) || ' * 2'": "b * 2",
    "score * (2 * 5) >= 7": True,  # In 32 bits, as without the brackets.
}


@pytest.fixture
def source(tmp_path):
    pq.write_table(TABLE, tmp_path / "a.parquet")
    return tmp_path / "a.parquet"


def test_results_are_those_of_python(source, out):
    added = {f"c{number}": expression for number, expression in enumerate(EXACT)}
    where = "w * w = 1024 * 1024"
    reshard.convert(source, output=out, target_gpus=1, add=added, columns=list(added), where=where)
    (row,) = read_rows(out)
    assert dict(zip(EXACT, row.values(), strict=True)) == EXACT


@pytest.mark.parametrize("expression", ["n * n", "n + n + n", "-n - n - 1", "pow(n, 3)"])
@pytest.mark.parametrize("flag", ["add", "where"])
def test_what_does_not_fit_64_bits_is_a_bad_row(flag, expression, tmp_path, out):
    pq.write_table(pa.table({"n": [3, 2**62, 5]}), source := tmp_path / "b.parquet")
    job = {"add": {"x": expression}} if flag == "add" else {"where": f"{expression} <> 1"}
    with pytest.raises(reshard.DataError, match=r"row 1: .* does not fit 64 bits"):
        reshard.convert(source, output=out, target_gpus=1, **job)
    reshard.convert(source, output=out, target_gpus=1, on_error="skip", max_errors=1, **job)
    assert [row["n"] for row in read_rows(out)] == [3, 5]


def test_arithmetic_on_lists_is_exact_too(tmp_path, out):
    source = tmp_path / "a.parquet"
    pq.write_table(pa.table({"l": pa.array([[30000, 2]], pa.list_(pa.int16()))}), source)
    reshard.convert(source, output=out, target_gpus=1, add={"z": "l * l + 1"})
    assert pq.read_table(out / "data")["z"].to_pylist() == [[900_000_001, 5]]
