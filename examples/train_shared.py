"""What the training examples have in common: options, a tiny model and batches of bytes."""

import argparse
import gc
import json
import os
import zlib
from functools import partial
from itertools import chain
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

LENGTH = 64
PADDING = 256


def parser(description):
    options = argparse.ArgumentParser(description=description)
    options.add_argument("data", help="a folder that reshard convert wrote")
    options.add_argument("--column", default="text", help="the text to learn from")
    options.add_argument("--workers", type=int, default=2, help="as given to reshard")
    options.add_argument("--batch-size", type=int, default=8, help="as given to reshard")
    options.add_argument("--trace", type=Path, help="a folder in which to log each step's rows")
    return options


class TinyModel(nn.Module):
    """Predicts the next byte from the last one. Put your own model here."""

    def __init__(self, trace=None):
        super().__init__()
        self.layers = nn.Sequential(nn.Embedding(PADDING + 1, 16), nn.Linear(16, PADDING))
        self.trace = trace

    def forward(self, tokens, checksums):
        """Return this rank's share of the step's loss, in which every token weighs the same."""
        if self.trace:
            log_step(self.trace, checksums.tolist())
        loss, count = self.summed_loss(tokens)
        dist.all_reduce(count)
        # DDP divides the gradients by the world size.
        return {"loss": loss * dist.get_world_size() / count.clamp(min=1)}

    def summed_loss(self, tokens):
        """Return the sum of the tokens' losses, and their number."""
        logits, targets = self.layers(tokens[:, :-1]).transpose(1, 2), tokens[:, 1:]
        loss = nn.functional.cross_entropy(logits, targets, ignore_index=PADDING, reduction="sum")
        return loss, (targets != PADDING).sum()


def in_step(loader, device):
    """Yield batches until any rank runs out, so that none is left waiting."""
    for batch in chain(loader, [None]):
        ended = torch.tensor(int(batch is None), device=device)
        dist.all_reduce(ended)
        if ended:
            if batch is not None:
                print(f"Rank {dist.get_rank()} skips its last batches of this epoch.")
            return
        yield batch


def log_step(folder, checksums):
    """One line a step and one file a rank, to show who trained on which rows."""
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / f"rank-{os.getenv('RANK', '0')}.jsonl", "a") as log:
        print(json.dumps(checksums), file=log)


def collator(column):
    return partial(_collate, column)


def _collate(column, rows):
    texts = [str(row[column]).encode() for row in rows]
    tokens = [[0, *text[:LENGTH]] + [PADDING] * (LENGTH - len(text)) for text in texts]
    checksums = [zlib.crc32(text) for text in texts]
    return {"tokens": torch.tensor(tokens), "checksums": torch.tensor(checksums)}


def join_ranks():
    """Join the job that torchrun started, and return this rank's device."""
    if not torch.cuda.is_available():
        dist.init_process_group("gloo")
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    return device


def leave_ranks():
    """Call once the model is out of scope. If it outlives the process group, gloo may deadlock."""
    gc.collect()
    if dist.is_initialized():
        dist.destroy_process_group()
