"""Whole training scripts for packed rows: one in plain PyTorch, and one for the Trainer.

Each trains a tiny model as it stands, so that a user sees it work before putting in their own.
"""

from dataclasses import replace

from reshard.model import loading
from reshard.model.manifest import Manifest
from reshard.model.packing import Packing
from reshard.model.units import counted
from reshard.planner.loader import Loader, step_range
from reshard.recipes import recipe_lines

_COLLATE = '''\
def collate(rows):
    """Join the rows into one sequence. position_ids keep documents apart."""
    ids = torch.tensor([[token for row in rows for token in row["input_ids"]]])
    lengths = [length for row in rows for length in row["seq_lengths"]]
    positions = torch.cat([torch.arange(length) for length in lengths])[None]
    labels = {labels}
    labels[positions == 0] = -100  # A document's first token is not predicted.
    return {{"input_ids": ids, "position_ids": positions, "labels": labels}}'''

_MODEL = '''def new_model():
    """Put your own model here. On GPUs, give it attn_implementation="flash_attention_2"."""
    tiny = {{"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}}
    config = LlamaConfig(vocab_size={vocabulary}, num_attention_heads=2, **tiny)
    config.max_position_embeddings = {length}
    config.use_cache = False  # With a cache or an attention_mask, documents see each other.
    return LlamaForCausalLM(config)

'''

_TRAIN = """

def train(model, device):
    ddp = torch.nn.parallel.DistributedDataParallel(model) if world > 1 else model
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    data.set_epoch(0)  # Call this before each epoch, for a new order of shards.
{loop}
        loss = ddp(**{{name: value.to(device) for name, value in batch.items()}}).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if rank == 0 and step % 10 == 1:
            print(f"step {{step}}: loss {{loss.item():.3f}}")
"""

_EVALUATE = '''

@torch.no_grad()
def evaluate(model, device):
    """Score every row once. The ranks meet only at the end, so unequal steps cannot hang."""
    {files}
    rows = load_dataset("parquet", data_files=files, split="{name}")
    mine, totals = range(rank, len(rows), world), torch.zeros(2, dtype=torch.double, device=device)
    for batch in DataLoader(rows, batch_size={batch}, sampler=mine, collate_fn=collate):
        if count := int((batch["labels"] != -100).sum()):
            loss = model(**{{name: value.to(device) for name, value in batch.items()}}).loss
            totals += torch.tensor([loss.item() * count, count], device=device)
    if world > 1:
        torch.distributed.all_reduce(totals)
    if rank == 0:
        print(f"{name}: loss {{totals[0] / totals[1]:.3f}} over {{totals[1]:.0f}} tokens")
'''

_MAIN = """

if __name__ == "__main__":
    device = f"cuda:{os.getenv('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
    if device != "cpu":
        torch.cuda.set_device(device)
    if world > 1:
        torch.distributed.init_process_group("gloo" if device == "cpu" else "nccl")
    model = new_model().to(device)
    train(model, device)"""

_END = """    gc.collect()  # If a wrapped model outlives the process group, the job can hang here.
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()"""

_SETTINGS = """settings = TrainingArguments(
    "checkpoints",
    max_steps={steps},  # A stream has no length. This is one epoch on {gpus}.
    per_device_train_batch_size={batch},
    per_device_eval_batch_size={batch},
    dataloader_num_workers={workers},
    accelerator_config={{"dispatch_batches": False}},  # Each rank reads its own shards.
    remove_unused_columns=False,  # collate needs seq_lengths.
    prediction_loss_only=True,
    use_cpu=not torch.cuda.is_available(),
)
trainer = Trainer(new_model(), settings, data_collator=collate, train_dataset=data)
trainer.train()"""


