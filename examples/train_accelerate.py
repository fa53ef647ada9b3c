"""Train with accelerate.

reshard convert raw -o out --target-gpus 2 --workers 2 --batch-size 8
torchrun --nproc-per-node 2 examples/train_accelerate.py ./out
"""

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from datasets import load_dataset
from torch.utils.data import DataLoader
from train_shared import TinyModel, collator, in_step, leave_ranks, parser


def main():
    options = parser(__doc__)
    options.add_argument("--epochs", type=int, default=2)
    args = options.parse_args()
    accelerator = Accelerator(
        cpu=not torch.cuda.is_available(),
        # By default rank 0 reads everything and sends the others their batches.
        dataloader_config=DataLoaderConfiguration(dispatch_batches=False),
    )

    data = load_dataset(args.data, split="train", streaming=True)
    data = data.shuffle(seed=0, buffer_size=1_000, max_buffer_input_shards=1)
    # No split_dataset_by_node: `prepare` splits the shards, and splitting twice skips rows.
    loader = DataLoader(
        data, args.batch_size, num_workers=args.workers, collate_fn=collator(args.column)
    )

    model = TinyModel(args.trace)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    for epoch in range(args.epochs):
        loader.set_epoch(epoch)
        losses = []
        for batch in in_step(loader, accelerator.device):
            loss = model(**batch)["loss"]
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        rank = accelerator.process_index
        print(f"rank {rank}, epoch {epoch}: {len(losses)} steps, loss {losses[-1]:.2f}")


if __name__ == "__main__":
    main()
    leave_ranks()
