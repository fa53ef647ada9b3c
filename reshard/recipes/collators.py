"""What a recipe must know of the columns to turn rows into a batch."""

from reshard.model.frozen import frozen
from reshard.model.manifest import Manifest
from reshard.model.packing import ATTENTION_MASK, INPUT_IDS, LABELS, LOSS_MASKS, SEQ_LENGTHS
from reshard.model.schema import DataType


@frozen
class Collator:
    has_ids: bool
    is_packed: bool  # Whether a row can hold several documents.
    has_labels: bool  # Whether the rows have lists of labels.
    has_class: bool  # Whether a row has one label, so that its tokens are not what is predicted.
    has_attention_mask: bool
    loss_masks: list[str]
    images: list[str]
    classes: list[str]
    packages: list[str]  # Those that it needs besides `datasets` and `torch`.

    @property
    def name(self) -> str:
        return "collate" if self.has_ids or self.images else "list"

    @property
    def suits_language_model(self) -> bool:
        return self.has_ids and not (self.has_class or self.images)

    @property
    def masks(self) -> list[str]:
        """Return the columns in which a 0 keeps a token out of the loss."""
        return [ATTENTION_MASK, *self.loss_masks] if self.has_attention_mask else self.loss_masks


def collator_for(manifest: Manifest) -> Collator:
    """Describe a collator that makes tensors of images and token ids, or else a list of dicts."""
    columns = manifest.schema.columns
    lists = {name for name, kind in columns.items() if kind.holds_integers}
    loss_masks = [name for name in LOSS_MASKS if name in columns]
    has_labels = LABELS in lists
    features = {_decoded_as(kind) for _, kind in manifest.schema.walk()}
    packages = []
    if "Image" in features:
        packages.append("pillow")
    if features & {"Audio", "Video"}:
        packages.append("torchcodec")
    return Collator(
        has_ids=INPUT_IDS in lists,
        is_packed={INPUT_IDS, SEQ_LENGTHS} <= lists,
        has_labels=has_labels,
        has_class=not (has_labels or loss_masks) and ("label" in columns or LABELS in columns),
        has_attention_mask=ATTENTION_MASK in columns,
        loss_masks=loss_masks,
        images=[name for name, kind in columns.items() if _decoded_as(kind) == "Image"],
        classes=[name for name, kind in columns.items() if kind.feature_name == "ClassLabel"],
        packages=packages,
    )


def _decoded_as(kind: DataType) -> str | None:
    return kind.feature_name if (kind.feature or {}).get("decode", True) else None