def for_pytorch(manifest: Manifest, packing: Packing, location: str) -> str:
    names, loaders = list(manifest.splits), _loaders(manifest)
    name, loader = loading.training_split(names), loaders[-1]
    batch = f"batch_size={loader.batch_size}" + ", drop_last=True" * loader.drop_last
    ranges = {each.gpus: _steps(manifest, name, each) for each in loaders}
    limits = {gpus: low for gpus, (low, high) in ranges.items() if gpus > 1 and low < high}
    evaluated = loading.evaluation_splits(names)[:1]
    lines = [
        _launch(loader, "transformers"),
        "import gc",
        "import os",
        *(["from itertools import islice"] if limits else []),
        "",
        "import torch",
        "from datasets import load_dataset",
        "from datasets.distributed import split_dataset_by_node",
        "from torch.utils.data import DataLoader",
        "from transformers import LlamaConfig, LlamaForCausalLM",
        "",
        _definitions(manifest, packing),
        recipe_lines.RANKS,
        *recipe_lines.stream(name, location),
        *recipe_lines.shuffle(manifest, name),
        "data = split_dataset_by_node(data, rank, world)",
        f"loader = DataLoader(data, {batch}, num_workers={loader.workers}, collate_fn=collate)",
    ]
    text = "\n".join(lines) + "\n" + _TRAIN.format(loop=_loop(limits))
    for split in evaluated:
        files = recipe_lines.files(split, location)
        text += _EVALUATE.format(files=files, name=split, batch=loader.batch_size)
    calls = ["    evaluate(model.eval(), device)"] * len(evaluated)
    return "\n".join([text + _MAIN, *calls, _END])


def for_trainer(manifest: Manifest, packing: Packing, location: str) -> str:
    names = list(manifest.splits)
    name = loading.training_split(names)
    # The Trainer ignores `drop_last` for a stream.
    loader = replace(_loaders(manifest)[-1], splitter="accelerate", drop_last=False)
    settings = _SETTINGS.format(
        steps=_steps(manifest, name, loader)[0],
        gpus=counted(loader.gpus, "GPU"),
        batch=loader.batch_size,
        workers=loader.workers,
    )
    main = [*recipe_lines.stream(name, location), *recipe_lines.shuffle(manifest, name)]
    main += settings.splitlines()
    for split in loading.evaluation_splits(names)[:1]:
        main += [
            "# Evaluate without streaming: streamed, ranks can get unequal steps and hang.",
            recipe_lines.files(split, location),
            f'print(trainer.evaluate(load_dataset("parquet", data_files=files, split="{split}")))',
        ]
    lines = [
        _launch(loader, "transformers accelerate"),
        "import gc",
        "",
        "import torch",
        "from datasets import load_dataset",
        "from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments",
        "",
        _definitions(manifest, packing),
        "def main():",
        *(f"    {line}" for line in main),
        "",
        "",
        'if __name__ == "__main__":',
        "    main()",
        _END,
    ]
    return "\n".join(lines)


def _launch(loader: Loader, packages: str) -> str:
    start = f"# Start {counted(loader.gpus, 'rank')} of this script with torchrun."
    return f"# pip install datasets torch {packages}\n{start}"


def _definitions(manifest: Manifest, packing: Packing) -> str:
    model = _MODEL.format(vocabulary=_vocabulary(manifest), length=packing.length)
    return f"\n{collate(manifest)}\n\n\n{model}"


def collate(manifest: Manifest) -> str:
    labels = "ids.clone()"
    if (kind := manifest.schema.columns.get("labels")) and kind.holds_integers:
        labels = 'torch.tensor([[label for row in rows for label in row["labels"]]])'
    return _COLLATE.format(labels=labels)


def _vocabulary(manifest: Manifest) -> int:
    """Return a size that holds every id of the tokenizer, and every id that packing has seen."""
    steps = (step for job in manifest.jobs("") for step in job.steps)
    seen: int = max((step.figures.get("largest_id", 0) + 1 for step in steps), default=1)
    return max(seen, manifest.tokenizer.vocabulary_size if manifest.tokenizer else 1)


def _loaders(manifest: Manifest) -> list[Loader]:
    options = manifest.options
    batch = options.batch_size or recipe_lines.BATCH
    sizes = sorted(options.target_gpus)
    return [Loader(gpus, options.workers, batch, options.drop_last) for gpus in sizes]


def _steps(manifest: Manifest, name: str, loader: Loader) -> tuple[int, int]:
    return step_range([shard.rows for shard in manifest.splits[name].shards], loader)


def _loop(limits: dict[int, int]) -> str:
    """Write the training loop's first line.

    `limits` has the fewest steps of a rank, for each world size at which ranks may differ.
    """
    if not limits:
        return "    for step, batch in enumerate(loader, 1):"
    return (
        "    # Ranks with unequal steps would hang, so each stops where the shortest may.\n"
        "    # To train on every row, convert with --batch-size.\n"
        f"    for step, batch in enumerate(islice(loader, {limits}.get(world)), 1):"
    )
