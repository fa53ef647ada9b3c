"""CSV and plain text in an object store."""

import gzip

import pytest
from support.common import read_rows

import reshard

pytestmark = pytest.mark.usefixtures("inline")


def test_tables_in_a_bucket_give_their_rows_and_no_notes(s3, out):
    lines = [f'{n};"row\n{n}"\n' for n in range(30_000)]
    s3.put("raw/a.csv", "".join(["n;text\n", *lines[:20_000]]).encode())
    s3.put("raw/b.csv.gz", gzip.compress("".join(["n;text\n", *lines[20_000:]]).encode("utf-16")))
    s3.put("raw/notes.txt", b"These are no rows.\n")
    reshard.convert(f"{s3.root}/raw", output=out, target_gpus=3, remainder="spread")
    assert read_rows(out) == [{"n": n, "text": f"row\n{n}"} for n in range(30_000)]


def test_text_in_a_bucket_gives_its_lines(s3, out):
    source = s3.put("a.txt", "".join(f"line {n}\r\n" for n in range(30_000)).encode())
    reshard.convert(source, output=out, target_gpus=3, remainder="spread")
    assert read_rows(out) == [{"text": f"line {n}"} for n in range(30_000)]
