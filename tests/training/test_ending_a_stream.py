"""The demo's last script ends well, however late pyarrow's threads are."""

import subprocess
import sys

from support.common import ROOT, documents, write_rows

import reshard

# Runs a script with every buffer of a shard freed late, as it is now and then on a busy machine.
FREEING_LATE = """
import builtins, io, runpy, sys, time

class LateBytes(bytes):
    def __del__(self, sleep=time.sleep):
        for _ in range(200):
            sleep(0.001)

class Shard(io.FileIO):
    def read(self, size=-1):
        print("read a shard", file=sys.stderr)
        return LateBytes(super().read(size))

def open_shards(path, *args, real_open=open, **options):
    return Shard(path) if str(path).endswith(".parquet") else real_open(path, *args, **options)

builtins.open = open_shards
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_the_loading_example_exits_0_while_pyarrow_still_frees_a_buffer(tmp_path):
    write_rows(tmp_path / "raw/a.jsonl", documents(5))
    reshard.convert(tmp_path / "raw", output=tmp_path / "out", target_gpus=1, workers=1)
    command = [sys.executable, "-c", FREEING_LATE, ROOT / "examples/load.py", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "read a shard" in done.stderr
    assert (done.returncode, done.stdout) == (0, "train: 5 rows; num_shards is 1\n"), done.stderr
