"""The recipes, which are rendered from the templates beside this file.

Each recipe is a script for every rank of a `torchrun` job. It also runs alone, as a world of one.
"""

import glob
from functools import cache
from pathlib import Path
from typing import Any

from reshard.errors import UsageError
from reshard.model import loading
from reshard.model.manifest import Manifest
from reshard.planner.loader import Loader, always_equal, step_range
from reshard.recipes.collators import collator_for
from reshard.storage import is_remote, join

RECIPES = {
    "stream": "Stream the training split",
    "epochs": "Stream for several epochs, with new batches in each",
    "evaluate": "Stream, and evaluate on another split",
    "sampler": "Load without streaming, with a DistributedSampler",
    "train": "Train a model in plain PyTorch",
    "trainer": "Train a model with the Transformers Trainer",
    "trl": "Train a model with TRL's SFTTrainer",
}
_FOR_IDS = ("train", "trainer", "trl")


def recipes_for(manifest: Manifest, location: str) -> dict[str, str]:
    """Write each recipe that suits an output. The first is always `stream`."""
    values = _values(manifest, location)
    return {
        name: _templates().get_template(f"{name}.py.jinja").render(values).rstrip("\n")
        for name in RECIPES
        if not _lack(name, manifest)
    }


def fullest_recipe(manifest: Manifest, recipes: dict[str, str]) -> str:
    """Choose the recipe in plain PyTorch that does the most."""
    # Other ids than these may be meant for any kind of model.
    if (manifest.packing or manifest.chat_template) and "train" in recipes:
        return recipes["train"]
    return recipes.get("evaluate", recipes["stream"])


def recipe_named(name: str, manifest: Manifest, location: str) -> str:
    recipes = recipes_for(manifest, location)
    if lack := _lack(name, manifest):
        raise UsageError(f"The recipe {name} needs {lack}.", f"Choose from {', '.join(recipes)}.")
    return recipes[name]


def compile_recipes(has_ids: bool) -> None:
    """Do the slow part of `recipes_for` ahead of time."""
    for name in _templates().list_templates():
        if has_ids or not name.startswith((*_FOR_IDS, "parts/model")):
            _templates().get_template(name)


def _lack(name: str, manifest: Manifest) -> str | None:
    """Return what a recipe needs and the output does not have."""
    if name == "evaluate" and not loading.evaluation_splits(list(manifest.splits)):
        return "a split to evaluate on"
    if name in _FOR_IDS and not collator_for(manifest).suits_language_model:
        return "`input_ids` for a language model, as --tokenize writes them"
    return None


@cache
def _templates() -> Any:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined  # See `compile_recipes`.

    templates = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["quoted"] = _quoted
    return templates


def _quoted(text: str) -> str:
    """Write a Python string literal. Every path and name in a template goes through this."""
    literal = repr(text)
    return literal if '"' in literal else f'"{literal[1:-1]}"'


def _values(manifest: Manifest, location: str) -> dict[str, Any]:
    """Return the variables of the templates."""
    options, names = manifest.options, list(manifest.splits)
    name = loading.training_split(names)
    split = manifest.splits[name]
    shard_rows = [shard.rows for shard in split.shards]
    return {
        "location": location,
        # `load_dataset` reads no card from an object store, nor from a path that looks like a glob.
        "loads_by_card": not is_remote(location) and not glob.has_magic(location),
        "files": {n: join(glob.escape(location), "data", f"{n}-*.parquet") for n in names},
        "split": name,
        "eval_splits": _evaluated(names),
        "rows": split.rows,
        "shard_rows": shard_rows,
        "has_equal_steps": always_equal(shard_rows, options),
        "epoch_steps": _epoch_steps(manifest, shard_rows),
        "is_shuffled": manifest.is_shuffled,
        "buffer_rows": loading.buffer_rows(split.rows, sum(s.decoded_bytes for s in split.shards)),
        "gpus": max(options.target_gpus),
        "workers": options.workers,
        "batch_size": options.batch_size or loading.RECIPE_BATCH,
        "drop_last": options.drop_last,
        "collator": collator_for(manifest),
        "packing": manifest.packing,
        "vocabulary": _vocabulary(manifest),
    }


def _evaluated(names: list[str]) -> list[str]:
    """Return the first split to evaluate on, or those that each source has for that."""
    splits = loading.evaluation_splits(names)
    per_source = [name for name in splits if name.startswith("validation_")]
    return per_source if splits[:1] == per_source[:1] else splits[:1]


def _epoch_steps(manifest: Manifest, shard_rows: list[int]) -> dict[tuple[int, int], int]:
    """Return an epoch's steps by GPUs and batch size, for the planned jobs where they are fixed."""
    options, steps = manifest.options, {}
    batch_size = options.batch_size or loading.RECIPE_BATCH
    for gpus in sorted(options.target_gpus):
        loader = Loader(gpus, options.workers, batch_size, options.drop_last)
        fewest, most = step_range(shard_rows, loader)
        if 0 < fewest == most:
            steps[gpus, loader.batch_size] = fewest
    return steps


def _vocabulary(manifest: Manifest) -> int:
    """Return a size that holds every id of the tokenizer, and every id that packing has seen."""
    if not (manifest.tokenizer or manifest.packing):
        return 2**18  # Nothing has counted the ids, and this holds those of common tokenizers.
    steps = (step for job in manifest.jobs("") for step in job.steps)
    seen: int = max((step.figures.get("largest_id", 0) + 1 for step in steps), default=1)
    return max(seen, manifest.tokenizer.vocabulary_size if manifest.tokenizer else 1)
