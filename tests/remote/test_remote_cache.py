"""A cache may be a prefix in a bucket, and may hold the work on sources in one."""

from support.common import documents, published
from support.media_sources import lines
from support.small_tokenizers import write_tokenizer

import reshard


def test_a_bucket_keeps_the_work_on_its_sources_until_one_changes(s3, quick, tmp_path, out):
    source, cache = s3.put("raw/a.jsonl", lines(documents(50))), f"{s3.root}/cache"
    job = {"target_gpus": 1, "tokenize": write_tokenizer(tmp_path / "model"), "dedup": "text"}
    reshard.plan(source, cache=cache, **job)
    for rows in (0, 50):
        result = reshard.convert(source, output=out, cache=cache, overwrite=True, **job)
        assert [each.computed_rows for each in result.reuse] == [rows] * 3
        reshard.convert(source, output=tmp_path / "plain", overwrite=True, **job)
        assert published(out) == published(tmp_path / "plain")
        s3.put("raw/a.jsonl", lines(documents(50, start=100)))
    assert {"scan", "dedup", "tokenize"} <= {step.step for step in reshard.cache(cache).steps}
    reshard.cache(cache, prune=True, max_size=0)
    assert not s3.names("cache/")
