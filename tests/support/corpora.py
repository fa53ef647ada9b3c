"""Corpora of token ids in which every id says which document it belongs to."""

import random

from support.common import manifest, read_rows, write_rows

SIZES = {"web": 300, "code": 120, "math": 6}


def write_corpora(folder, sizes=SIZES):
    """Write two files for each source. Return each document's origin and ids, by its number."""
    draw, documents = random.Random(0), []
    for source, size in sizes.items():
        for name, count in {"a.jsonl": size - size // 3, "b.jsonl": size // 3}.items():
            rows = []
            for row in range(count):
                ids = [len(documents)] * draw.choice([1, 3, 7, 16, 40])
                rows.append({"input_ids": ids})
                documents.append(({"source": source, "file": f"{source}/{name}", "row": row}, ids))
            if rows:
                write_rows(folder / source / name, rows)
    return documents


def held(out, *splits):
    """The numbers of the documents in some splits of an output, or in all of them."""
    names = splits or manifest(out)["splits"]
    return {number for name in names for row in read_rows(out, name) for number in row["input_ids"]}
