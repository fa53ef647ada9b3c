from support.common import documents, published, write_rows

import reshard


def test_showing_a_bucket_fetches_the_manifest_and_the_start_of_one_shard(s3, tmp_path, out, quick):
    rows = documents(4000, size=8000)
    reshard.convert(
        write_rows(tmp_path / "a.parquet", rows), output=out, target_gpus=2, remainder="spread"
    )
    for name, data in published(out).items():
        s3.put(f"out/{name}", data)
    s3.requests.clear()
    assert list(reshard.show(f"{s3.root}/out").rows) == rows[:3]
    names = {request.path.partition("/out/")[2] for request in s3.requests}
    assert names == {"manifest.json", "data/train-00000-of-00002.parquet"}

    fetched = sum(request.sent for request in s3.requests)
    assert 0 < fetched < (out / "data/train-00000-of-00002.parquet").stat().st_size / 2
