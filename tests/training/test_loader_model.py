"""The loader model's predictions equal what `datasets`, DataLoader and accelerate do."""

import random

import datasets
import pytest
from accelerate.data_loader import prepare_data_loader
from datasets.distributed import split_dataset_by_node
from support.layouts import write_layout
from torch.utils.data import DataLoader, get_worker_info

from reshard.planner import loader as model
from reshard.planner.loader import Loader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def stream(folder):
    files = sorted(map(str, folder.iterdir()))
    return datasets.load_dataset("parquet", data_files=files, split="train", streaming=True)


def with_worker(rows):
    return get_worker_info().id, rows


def batches_of(data, loader, rank):
    """The (worker, rows) of each step of one rank."""
    if loader.splitter == "by-node":
        data = split_dataset_by_node(data, rank, loader.gpus)
    real = DataLoader(
        data,
        loader.batch_size,
        num_workers=loader.workers,
        drop_last=loader.drop_last,
        collate_fn=with_worker,
        multiprocessing_context="fork",
    )
    if loader.splitter == "accelerate":
        real = prepare_data_loader(real, None, loader.gpus, rank, dispatch_batches=False)
    return list(real)


def random_layout(seed, splitter):
    draw = random.Random(seed)
    gpus, workers = draw.randint(2, 4), draw.randint(1, 3)
    # In turn: files that divide among the ranks, files that do not, and fewer than the ranks.
    count = [gpus * draw.randint(1, 4), gpus * draw.randint(1, 3) + 1, gpus - 1][seed % 3]
    loader = Loader(gpus, workers, draw.randint(1, 5), seed % 2 == 1, splitter)
    # Each file is long enough to show on every rank that reads it.
    least = 2 * gpus * loader.batch_size
    return [draw.randint(least, least + 30) for _ in range(count)], loader


@pytest.mark.parametrize("splitter", ["by-node", "accelerate"])
@pytest.mark.parametrize("seed", range(12))
def test_each_worker_reads_the_predicted_files_for_the_predicted_steps(tmp_path, seed, splitter):
    files, loader = random_layout(seed, splitter)
    data = stream(write_layout(tmp_path, files))
    ranks = [batches_of(data, loader, rank) for rank in range(loader.gpus)]

    assert [len(batches) for batches in ranks] == model.steps_per_rank(files, loader)
    readers_of_first_file = 0
    for rank, batches in enumerate(ranks):
        opened = [set() for _ in range(loader.workers)]
        for worker, rows in batches:
            opened[worker].update(row["file"] for row in rows)
        assert opened == [set(at) for at in model.files_read(len(files), loader, rank)]
        assert opened.count(set()) == model.idle_workers(len(files), loader, rank)
        readers_of_first_file += 0 in set.union(*opened)
    assert readers_of_first_file == model.read_amplification(len(files), loader)
    if not loader.drop_last and splitter == "by-node":
        given = [sum(len(rows) for _, rows in batches) for batches in ranks]
        assert given == model.rows_per_rank(files, loader)


@pytest.mark.parametrize("seed", range(6))
def test_shuffled_epochs_stay_within_the_predicted_bounds(tmp_path, seed):
    files, loader = random_layout(seed, "by-node")
    data = stream(write_layout(tmp_path, files))
    data = data.shuffle(seed, buffer_size=7, max_buffer_input_shards=1)
    data.set_epoch(seed)
    steps = [len(batches_of(data, loader, rank)) for rank in range(loader.gpus)]

    fewest, most = model.step_range(files, loader)
    assert fewest <= min(steps) <= max(steps) <= most
    assert max(steps) - min(steps) <= model.most_apart(files, loader)


def test_shards_within_one_row_of_each_other_can_still_give_unequal_steps(tmp_path):
    files, loader = [9, 8, 8, 8], Loader(gpus=2, workers=2, batch_size=4)
    data = stream(write_layout(tmp_path, files))
    assert [len(batches_of(data, loader, rank)) for rank in (0, 1)] == [5, 4]
    assert model.step_range(files, loader) == (4, 5)
