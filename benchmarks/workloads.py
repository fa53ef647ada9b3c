"""Seeded inputs. Each function fills a folder with about `size` decoded bytes."""

import io
import json
import random
import sysconfig
import tarfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from isal import igzip
from peers import SEQUENCE, TOKENIZER

UNEVEN = np.array([33, 4, 22, 3, 12, 18, 8]) / 100  # Each file's share of the data.
QUESTIONS = 10_000


@cache
def real_text() -> str:
    """Return Python's standard library. Made-up words would compress and tokenize differently."""
    root = Path(sysconfig.get_path("stdlib"))
    files = sorted([*root.glob("*.py"), *root.glob("*/*.py")])
    wanted = (path for path in files if path.parent.name not in ("test", "site-packages"))
    return "".join(path.read_text("utf-8", "replace") for path in wanted)


def pages(seed: int, size: float) -> Iterator[dict]:
    chance, text = np.random.default_rng(seed), real_text()
    while size > 0:
        length = 50 + min(int(chance.lognormal(7.6, 1)), 400_000)
        start = int(chance.integers(len(text) - length))
        size -= length + 190
        yield {
            "id": chance.bytes(20).hex(),
            "text": text[start : start + length],
            "url": f"https://host-{chance.integers(40_000)}.example/{chance.bytes(5).hex()}",
            "date": f"2025-{chance.integers(1, 13):02}-{chance.integers(1, 29):02}T00:00:00Z",
            "meta": {
                "lang": "en",
                "score": int(chance.integers(10**6)) / 10**6,
                "tokens": length // 4,
            },
        }


def jsonl(folder: Path, size: int, suffix: str = "", shares=UNEVEN) -> None:
    openers = {".gz": partial(igzip.open, mode="wb", compresslevel=3), "": partial(open, mode="wb")}
    opener = openers.get(suffix, partial(pa.output_stream, compression="zstd", buffer_size=2**22))
    for index, share in enumerate(shares):
        with opener(folder / f"part-{index:05}.jsonl{suffix}") as sink:
            for page in pages(index, size * share):
                sink.write(f"{json.dumps(page, ensure_ascii=False)}\n".encode())


def tenfold(folder: Path, size: int) -> None:
    """The same zstd files under ten names each, which takes no more room than one."""
    jsonl(folder, size, ".zst")
    for path in sorted(folder.iterdir()):
        for copy in range(1, 10):
            path.with_name(f"copy-{copy}-{path.name}").hardlink_to(path)


def csv_pages(folder: Path, size: int, shares=UNEVEN) -> None:
    """Web pages, whose cells hold quotes and line breaks."""
    for index, share in enumerate(shares):
        table = pa.Table.from_pylist(list(pages(index, size * share))).flatten()
        pyarrow.csv.write_csv(table, folder / f"part-{index}.csv")


def csv_numbers(folder: Path, size: int) -> None:
    """Short rows, with a few words and seven numbers."""
    for index, share in enumerate(UNEVEN):
        chance, rows = np.random.default_rng(index), int(size * share / 100)
        text, starts = real_text(), chance.integers(len(real_text()) - 40, size=rows).tolist()
        columns = {"id": np.arange(rows), "text": [text[start : start + 40] for start in starts]}
        columns |= {f"count{n}": chance.integers(10**5, size=rows) for n in range(3)}
        columns |= {f"score{n}": chance.integers(10**6, size=rows) / 1000 for n in range(3)}
        pyarrow.csv.write_csv(pa.table(columns), folder / f"part-{index}.csv")


def parquet(folder: Path, size: int, group_rows: int, codec: str, shares=UNEVEN) -> None:
    for index, share in enumerate(shares):
        table = pa.Table.from_pylist(list(pages(index, size * share)))
        pq.write_table(table, folder / f"part-{index}.parquet", group_rows, compression=codec)


def tokens(folder: Path, size: int) -> None:
    """Rows of GPT-2's ids for the real text, each from a random place in it."""
    from tokenizers import Tokenizer

    lines = real_text().splitlines(keepends=True)
    passages = ["".join(lines[start : start + 1000]) for start in range(0, len(lines), 1000)]
    encodings = Tokenizer.from_pretrained(TOKENIZER).encode_batch(passages)
    stream = np.concatenate([encoding.ids for encoding in encodings]).astype(np.int32)
    for index, share in enumerate(UNEVEN):
        rows = int(size * share / 4 / SEQUENCE)
        starts = np.random.default_rng(index).integers(len(stream) - SEQUENCE, size=rows)
        ids = np.concatenate([stream[start : start + SEQUENCE] for start in starts])
        lists = pa.ListArray.from_arrays(np.arange(0, len(ids) + 1, SEQUENCE, np.int32), ids)
        table = pa.table({"input_ids": lists})
        with pa.ipc.new_stream(folder / f"part-{index}.arrow", table.schema) as sink:
            sink.write_table(table, 1000)


def images(folder: Path, size: int) -> None:
    """Noise in place of JPEG files, which do not compress either."""
    import datasets

    chance = np.random.default_rng(0)
    sizes = chance.integers(20_000, 200_000, size // 110_000)
    columns = {
        "image": [{"bytes": chance.bytes(n), "path": f"{i}.jpg"} for i, n in enumerate(sizes)],
        "label": chance.integers(1000, size=len(sizes)),
    }
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(1000))
    train = datasets.Dataset.from_dict(columns, features)
    datasets.DatasetDict(train=train).save_to_disk(folder, num_shards={"train": 3})


