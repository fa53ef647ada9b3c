"""Train with the Transformers Trainer.

reshard convert raw -o out --target-gpus 2 --workers 2 --batch-size 8
torchrun --nproc-per-node 2 examples/train_trainer.py ./out --max-steps STEPS

A stream has no length, so give the epochs times the steps that reshard printed.
"""

from itertools import count

import torch
import torch.distributed as dist
from datasets import load_dataset
from datasets.distributed import split_dataset_by_node
from torch.utils.data import DataLoader, IterableDataset
from train_shared import TinyModel, collator, in_step, leave_ranks, parser
from transformers import Trainer, TrainingArguments


class Epochs(IterableDataset):
    """The batches of every epoch, as one stream.

    The Trainer resumes a stream by skipping batches, and would start a second epoch over.
    """

    def __init__(self, loader, device):
        self.loader, self.device = loader, device

    def __iter__(self):
        for epoch in count():
            self.loader.dataset.set_epoch(epoch)
            batches = in_step(self.loader, self.device)
            yield next(batches)  # An epoch with no batch is an error, and not an endless loop.
            yield from batches


class EpochsTrainer(Trainer):
    def get_train_dataloader(self):
        return DataLoader(self.train_dataset, batch_size=None)  # These are batches already.


@torch.no_grad()
def evaluate(model, args, device):
    """Score every token once. The ranks meet only at the end, so unequal steps cannot hang."""
    files = {args.eval_split: f"{args.data}/data/{args.eval_split}-*.parquet"}
    rows = load_dataset("parquet", data_files=files, split=args.eval_split)
    mine = range(dist.get_rank(), len(rows), dist.get_world_size())
    totals = torch.zeros(2, dtype=torch.double, device=device)
    for batch in DataLoader(rows, args.batch_size, sampler=mine, collate_fn=collator(args.column)):
        totals += torch.stack(model.summed_loss(batch["tokens"].to(device)))
    dist.all_reduce(totals)
    if dist.get_rank() == 0:
        print(f"{args.eval_split}: loss {totals[0] / totals[1]:.4f} over {totals[1]:.0f} tokens")


def main():
    options = parser(__doc__)
    options.add_argument("--max-steps", type=int, required=True)
    options.add_argument("--output-dir", default="trainer-output")
    options.add_argument("--resume", help="a checkpoint's folder to go on from")
    options.add_argument("--eval-split", help="a split to evaluate on after training")
    args = options.parse_args()
    settings = TrainingArguments(
        args.output_dir,
        max_steps=args.max_steps,
        learning_rate=0.01,
        per_device_train_batch_size=args.batch_size,
        use_cpu=not torch.cuda.is_available(),
        report_to="none",
    )

    data = load_dataset(args.data, split="train", streaming=True)
    data = data.shuffle(seed=0, buffer_size=1_000, max_buffer_input_shards=1)
    data = split_dataset_by_node(data, settings.process_index, settings.world_size)
    loader = DataLoader(
        data, args.batch_size, num_workers=args.workers, collate_fn=collator(args.column)
    )

    model = TinyModel(args.trace)
    trainer = EpochsTrainer(model, settings, train_dataset=Epochs(loader, settings.device))
    trainer.train(resume_from_checkpoint=args.resume)
    if args.eval_split:
        evaluate(model.eval(), args, settings.device)


if __name__ == "__main__":
    main()
    leave_ranks()
