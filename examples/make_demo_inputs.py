"""Write the README's other inputs beside the sample corpus: make_demo_inputs.py FOLDER

FOLDER holds `raw` and `tokenizer` from make_sample.py. It gains `saved`, a `save_to_disk` folder
whose few files do not fit a training job, and `chats.jsonl`, with a chat template for it.
"""

import json
import sys
from pathlib import Path

import datasets

TEMPLATE = "{% for m in messages %}{{ m.role }}:\n{{ m.content }}{{ eos_token }}{% endfor %}"


def main(folder: Path) -> None:
    datasets.disable_progress_bars()
    files = sorted(str(path) for path in (folder / "raw/train").iterdir())
    documents = datasets.Dataset.from_json(files, cache_dir=str(folder / "datasets-cache"))
    documents.save_to_disk(folder / "saved", num_shards=3)
    with (folder / "chats.jsonl").open("w") as chats:
        for text in documents[:8_000]["text"]:
            question, _, answer = text.partition(" ")
            turns = [("user", f"Go on from {question}."), ("assistant", answer)]
            messages = [{"role": role, "content": content} for role, content in turns]
            print(json.dumps({"messages": messages}), file=chats)
    (folder / "tokenizer/chat_template.jinja").write_text(TEMPLATE)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