def photos(size: float, seed: int = 0) -> Iterator[bytes]:
    """Noise with the start and the end of a JPEG file."""
    chance = np.random.default_rng(seed)
    for length in chance.integers(20_000, 200_000, int(size // 110_000)):
        yield b"\xff\xd8\xff\xe0" + chance.bytes(length) + b"\xff\xd9"


def image_folder(folder: Path, size: int) -> None:
    for index, photo in enumerate(photos(size)):
        path = folder / f"class-{index % 100:03}" / f"{index:07}.jpg"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(photo)


def webdataset(folder: Path, size: int) -> None:
    for index, share in enumerate(UNEVEN):
        with tarfile.open(folder / f"part-{index}.tar", "w") as archive:
            captions = pages(index, float("inf"))
            for row, photo in enumerate(photos(size * share, index)):
                page = next(captions)
                caption, facts = page.pop("text")[:200].encode(), json.dumps(page).encode()
                for suffix, data in (("jpg", photo), ("json", facts), ("txt", caption)):
                    member = tarfile.TarInfo(f"{index}{row:07}.{suffix}")
                    # The webdataset library writes such times, each of which takes a pax header.
                    member.size, member.mtime = len(data), 1_700_000_000.5
                    archive.addfile(member, io.BytesIO(data))


def wide(folder: Path, size: int, columns: int = 2000) -> None:
    for index, share in enumerate(UNEVEN):
        chance, rows = np.random.default_rng(index), int(size * share / 8 / columns)
        table = pa.table({f"c{i}": chance.integers(1000, size=rows) for i in range(columns)})
        pq.write_table(table, folder / f"part-{index}.parquet")


def repeats(folder: Path, size: int) -> None:
    """Web pages, of which a fifth have the text of some page before them."""
    chance, texts = np.random.default_rng(0), []
    for index, share in enumerate(UNEVEN):
        columns = pa.Table.from_pylist(list(pages(index, size * share))).to_pydict()
        start = len(texts)
        for text in columns["text"]:
            is_copy = texts and chance.integers(5) == 0
            texts.append(texts[chance.integers(len(texts))] if is_copy else text)
        table = pa.table(columns | {"text": texts[start:]})
        pq.write_table(table, folder / f"part-{index}.parquet", 1000, compression="zstd")


def short_keys(folder: Path, size: int) -> None:
    """Keys of about 10 bytes, from twice as many as there are rows, so that a fifth repeat."""
    for index, share in enumerate(UNEVEN):
        keys = np.random.default_rng(index).integers(size // 5, size=round(size * share / 10))
        table = pa.table({"text": pa.array(keys).cast(pa.string())})
        pq.write_table(table, folder / f"part-{index}.parquet", 100_000, compression="zstd")


def questions(folder: Path, _size: int) -> None:
    """Questions of 50 words. One in a hundred is taken from the text that pages are cut from."""
    chance, words = np.random.default_rng(0), real_text().split()
    places = chance.integers(len(words) - 50, size=(QUESTIONS, 50))
    places[::100] = places[::100, :1] + np.arange(50)
    texts = [" ".join(words[place] for place in row) for row in places.tolist()]
    pq.write_table(pa.table({"question": texts}), folder / "test.parquet")


def chats(folder: Path, size: int) -> None:
    """Conversations in which the assistant calls some of 200 tools, each with its own arguments."""
    for index, share in enumerate(UNEVEN):
        chance = random.Random(index)
        with open(folder / f"part-{index}.jsonl", "w") as sink:
            while sink.tell() < size * share:
                turns = [m for _ in range(chance.randint(1, 4)) for m in _turn(chance)]
                print(json.dumps({"id": chance.randbytes(8).hex(), "messages": turns}), file=sink)


def _turn(chance: random.Random) -> Iterator[dict]:
    def text(length: int) -> str:
        start = chance.randrange(len(real_text()) - 2 * length)
        return real_text()[start : start + chance.randint(length // 4, 2 * length)]

    yield {"role": "user", "content": text(200)}
    if chance.random() < 0.5:
        tool, call = chance.randrange(200), chance.randbytes(6).hex()
        arguments = {f"query_{tool}": text(30), f"limit_{tool % 7}": chance.randrange(100)}
        if tool % 3 == 0:
            arguments["threshold"] = round(chance.random(), 2)
        function = {"name": f"tool_{tool}", "arguments": arguments}
        calls = [{"id": call, "type": "function", "function": function}]
        yield {"role": "assistant", "content": None, "tool_calls": calls}
        yield {"role": "tool", "tool_call_id": call, "content": text(300)}
    yield {"role": "assistant", "content": text(600)}


WORKLOADS = {
    "jsonl-zst": partial(jsonl, suffix=".zst"),
    "jsonl-gz": partial(jsonl, suffix=".gz"),
    "parquet-small-groups": partial(parquet, group_rows=1000, codec="zstd"),
    "parquet-giant-groups": partial(parquet, group_rows=10**8, codec="snappy"),
    "tokens": tokens,
    "images": images,
    "wide": wide,
    "tiny-files": partial(jsonl, shares=[1 / 20_000] * 20_000),
    "jsonl-zst-tenfold": tenfold,
    "one-jsonl-zst": partial(jsonl, suffix=".zst", shares=[1]),
    "one-row-group": partial(parquet, group_rows=10**8, codec="snappy", shares=[1]),
    "csv": csv_pages,
    "one-csv": partial(csv_pages, shares=[1]),
    "csv-numbers": csv_numbers,
    "chat": chats,
    "image-folder": image_folder,
    "webdataset": webdataset,
    "repeats": repeats,
    "short-keys": short_keys,
    "questions": questions,
}
