"""The part of a recipe that turns rows into a batch, chosen by the columns."""

from dataclasses import dataclass

from reshard.model.manifest import Manifest
from reshard.model.packing import INPUT_IDS
from reshard.recipes import packed_recipe
from reshard.recipes.recipe_lines import quoted

_TRANSFORM = """\
def transform(image):
    pixels = np.array(ImageOps.fit(image.convert("RGB"), (224, 224)))
    return torch.from_numpy(pixels).permute(2, 0, 1) / 255
"""
_BY_COLUMN = """\
def collate(rows):
    batch = {name: [row[name] for row in rows] for name in rows[0]}"""
_PADDING = """\
    ids = [torch.tensor(own, dtype=torch.long) for own in batch["input_ids"]]
    batch["input_ids"] = pad_sequence(ids, batch_first=True)
    batch["attention_mask"] = pad_sequence([*map(torch.ones_like, ids)], True)"""


@dataclass(frozen=True)
class Collator:
    name: str = "list"
    imports: tuple[str, ...] = ()
    code: str = ""
    packages: tuple[str, ...] = ()  # Those that it needs besides `datasets` and `torch`.


def collator_for(manifest: Manifest) -> Collator:
    """Return a collator that makes tensors of images and token ids, or else a list of dicts."""
    if manifest.packing:
        return Collator("collate", ("import torch",), packed_recipe.collate(manifest))
    schema = manifest.schema
    decoded = {k.feature_name for _, k in schema.walk() if (k.feature or {}).get("decode", True)}
    packages = ("pillow",) * ("Image" in decoded)
    packages += ("torchcodec",) * (not decoded.isdisjoint(("Audio", "Video")))
    images = [
        quoted(name)
        for name, kind in schema.fields
        if kind.feature_name == "Image" and (kind.feature or {}).get("decode", True)
    ]
    has_ids = INPUT_IDS in schema.columns and schema.columns[INPUT_IDS].holds_integers
    if not images and not has_ids:
        return Collator(packages=packages)
    imports, lines = ["import torch"], [_BY_COLUMN]
    if images:
        imports = ["import numpy as np", *imports, "from PIL import ImageOps"]
        lines = [_TRANSFORM, *lines]
        lines += [f"    batch[{n}] = torch.stack([*map(transform, batch[{n}])])" for n in images]
    if has_ids:
        imports.append("from torch.nn.utils.rnn import pad_sequence")
        lines.append(_PADDING)
    labels = [quoted(name) for name, kind in schema.fields if kind.feature_name == "ClassLabel"]
    for name in labels:
        lines.append(f"    numbers = [-1 if n is None else n for n in batch[{name}]]")
        lines.append(f"    batch[{name}] = torch.tensor(numbers)")
    return Collator("collate", tuple(imports), "\n".join([*lines, "    return batch"]), packages)
