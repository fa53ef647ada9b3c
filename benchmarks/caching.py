"""Time tokenizing jobs with a cold cache, a warm one and none. Run nothing else meanwhile."""

import argparse
import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median
from subprocess import DEVNULL, run

from measure import Measured, measure, warm
from peers import TOKENIZER
from run import source_for


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir(), "reshard-bench"))
    parser.add_argument("--runs", type=int, default=3)
    settings = parser.parse_args()
    source = source_for("jsonl-zst", 1000, settings.data)
    out, cache, tokens = (settings.data / name for name in ("out", "cache", "tokenized"))

    def command(*words: object) -> list[str]:
        return [sys.executable, "-m", "reshard", *map(str, words), "--target-gpus", "16"]

    text = [source, "--tokenize", TOKENIZER, "--shuffle"]
    convert, cached = ["convert", *text, "-o", out], ["--cache", cache]
    run(command("convert", *text[:3], "-o", tokens, "--overwrite"), check=True, stdout=DEVNULL)
    jobs = {
        "convert, no cache": command(*convert, "--pack", 2048),
        "convert, cold": command(*convert, *cached, "--pack", 2048),
        "convert, warm, another length": command(*convert, *cached, "--pack", 1024),
        "packing a tokenized output": command(
            "convert", tokens, "-o", out, "--pack", 1024, "--shuffle"
        ),
        "convert, warm, with a validation split": command(
            *convert, *cached, "--pack", 2048, "--validation", 0.01
        ),
        "plan, cold": command("plan", *text, *cached, "--pack", 2048),
        "plan, warm": command("plan", *text, *cached, "--pack", 2048),
    }
    found: dict[str, list[Measured]] = defaultdict(list)
    for _ in range(settings.runs):
        for name, words in jobs.items():
            if "cold" in name:
                shutil.rmtree(cache, ignore_errors=True)
            warm(tokens if "tokenized" in name else source)
            found[name].append(measure(words, out))
    print("| command | time and memory |\n|---|--:|")
    for name, runs in found.items():
        seconds, memory = median(each.seconds for each in runs), max(each.memory for each in runs)
        print(f"| {name} | {Measured(seconds, memory, 0)} |")
    print(f"The cache has {sum(path.stat().st_size for path in cache.rglob('*')):,} bytes.")


if __name__ == "__main__":
    main()
