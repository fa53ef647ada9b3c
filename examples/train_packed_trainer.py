"""Train on packed rows with the Transformers Trainer.

reshard convert raw -o out --pack 32 --shuffle --target-gpus 2 --workers 2 --batch-size 4

That command puts this script in out/README.md, with the numbers of your data in it.
"""

# pip install datasets torch transformers accelerate
# Start this script with torchrun. The shards suit a world size of 2.
import gc
import os
from itertools import chain, count

import torch
import torch.distributed as dist
from datasets import load_dataset
from datasets.distributed import split_dataset_by_node
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, IterableDataset
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

rank, world = int(os.getenv("RANK", 0)), int(os.getenv("WORLD_SIZE", 1))
device = int(os.getenv("LOCAL_RANK", 0)) if torch.cuda.is_available() else "cpu"


def collate(rows):
    """Join the rows into one sequence. position_ids keep documents apart.

    Some models ignore them, such as Mamba. The recipe `train` checks yours.
    """
    ids = torch.tensor([[token for row in rows for token in row["input_ids"]]])
    lengths = [length for row in rows for length in row["seq_lengths"]]
    positions = torch.cat([torch.arange(length) for length in lengths])[None]
    labels = ids.clone()
    labels[positions == 0] = -100  # A document's first token is not predicted.
    # With a cache or an attention_mask, documents would see each other.
    inputs = {"input_ids": ids, "position_ids": positions, "use_cache": False}
    return inputs | {"labels": labels}


data = load_dataset("./out", split="train", streaming=True)
# The rows are already shuffled: no shuffle buffer, so resuming is exact.
# Every epoch has the same batches. For new ones, see the recipe `epochs`.
data = split_dataset_by_node(data, rank, world)
loader = DataLoader(data, batch_size=4, num_workers=2, collate_fn=collate)


def in_step(loader):
    """Yield batches until any rank runs out, so that none is left waiting."""
    for step, batch in enumerate(chain(loader, [None])):
        ended = torch.tensor(int(batch is None), device=device)
        if dist.is_initialized():
            dist.all_reduce(ended)
        if ended:
            assert step, "A rank has no batch. Use fewer GPUs or more rows."
            return
        yield batch


def new_model():
    """Put your own causal language model here.

    On GPUs, load it with attn_implementation="flash_attention_2" and dtype=torch.bfloat16.
    """
    tiny = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    config = LlamaConfig(vocab_size=100, num_attention_heads=2, **tiny)
    config.max_position_embeddings = 32
    return LlamaForCausalLM(config)


def check_isolation(model):
    """Stop if a document's logits depend on the document before it, however slightly."""
    row = dict.fromkeys(data.column_names) | {"input_ids": [0] * 4, "seq_lengths": [4]}
    batch = on_device(loader.collate_fn([row, row]))
    del batch["labels"]
    embeddings = model.get_input_embeddings()(batch.pop("input_ids"))
    embeddings = torch.randn_like(embeddings, requires_grad=True)
    second = model.eval()(inputs_embeds=embeddings.clone(), **batch).logits.flatten(0, 1)[4:]
    (gradient,) = torch.autograd.grad(second.float().square().mean(), embeddings)
    if gradient.flatten(0, 1)[:4].any():
        raise SystemExit(
            f"{type(model).__name__} lets packed documents see each other. "
            "Give the DataLoader collate_fn=collate_apart, which pads each document by itself."
        )


def collate_apart(rows):
    """Give each document a padded row of its own, for a model that ignores position_ids."""
    joined = collate(rows)
    lengths = [length for row in rows for length in row["seq_lengths"]]
    ids = pad_sequence(joined["input_ids"][0].split(lengths), batch_first=True)
    labels = pad_sequence(joined["labels"][0].split(lengths), batch_first=True, padding_value=-100)
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    return {"input_ids": ids, "attention_mask": mask, "labels": labels, "use_cache": False}


def on_device(batch):
    return {k: v.to(device) if torch.is_tensor(v) else v for k, v in batch.items()}


def summed_loss(logits, labels):
    """Add up the tokens' losses. A mean for each rank would favour those with few tokens."""
    predictions, targets = logits[:, :-1].flatten(0, 1).float(), labels[:, 1:].flatten()
    return torch.nn.functional.cross_entropy(predictions, targets, reduction="sum")


@torch.no_grad()
def evaluate(model, name, files):
    """Score every token once. The ranks meet only at the end, so unequal steps cannot hang."""
    rows = load_dataset("parquet", data_files={name: files}, split=name)
    mine, totals = range(rank, len(rows), world), torch.zeros(2, dtype=torch.double, device=device)
    for batch in DataLoader(rows, loader.batch_size, sampler=mine, collate_fn=loader.collate_fn):
        batch = on_device(batch)
        labels = batch.pop("labels")
        totals[0] += summed_loss(model(**batch).logits, labels)
        totals[1] += (labels != -100).sum()
    if world > 1:
        dist.all_reduce(totals)
    if rank == 0:
        print(f"{name}: loss {totals[0] / totals[1]:.4f} over {totals[1]:.0f} tokens")


class Epochs(IterableDataset):
    """The batches of every epoch, as one stream.

    The Trainer resumes a stream by skipping batches, and would start a second epoch over.
    """

    def __iter__(self):
        for epoch in count():
            data.set_epoch(epoch)
            yield from in_step(loader)


class EpochsTrainer(Trainer):
    def get_train_dataloader(self):
        return DataLoader(Epochs(), batch_size=None)  # These are this rank's batches already.


def token_loss(outputs, labels, num_items_in_batch):
    """Divide by the tokens of the whole step, which the Trainer counts on all ranks."""
    return summed_loss(outputs.logits, labels) / num_items_in_batch.clamp(min=1)


def main(epochs=1, accumulation=1, checkpoint=None):
    """Train, or resume from a folder such as checkpoints/checkpoint-500."""
    # A stream has no length. An epoch's batches are known for the planned job, or else estimated.
    planned = {(2, 4): 22}
    batches = planned.get((world, loader.batch_size), -(-165 // (world * loader.batch_size)))
    settings = TrainingArguments(
        "checkpoints",
        max_steps=-(-epochs * batches // accumulation),
        gradient_accumulation_steps=accumulation,
        per_device_train_batch_size=loader.batch_size,
        average_tokens_across_devices=True,
        use_cpu=device == "cpu",
    )
    model = new_model().to(device)
    check_isolation(model)
    trainer = EpochsTrainer(model, settings, compute_loss_func=token_loss)
    trainer.train(resume_from_checkpoint=checkpoint)
    evaluate(model.eval(), "test", "./out/data/test-*.parquet")


if __name__ == "__main__":
    main()
    gc.collect()  # A wrapped model that outlives the process group can hang.
    if dist.is_initialized():
        dist.destroy_process_group()
