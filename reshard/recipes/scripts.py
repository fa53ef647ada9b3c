"""The Python that loads an output correctly.

Each recipe is a script for every rank of a `torchrun` job. It also runs alone, as a world of one.
"""

from reshard.errors import UsageError
from reshard.model import loading
from reshard.model.manifest import Manifest
from reshard.recipes import packed_recipe, recipe_lines
from reshard.recipes.collators import Collator, collator_for
from reshard.recipes.recipe_lines import BATCH, RANKS

RECIPES = {
    "stream": "Stream the training split",
    "epochs": "Stream for several epochs, with new batches in each",
    "evaluate": "Stream, and evaluate on another split",
    "sampler": "Load without streaming, with a DistributedSampler",
    "train": "Train a model in plain PyTorch",
    "trainer": "Train a model with the Transformers Trainer",
}

_STREAMING = (
    "from datasets import load_dataset",
    "from datasets.distributed import split_dataset_by_node",
    "from torch.utils.data import DataLoader",
)


def recipe_names(manifest: Manifest) -> list[str]:
    """List the recipes that suit an output. `convert` prints the first."""
    evaluate = ["evaluate"] * bool(loading.evaluation_splits(list(manifest.splits)))
    return [
        "stream",
        "epochs",
        *evaluate,
        "sampler",
        *["train", "trainer"] * bool(manifest.packing),
    ]


def recipe(manifest: Manifest, location: str) -> str:
    """Write the most complete recipe in plain PyTorch that suits the output."""
    name = next(n for n in ("train", "evaluate", "stream") if n in recipe_names(manifest))
    return recipe_named(name, manifest, location)


def trainer_recipe(manifest: Manifest, location: str) -> str | None:
    return recipe_named("trainer", manifest, location) if manifest.packing else None


def recipe_named(name: str, manifest: Manifest, location: str) -> str:
    if name not in (names := recipe_names(manifest)):
        lack = "a split to evaluate on" if name == "evaluate" else "rows made with --pack"
        raise UsageError(f"The recipe {name} needs {lack}.", f"Choose from {', '.join(names)}.")
    if manifest.packing and name in ("train", "trainer"):
        write = packed_recipe.for_pytorch if name == "train" else packed_recipe.for_trainer
        return write(manifest, manifest.packing, location)
    collator, splits = collator_for(manifest), list(manifest.splits)
    split = loading.training_split(splits)
    if name == "sampler":
        return "\n".join(_with_sampler(manifest, split, location, collator))
    lines = _streaming(manifest, split, location, collator, name == "epochs")
    if name == "evaluate":
        held_out, batch = loading.evaluation_splits(splits)[0], manifest.options.batch_size or BATCH
        lines += ["", *_evaluation(held_out, location, batch, collator)]
    return "\n".join(lines)


def _head(collator: Collator, imports: tuple[str, ...]) -> list[str]:
    return [
        f"# pip install {' '.join(('datasets', 'torch', *collator.packages))}",
        "import os",
        *sorted([*imports, *collator.imports], key=lambda line: line.startswith("from")),
        "",
        *([collator.code, ""] if collator.code else []),
        RANKS,
    ]


def _loader(manifest: Manifest, collator: Collator, sampler: str = "") -> str:
    options = manifest.options
    batch = f"batch_size={options.batch_size or BATCH}" + ", drop_last=True" * options.drop_last
    arguments = f"data, {batch}, {sampler}num_workers={options.workers}, collate_fn={collator.name}"
    line = f"loader = DataLoader({arguments})"
    return line if len(line) <= 80 else f"loader = DataLoader(\n    {arguments}\n)"


def _epochs(setter: str) -> list[str]:
    return [
        "for epoch in range(3):",
        f"    {setter}.set_epoch(epoch)",
        "    for batch in loader:",
        "        ...  # Put your training step here.",
    ]


def _streaming(
    manifest: Manifest, split: str, location: str, collator: Collator, has_epochs: bool
) -> list[str]:
    shards = len(manifest.splits[split].shards)
    old_accelerate = ["# Use accelerate 1.14 or later: before it, every rank reads every shard."]
    shuffle = recipe_lines.shuffle_buffer if has_epochs else recipe_lines.shuffle
    one_epoch = ["data.set_epoch(0)  # call before each epoch, for a new order of shards"]
    return [
        *_head(collator, _STREAMING),
        *recipe_lines.stream(split, location),
        *shuffle(manifest, split),
        "# With accelerate or the Trainer, drop this line and set dispatch_batches=False.",
        *(old_accelerate if shards > 1 and shards in manifest.options.target_gpus else []),
        "data = split_dataset_by_node(data, rank, world)",
        _loader(manifest, collator),
        *(_epochs("data") if has_epochs else one_epoch),
    ]


def _with_sampler(manifest: Manifest, split: str, location: str, collator: Collator) -> list[str]:
    imports = (_STREAMING[0], "from torch.utils.data import DataLoader, DistributedSampler")
    return [
        *_head(collator, imports),
        "# This first copies the split, uncompressed, into the cache of datasets.",
        recipe_lines.files(split, location),
        f'data = load_dataset("parquet", data_files=files, split="{split}")',
        "# With drop_last, no row is repeated to give the ranks equal numbers.",
        "sampler = DistributedSampler(data, world, rank, seed=0, drop_last=True)",
        _loader(manifest, collator, "sampler=sampler, "),
        *_epochs("sampler"),
    ]


def _evaluation(name: str, location: str, batch_size: int, collator: Collator) -> list[str]:
    """Write lines that give every rank the same number of batches, and each row to one rank."""
    # Given the folder, `load_dataset` would copy every split into its cache, train included.
    return [
        "# Evaluate without streaming: streamed, ranks can get unequal steps and hang.",
        recipe_lines.files(name, location),
        f'eval_data = load_dataset("parquet", data_files=files, split="{name}")',
        "# Give eval_data to the Trainer as it is. In plain PyTorch, these lines give",
        "# every rank the same number of batches, and each row to exactly one rank.",
        f"rows, count = len(eval_data), -(-len(eval_data) // ({batch_size} * world)) * world",
        "batches = [list(range(i, rows, count)) for i in range(rank, count, world)]",
        f"eval_loader = DataLoader(eval_data, batch_sampler=batches, collate_fn={collator.name})",
    ]
