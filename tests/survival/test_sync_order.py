"""A kill leaves the page cache intact, so the order of syncs is asserted from a trace."""

from pathlib import Path

import pytest
from support.common import flip, shard_paths
from support.jobs import run


class Disk:
    """Replays a trace, knowing what a power cut would keep."""

    def __init__(self):
        self.synced = set()  # Files whose content is on the disk.
        self.unsure = set()  # Names that were made or removed since their folder's last sync.

    def apply(self, call, path, source):
        if call == "fsync":
            self.synced.add(path)
            self.unsure = {name for name in self.unsure if name.parent != path}
            return
        self.unsure.add(path)
        if call == "replace":
            (self.synced.add if source in self.synced else self.synced.discard)(path)

    def holds(self, path):
        return path in self.synced and not self.unsure & {path, *path.parents}


def replay(job, disk):
    """Yields each step before it is applied."""
    for entry in job.trace:
        _, call, path = entry["step"].split(" ", 2)
        yield call, Path(path), Path(entry["source"])
        disk.apply(call, Path(path), Path(entry["source"]))


@pytest.mark.parametrize("earlier", [False, True], ids=["fresh", "overwrite"])
def test_data_reaches_the_disk_before_anything_says_that_it_has(sample, out, earlier):
    if earlier:
        run(*sample.command(out, "--workers", 2))
    old = set(out.glob("data/*"))
    job = run(*sample.command(out, "--overwrite", "--jobs", 1), faults=[])
    shards, disk, checked = set(out.glob("data/*")), Disk(), []
    card, manifest, work = out / "README.md", out / "manifest.json", out / ".reshard"
    guards = {out / f"data/{split}--unfinished.parquet" for split in ("train", "test")}
    staged = {path.stem: source for _, path, source in replay(job, Disk()) if path in shards}
    for call, path, source in replay(job, disk):
        if call == "replace" and path.parent.name == "receipts":
            needs = [staged[path.name.split(".")[0]]]
        elif call in ("replace", "unlink") and path in shards | old:
            needs = [work / "commit.json", card, *guards]
        elif call == "replace" and path == manifest:
            needs = shards
        elif call == "replace" and path == card:
            needs = [manifest, *shards] if card in disk.synced else [work / "commit.json"]
        elif call == "unlink" and path in {*guards, work / "commit.json"}:
            needs = [card, manifest, *shards]
            assert not disk.unsure & (old if path in guards else guards)
        else:
            continue
        assert all(map(disk.holds, needs)), (call, path)
        if call == "replace" and work not in path.parents:
            assert source in disk.synced, path
        checked.append(path)
    assert len(checked) == 8 + 8 + len(old) + 1 + 2 + 3


def test_a_repaired_shard_reaches_the_disk_before_it_replaces_the_damaged_one(sample, out):
    run(*sample.command(out))
    flip(shard := shard_paths(out)[1])
    job = run("verify", out, "--against", sample.source, "--repair", faults=[])
    disk = Disk()
    assert [source in disk.synced for _, path, source in replay(job, disk) if path == shard] == [
        True
    ]
    assert disk.holds(shard)
