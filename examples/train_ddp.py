"""Train with plain PyTorch DDP.

reshard convert raw -o out --target-gpus 2 --workers 2 --batch-size 8
torchrun --nproc-per-node 2 examples/train_ddp.py ./out
"""

import torch
import torch.distributed as dist
from datasets import load_dataset
from datasets.distributed import split_dataset_by_node
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from train_shared import TinyModel, collator, in_step, join_ranks, leave_ranks, parser


def main():
    options = parser(__doc__)
    options.add_argument("--epochs", type=int, default=2)
    options.add_argument("--drop-last", action="store_true", help="as given to reshard")
    args = options.parse_args()
    device = join_ranks()

    data = load_dataset(args.data, split="train", streaming=True)
    # One seed for all ranks: with seed + rank they would disagree on who reads which shard.
    # One open file in each worker: the default of ten takes several times the memory.
    data = data.shuffle(seed=0, buffer_size=1_000, max_buffer_input_shards=1)
    data = split_dataset_by_node(data, dist.get_rank(), dist.get_world_size())
    loader = DataLoader(
        data,
        args.batch_size,
        num_workers=args.workers,
        drop_last=args.drop_last,
        collate_fn=collator(args.column),
    )

    model = DistributedDataParallel(TinyModel(args.trace).to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for epoch in range(args.epochs):
        data.set_epoch(epoch)
        losses = []
        for batch in in_step(loader, device):
            loss = model(**{name: values.to(device) for name, values in batch.items()})["loss"]
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        print(f"rank {dist.get_rank()}, epoch {epoch}: {len(losses)} steps, loss {losses[-1]:.2f}")


if __name__ == "__main__":
    main()
    leave_ranks()
