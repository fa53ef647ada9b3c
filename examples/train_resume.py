"""Train with DDP, and resume in the middle of an epoch with torchdata's StatefulDataLoader.

reshard convert raw -o out --target-gpus 2 --workers 2 --batch-size 8 --shuffle
torchrun --nproc-per-node 2 examples/train_resume.py ./out --stop-after 5
torchrun --nproc-per-node 2 examples/train_resume.py ./out

Resume with the same numbers of GPUs and workers.
"""

from pathlib import Path

import torch
import torch.distributed as dist
from datasets import load_dataset
from datasets.distributed import split_dataset_by_node
from torch.nn.parallel import DistributedDataParallel
from torchdata.stateful_dataloader import StatefulDataLoader
from train_shared import TinyModel, collator, in_step, join_ranks, leave_ranks, parser


def save(path, epoch, step, model, optimizer, loader):
    """One file with every rank's place in the data, so that they always resume from one step."""
    places = [None] * dist.get_world_size()
    dist.all_gather_object(places, loader.state_dict())
    if dist.get_rank() == 0:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        partial = path.with_suffix(".partial")
        torch.save({"epoch": epoch, "step": step, "loaders": places, **state}, partial)
        partial.replace(path)


def restore(path, model, optimizer, loader):
    """The epoch and the step to go on from."""
    if not path.exists():
        return 0, 0
    state = torch.load(path, map_location="cpu")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    loader.load_state_dict(state["loaders"][dist.get_rank()])
    return state["epoch"], state["step"]


def train(args, device):
    # No shuffle(): a checkpoint does not hold its buffer, so those rows would be lost. The rows
    # were shuffled by reshard, and set_epoch gives each epoch another order of shards.
    data = load_dataset(args.data, split="train", streaming=True)
    data = split_dataset_by_node(data, dist.get_rank(), dist.get_world_size())
    loader = StatefulDataLoader(
        data, args.batch_size, num_workers=args.workers, collate_fn=collator(args.column)
    )

    model = DistributedDataParallel(TinyModel(args.trace).to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    first_epoch, step = restore(args.checkpoint, model, optimizer, loader)
    for epoch in range(first_epoch, args.epochs):
        data.set_epoch(epoch)
        for batch in in_step(loader, device):
            model(**{name: values.to(device) for name, values in batch.items()})["loss"].backward()
            optimizer.step()
            optimizer.zero_grad()
            step += 1
            if step % args.save_every == 0 or step == args.stop_after:
                save(args.checkpoint, epoch, step, model, optimizer, loader)
            if step == args.stop_after:
                return step
    return step


def main():
    options = parser(__doc__)
    options.add_argument("--epochs", type=int, default=2)
    options.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    options.add_argument("--save-every", type=int, default=100, help="steps")
    options.add_argument("--stop-after", type=int, help="save and stop at this step")
    args = options.parse_args()
    step = train(args, join_ranks())
    print(f"rank {dist.get_rank()} stopped after step {step}")


if __name__ == "__main__":
    main()
    leave_ranks()
