"""Measure the CPU time and memory of the steps that curate text. Run nothing else meanwhile."""

import argparse
import json
import random
import re
import resource
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

NEAR = "--near-dedup text"
# Each row has a kind of input, its megabytes, and reshard's flags or the name of a peer.
ROWS = {
    "near-dedup": ("pages", 300, NEAR),
    "near-dedup-rensa": ("pages", 300, "rensa"),
    "near-dedup-datatrove": ("pages", 3, "datatrove-minhash"),
    "quality": ("pages", 300, "--quality web"),
    "quality-datatrove": ("pages", 3, "datatrove-filters"),
    "language": ("pages", 300, "--language en"),
    "all-100mb": ("pages", 100, f"--language en --quality web --dedup text {NEAR}"),
    "all-1gb": ("pages", 1000, f"--language en --quality web --dedup text {NEAR}"),
    "near-dedup-10-million": ("sentences", 770, NEAR),
    "near-dedup-one-page": ("one-page", 720, NEAR),
    "near-dedup-template": ("template", 915, NEAR),
}


def texts(kind: str) -> Iterator[str]:
    """Yield texts without end. They join short phrases from the help topics of Python."""
    from pydoc_data.topics import topics

    chance, pool = random.Random(0), re.findall(r"\b[a-z]{2,}\b", " ".join(topics.values()))

    def sentence() -> str:
        starts = (chance.randrange(len(pool) - 3) for _ in range(chance.randint(2, 5)))
        return " ".join(word for at in starts for word in pool[at : at + 3]).capitalize() + "."

    def line(sentences: int) -> str:
        return " ".join(sentence() for _ in range(sentences))

    template, recent = line(10), [line(30)]
    while True:
        if kind == "sentences":
            yield sentence()
        elif kind == "one-page":
            yield template
        elif kind == "template":
            yield f"{template}\n{line(3)}"
        elif chance.random() < 0.15:  # One page in seven is a longer copy of another.
            page = chance.choice(recent)
            yield f"{page}\n{line(chance.randint(0, page.count('.') // 2))}"
        else:
            lines = 1 + min(int(chance.lognormvariate(1.9, 0.8)), 500)
            recent = [*recent[-999:], "\n".join(line(4) for _ in range(lines))]
            yield recent[-1]


def source_for(kind: str, megabytes: int, data: Path) -> Path:
    source, rows = data / f"curation-{kind}-{megabytes}", texts(kind)
    if not source.exists():
        (draft := source.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
        for index in range(4):
            with (draft / f"part-{index}.jsonl").open("wb") as file:
                while file.tell() < megabytes * 10**6 / 4:
                    file.write(json.dumps({"text": next(rows)}).encode() + b"\n")
        draft.rename(source)
    return source


def rensa(source: Path, out: Path) -> None:
    """All rows are in memory, and a row goes as soon as it shares a band with a kept one."""
    import numpy as np
    import polars as pl
    from rensa import RMinHash, RMinHashLSH

    table, index, keep = pl.read_ndjson(source / "*.jsonl"), RMinHashLSH(0.75, 128, 16), []
    for batch in table["text"].to_frame().iter_slices(500):
        words = batch["text"].str.to_lowercase().str.extract_all(r"[\p{L}\p{N}]+")
        hashes = words.explode().hash().to_numpy()
        grams = sum(np.roll(hashes, -at) * np.uint64(2 * at + 1) for at in range(5))
        for own in np.split(grams, np.cumsum(words.list.len().to_numpy())[:-1]):
            whole = own[:-4]
            signature = RMinHash.digest_matrix_from_flat_token_hashes(
                whole, [0, len(whole)], 128, 0
            )
            keep.append(not index.insert_matrix_and_query_duplicate_flags(signature, len(keep))[0])
            if not keep[-1]:
                index.remove(len(keep) - 1)
    table.filter(pl.Series(keep)).write_parquet(out / "kept.parquet", compression_level=1)


def datatrove(is_minhash: bool, source: Path, out: Path) -> None:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline import dedup, filters, readers, writers

    def run(name: str, *steps: object, tasks: int = 1) -> None:
        LocalPipelineExecutor(list(steps), tasks, 1, logging_dir=f"{out}/logs/{name}").run()

    read, write = readers.JsonlReader(str(source)), writers.ParquetWriter(str(out))
    if is_minhash:
        run("sign", read, dedup.MinhashDedupSignature(f"{out}/1"))
        run("pair", dedup.MinhashDedupBuckets(f"{out}/1", f"{out}/2"), tasks=14)
        run("cluster", dedup.MinhashDedupCluster(f"{out}/2", f"{out}/3"))
        run("drop", read, dedup.MinhashDedupFilter(f"{out}/3"), write)
    else:
        gopher = filters.GopherQualityFilter(), filters.GopherRepetitionFilter()
        c4 = filters.C4QualityFilter(filter_no_terminal_punct=False)
        run("filter", read, *gopher, c4, filters.FineWebQualityFilter(), write)


PEERS = {
    "rensa": rensa,
    "datatrove-minhash": partial(datatrove, True),
    "datatrove-filters": partial(datatrove, False),
}


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def row(name: str, settings: argparse.Namespace) -> str:
    from measure import measure, warm

    (kind, megabytes, how), out = ROWS[name], settings.data / "out"
    source = source_for(kind, megabytes, settings.data)
    command = [sys.executable, "-m", "reshard", "convert", source, "-o", out, "--target-gpus", 8]
    command += how.split()
    if how in PEERS:
        command = [settings.peers, __file__, "--be-peer", how, source, out]
    runs, times = [], []
    for _ in range(settings.runs):
        warm(source)
        before = _children_cpu()
        runs.append(measure(list(map(str, command)), out))
        times.append(_children_cpu() - before)
    cpu, seconds = median(times), median(each.seconds for each in runs)
    figures = f"{cpu:.1f} s | {megabytes / cpu:.3g} | {seconds:.1f} s"
    return f"| `{name}` | {megabytes:,} | {figures} | {max(r.memory for r in runs) >> 20} MiB |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(ROWS))
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir(), "reshard-bench"))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument(
        "--peers",
        metavar="PYTHON",
        help="a Python with rensa, polars, datatrove, orjson, pyarrow, regex, spacy, tokenizers "
        "and xxhash<4; without it the peers' rows are left out",
    )
    parser.add_argument("--be-peer", nargs=3, help=argparse.SUPPRESS)
    settings = parser.parse_args()
    if settings.be_peer:
        peer, source, out = settings.be_peer
        Path(out).mkdir(exist_ok=True)
        PEERS[peer](Path(source), Path(out))
        return
    print("| row | MB | CPU time | MB per CPU second | time | memory |\n|---|--:|--:|--:|--:|--:|")
    for name in settings.names or ROWS:
        if settings.peers or ROWS[name][2] not in PEERS:
            print(row(name, settings), flush=True)


if __name__ == "__main__":
    main()
