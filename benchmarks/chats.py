"""Time --chat against `datasets.map` with `apply_chat_template`. Run nothing else meanwhile."""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path

from measure import in_turns

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write_chats(path: Path, size: int, turns: int) -> None:
    """Chats have 1 to `turns` questions. Their texts are cut from the help topics of Python."""
    from pydoc_data.topics import topics

    chance, text = random.Random(0), "".join(topics.values())

    def message(role: str, typical: float) -> dict[str, str]:
        length = 5 + min(int(chance.lognormvariate(typical, 0.7)), 10_000)
        start = chance.randrange(len(text) - length)
        return {"role": role, "content": text[start : start + length]}

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        while file.tell() < size:
            pairs = range(chance.randint(1, turns))
            messages = [m for _ in pairs for m in (message("user", 4.7), message("assistant", 5.8))]
            file.write(json.dumps({"messages": messages}) + "\n")


def peer(source: Path, out: Path, template: Path | None) -> None:
    """It only tokenizes, and leaves the ids in its cache. It makes no mask and writes no shards."""
    from datasets import load_dataset
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    if template:
        tokenizer.chat_template = template.read_text()

    def encode(batch: dict) -> dict:
        return {"input_ids": tokenizer.apply_chat_template(batch["messages"], return_dict=False)}

    data = load_dataset("json", data_dir=str(source), split="train", cache_dir=str(out))
    data.map(encode, batched=True, num_proc=2, remove_columns=data.column_names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir(), "reshard-bench"))
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--turns", type=int, default=8, help="The most questions in a chat.")
    parser.add_argument("--template", type=Path, help="Another template than the model's.")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", choices=["reshard", "packed", "datasets"], action="append")
    parser.add_argument("--be-peer", action="store_true", help=argparse.SUPPRESS)
    settings = parser.parse_args()
    source = settings.data / f"chats-{settings.megabytes}-{settings.turns}"
    out = settings.data / "out"
    if settings.be_peer:
        peer(source, out, settings.template)
        return
    if not source.exists():
        write_chats(source / "chats.jsonl", settings.megabytes * 10**6, settings.turns)
    convert = ["-m", "reshard", "convert", source, "-o", out, "--tokenize", MODEL, "--chat"]
    convert += ["--target-gpus", 2, "--workers", 2, "--batch-size", 2]
    convert += ["--chat-template", settings.template] if settings.template else []
    commands = {
        "reshard": convert,
        "packed": [*convert, "--max-tokens", 2048, "--pack", 2048, "--shuffle"],
        "datasets": [__file__, *sys.argv[1:], "--be-peer"],
    }
    chosen = {k: [sys.executable, *map(str, commands[k])] for k in settings.only or commands}
    print("| command | time and memory |\n|---|--:|")
    for name, measured in in_turns("chats", chosen, source, out, settings.runs).items():
        print(f"| {name} | {measured} |")


if __name__ == "__main__":
    main()
