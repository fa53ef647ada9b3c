"""One job that uses every costly step, to be run on each executor and compared with a local run."""

import json
import random

from support.common import write_rows
from support.inline import in_process
from support.remote_corpus import hashes
from support.small_tokenizers import write_tokenizer

import reshard

CODE = "def titled(batch):\n    return {'text': [text.title() for text in batch['text']]}\n"


class WholeJob:
    """Its sources lie in a bucket. Its code and tokenizer lie in `folder`, on the driver alone."""

    def __init__(self, bucket, folder):
        chance, self._bucket, self._folder = random.Random(0), bucket, folder
        words = [chance.randbytes(3).hex() for _ in range(300)]
        for name, files in {"web": ["a.jsonl.zst", "b.parquet"], "code": ["a.jsonl"]}.items():
            for file in files:
                rows = [{"text": " ".join(chance.choices(words, k=30))} for _ in range(300)]
                others = [{"text": f"{rows[0]['text']} more"}, {"text": "ha " * 30}]
                path = write_rows(folder / name / file, rows + rows[:20] + others)
                bucket.put(f"whole/{name}/{file}", path.read_bytes())
        (folder / "code.py").write_text(CODE)
        self._options = {
            "map": f"{folder}/code.py:titled",
            "map_batch_size": 200,
            "quality": "repetition",
            "dedup": "text",
            "near_dedup": "text",
            "tokenize": str(write_tokenizer(folder / "tokenizer")),
            "pack": 128,
            "total": "50k",
            "target_gpus": 3,
        }

    def words(self):
        root = f"{self._bucket.root}/whole"
        spec = {"mix": {f"{root}/web": 3, f"{root}/code": 1}, "output": f"{root}-out"}
        (self._folder / "job.yaml").write_text(json.dumps(spec | self._options))
        return ["convert", "--spec", self._folder / "job.yaml"]

    def local_hashes(self):
        mix, out = {self._folder / "web": 3, self._folder / "code": 1}, self._folder / "out"
        with in_process():
            assert reshard.convert(mix=mix, output=out, **self._options).duplicate_rows == 60
        return hashes(out)
