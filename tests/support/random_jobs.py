"""Conversions with random options, for comparing the bytes that two ways of running them give.

python -m support.random_jobs FOLDER COUNT [CACHE] prints one line for each job.
"""

import gzip
import hashlib
import io
import json
import random
import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from support.inline import in_process
from support.small_tokenizers import texts, write_tokenizer

import reshard

CODE = """
def upper(batch):
    size = len(batch["id"])
    return {"text": [text.upper() for text in batch["text"]], "size": [size] * size}

def twice(batch):
    return {name: [v for value in batch[name] for v in (value, value)] for name in ("id", "text")}

def fussy(batch):
    return {"third": [1 // (number % 97) for number in batch["id"]]}

def odd(batch):
    return [number % 3 != 0 for number in batch["id"]]
"""


def write_sources(folder):
    """Write the same files every time, unless they are there."""
    if (folder / "steps.py").exists():
        return
    draw, pool = random.Random(0), list(texts(500))
    rows = [{"id": n, "text": draw.choice(pool), "kind": f"k{n % 4}"} for n in range(2400)]
    lines = [json.dumps(row).encode() + b"\n" for row in rows]
    ids = [[draw.randrange(1, 99) for _ in range(draw.randrange(3, 40))] for _ in range(300)]
    labelled = [{"input_ids": own, "labels": [-100, *own[1:]]} for own in ids]
    padded = [{"input_ids": [*own, 0], "attention_mask": [*[1] * len(own), 0]} for own in ids]
    files = {
        "web/a.jsonl": b"".join(lines[:500]),
        "web/b.jsonl.gz": gzip.compress(b"".join(lines[500:1400]), mtime=0),
        "more/train.jsonl": b"".join([*lines[1400:1700], b"{oops\n"]),
        "more/test.jsonl": b"".join(lines[1700:1750]),
        "chat/a.jsonl": "".join(json.dumps(row) + "\n" for row in labelled).encode(),
        "padded/a.jsonl": "".join(json.dumps(row) + "\n" for row in padded).encode(),
        "quiz.jsonl": b"".join(lines[:9]),
    }
    for number in range(40):
        Image.new("L", (4, 4), number % 30).save(image := io.BytesIO(), "PNG")
        files[f"photos/c{number % 3}/{number}.png"] = image.getvalue()
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    (folder / "books").mkdir()
    table = pa.Table.from_pylist(rows[1750:])
    pq.write_table(table, folder / "books" / "a.parquet", row_group_size=130, compression="zstd")
    write_tokenizer(folder / "tokenizer")
    (folder / "steps.py").write_text(CODE)


def job(seed, folder):
    """Return the keywords of one conversion. Some are refused, which is compared too."""
    draw = random.Random(seed)
    choices = {
        "target_gpus": (1, [1, 2, 3]),
        "batch_size": (0.3, [2, 4]),
        "max_shard_size": (0.5, ["20KB", "35KB", "60KB"]),
        "shuffle": (0.4, [True]),
        "seed": (0.5, [1, 2]),
        "validation": (0.35, [0.1, 7]),
        "total": (0.15, [500, 3000]),
    }
    kind = draw.choices(["text", "ids", "photos"], [8, 2, 1])[0]
    if kind == "photos":
        names = ["photos"]
        choices |= {"check_media": (0.7, [True]), "dedup": (0.5, ["image"])}
    elif kind == "ids":
        names = draw.sample(["chat", "padded"], draw.choice([1, 2]))
        choices |= {"pack": (0.8, [48, 64]), "max_tokens": (0.4, [20, 30])}
    else:
        names = draw.sample(["web", "more", "books"], draw.choice([1, 1, 2, 3]))
        functions = [f"{folder}/steps.py:{name}" for name in ("upper", "twice", "fussy")]
        choices |= {
            "where": (0.3, ["id % 5 > 0", "length(text) > 50"]),
            "add": (0.15, [{"next": "id + 1"}]),
            "map": (0.3, functions),
            "filter": (0.2, [f"{folder}/steps.py:odd"]),
            "map_batch_size": (0.5, [64]),
            "dedup": (0.35, ["text", "kind,text"]),
            "decontaminate": (0.2, [folder / "quiz.jsonl"]),
            "source_column": (0.15, ["origin"]),
            "type": (0.1, [{"kind": "label"}]),
            "balance": (0.1, ["bytes"]),
        }
        if draw.random() < 0.55:
            choices |= {
                "tokenize": (1, [folder / "tokenizer"]),
                "parse_special_tokens": (1, [False]),
                "pack": (0.6, [64, 100]),
                "max_tokens": (0.2, [60]),
            }
    options = {k: draw.choice(own) for k, (odds, own) in choices.items() if draw.random() < odds}
    if "pack" in options and draw.random() < 0.3:
        options["pack_method"] = "best-fit"
    if "validation" in options and kind == "text" and draw.random() < 0.3:
        options["stratify"] = "kind"
    options |= {"on_error": "skip", "max_errors": 99}
    way = draw.random() if names[1:] else 1
    if way < 0.3:
        return options | {"mix": {folder / name: draw.choice([1, 3]) for name in names}}
    if way < 0.55 and kind == "text":
        own = [{"where": "id % 7 > 0"}, {"dedup": "text"}, {"map": functions[0]}]
        sources = {name: {"path": name, "weight": 1, **draw.choice(own)} for name in names}
        (spec := folder / f"spec-{seed}.yaml").write_text(json.dumps({"sources": sources}))
        return options | {"spec": spec}
    return options | {"sources": [folder / name for name in names]}


def outcome(options, out, **others):
    """Return the hash of each file of the output, or else the code of the refusal."""
    shutil.rmtree(out, ignore_errors=True)
    try:
        reshard.convert(output=out, **options, **others)
    except reshard.WorkerError:
        raise
    except reshard.ReshardError as error:
        return error.findings[0].code
    paths = sorted(
        path for path in out.rglob("*") if path.is_file() and ".reshard" not in path.parts
    )
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest()[:12] for path in paths}


if __name__ == "__main__":
    root, settings = Path(sys.argv[1]).resolve(), {"cache": sys.argv[3]} if sys.argv[3:] else {}
    write_sources(root / "sources")
    with in_process():
        for number in range(int(sys.argv[2])):
            print(number, outcome(job(number, root / "sources"), root / "out", **settings))
