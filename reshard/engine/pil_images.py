"""Encoding the PIL images that a user's function returns."""

import io
from typing import Any

import pyarrow as pa

JPEG_QUALITY = 95
_JPEG_START = b"\xff\xd8\xff"


def is_image(value: Any) -> bool:
    return type(value).__module__.startswith("PIL.")


def without_loss(image: Any) -> bytes:
    return _saved(image, "PNG" if image.mode in ("1", "L", "LA", "P", "RGB", "RGBA") else "TIFF")


def with_jpegs(values: list[Any], replaced: pa.Array | None) -> list[Any]:
    """Turn each image that was a JPEG into a JPEG again, since a PNG is several times as large.

    `replaced` are the cells whose place the values take. Without those, a colour image counts if it
    still carries a JPEG's header, so that a mask that is computed from one keeps its exact values.
    """
    if replaced is not None and len(replaced) != len(values):
        replaced = None
    for index, image in enumerate(values):
        if not is_image(image) or image.mode not in ("L", "RGB", "CMYK"):
            continue
        if replaced is None:
            was_jpeg = image.format == "JPEG" or (image.mode != "L" and "jfif" in image.info)
        else:
            cell = replaced[index].as_py() or {}
            was_jpeg = (cell.get("bytes") or b"").startswith(_JPEG_START)
        if was_jpeg:
            values[index] = {"bytes": _saved(image, "JPEG", quality=JPEG_QUALITY), "path": None}
    return values


def _saved(image: Any, form: str, **settings: Any) -> bytes:
    """Keep the colour profile, and the EXIF data by which a loader turns the image upright."""
    kept = {name: image.info[name] for name in ("exif", "icc_profile") if image.info.get(name)}
    image.save(data := io.BytesIO(), form, **kept, **settings)
    return data.getvalue()
