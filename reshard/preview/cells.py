"""A row's values in two forms: whole, as JSON data, and short, for people to read."""

import base64
import io
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, groupby, pairwise
from typing import Any

import pyarrow as pa

from reshard.model.frozen import frozen
from reshard.model.packing import IGNORED, INPUT_IDS, LABELS, LOSS_MASKS, SEQ_LENGTHS
from reshard.model.schema import DataType
from reshard.model.units import counted, show_size

MOST_CHARACTERS = 1200  # Of one cell. A terminal cuts it further.
MOST_ITEMS = 200  # Of a list or an object in a cell.
MOST_IN_A_STRETCH = 4000  # The characters between two edges of a loss mask.
THUMBNAIL_PIXELS = 224
TRAINED_MARKS = ("⟦", "⟧")

Decoder = Callable[[Sequence[int]], str]
Stretch = tuple[bool, str]  # Whether some tokens in a row are trained on, and their text.

_MEDIA_FORMATS = {
    rb"\x89PNG": "PNG",
    rb"\xff\xd8\xff": "JPEG",
    rb"GIF8": "GIF",
    rb"(?s)RIFF....WEBP": "WebP",
    rb"(?s)RIFF....WAVE": "WAV",
    rb"fLaC": "FLAC",
    rb"OggS": "Ogg",
    rb"ID3|\xff[\xf2\xf3\xfb]": "MP3",
    rb"(?s)....ftyp(isom|mp4)": "MP4",
}


@frozen
class Cell:
    """A value as people read it."""

    pieces: tuple[str, ...]  # Its text. A packed row has one piece for each document.
    remark: str = ""  # What the text does not tell, such as the number of tokens.
    thumbnail: bytes | None = None  # A small JPEG of an image.
    stretches: tuple[tuple[Stretch, ...], ...] = ()  # Each document, if its ids have a loss mask.


def python_values(array: pa.Array) -> list[Any]:
    try:
        return list(array.to_pylist())
    except (ValueError, OverflowError):  # Python's dates have a smaller range than Arrow's.
        if array.type.num_fields:
            return [array.slice(index, 1).to_string(window=10**6) for index in range(len(array))]
        return list(array.cast(pa.string()).to_pylist())


def whole(value: Any, kind: DataType) -> Any:
    """Return a value as JSON data. Bytes become base64, and what else JSON lacks becomes text."""
    return _converted(value, kind, is_whole=True)


def readable(value: Any, kind: DataType) -> str:
    """Return a value as text, with labels by name and media as their kind and size."""
    plain = _converted(value, kind, is_whole=False)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _converted(value: Any, kind: DataType, is_whole: bool) -> Any:
    most = None if is_whole else MOST_ITEMS
    if isinstance(value, dict):
        if kind.is_media and not is_whole:
            return _media_in_words(value, kind)
        return {k: _converted(value[k], child, is_whole) for k, child in kind.fields[:most]}
    if isinstance(value, list) and kind.item:
        rest = ["…"] if most and len(value) > most else []
        return [_converted(item, kind.item, is_whole) for item in value[:most]] + rest
    if isinstance(value, bytes):
        return base64.b64encode(value).decode() if is_whole else f"binary, {show_size(len(value))}"
    if isinstance(value, str) and kind.name == "json":
        with suppress(ValueError, RecursionError):
            return json.loads(value, parse_constant=str)
    names = (kind.feature or {}).get("names") or ()
    if isinstance(value, int) and 0 <= value < len(names) and not is_whole:
        return str(names[value])
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value if value is None or isinstance(value, (str, int, float)) else str(value)


def cells_of(row: dict[str, Any], kinds: dict[str, DataType], decode: Decoder | None) -> list[Cell]:
    """Return a cell for each of `kinds`. The row may also hold the lengths of its documents."""
    return [
        _tokens(row, decode)
        if name == INPUT_IDS and kind.holds_integers and row[name] and None not in row[name]
        else _cell(row[name], kind)
        for name, kind in kinds.items()
    ]


def _cell(value: Any, kind: DataType) -> Cell:
    text, remark = readable(value, kind), ""
    if isinstance(value, list) and len(value) > 20:
        remark = counted(len(value), "item")
    elif len(text) > 200 and isinstance(value, str):
        remark = counted(len(text), "character")
    image = next(_images(value, kind), None)
    return Cell((cut(text, MOST_CHARACTERS),), remark, _thumbnail(image) if image else None)


def _tokens(row: dict[str, Any], decode: Decoder | None) -> Cell:
    ids, lengths = row[INPUT_IDS], row.get(SEQ_LENGTHS, ())
    is_packed = isinstance(lengths, list) and all(isinstance(n, int) for n in lengths)
    is_packed = is_packed and sum(lengths) == len(ids)
    edges = list(pairwise(accumulate(lengths if is_packed else [len(ids)], initial=0)))
    shown = edges[:12]
    room = MOST_CHARACTERS // len(shown)
    spell = decode if decode and min(ids) >= 0 else lambda own: " ".join(map(str, own))
    pieces = [
        cut(spell(ids[start : min(stop, start + room + 1)]), room) for start, stop in shown
    ] + (["…"] if len(shown) < len(edges) else [])
    remark = counted(len(ids), "token") + (
        f" from {counted(len(edges), 'document')}" if is_packed else ""
    )
    if spell is not decode or not (marks := _trained(row)):
        return Cell(tuple(pieces), remark)
    stretches = tuple(_stretches(ids[a:b], marks[a:b], spell) for a, b in shown)
    pieces[: len(shown)] = (cut(marked(own), room) for own in stretches)
    return Cell(tuple(pieces), f"{remark}, {sum(marks):,} trained on", stretches=stretches)


def marked(stretches: Sequence[Stretch]) -> str:
    return "".join(
        text.join(TRAINED_MARKS) if is_trained else text for is_trained, text in stretches
    )


def _trained(row: dict[str, Any]) -> list[bool]:
    """Return whether each token is trained on. The list is empty if no column says so."""
    masks = [
        [value != (IGNORED if name == LABELS else 0) for value in row[name]]
        for name in (LABELS, *LOSS_MASKS)
        if isinstance(row.get(name), list) and len(row[name]) == len(row[INPUT_IDS])
    ]
    return list(map(all, zip(*masks, strict=True)))


def _stretches(ids: list[int], marks: list[bool], decode: Decoder) -> tuple[Stretch, ...]:
    edges = accumulate((len(list(run)) for _, run in groupby(marks)), initial=0)
    stretches: list[Stretch] = []
    for start, stop in pairwise(edges):
        if len(stretches) == MOST_ITEMS:
            return (*stretches, (False, "…"))
        before = max(0, start - 1)  # Some tokenizers would take a space off the first token.
        text = decode(ids[before:stop])[len(decode(ids[before:start])) :]
        stretches.append((marks[start], shortened(text, MOST_IN_A_STRETCH)))
    return tuple(stretches)


def shortened(text: str, most: int) -> str:
    """Leave out the middle of a long text, since its ends show whether a mask is right."""
    return text if len(text) <= most else f"{text[: most // 2]} … {text[-most // 2 :]}"


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def _media_in_words(cell: dict[str, Any], kind: DataType) -> str:
    noun = str(kind).lower()
    if not isinstance(data := cell.get("bytes"), bytes):
        return f"{noun} at {cell.get('path')}"
    name = next((f"{v} " for k, v in _MEDIA_FORMATS.items() if re.match(k, data)), "")
    pixels = ""
    if noun == "image":
        with suppress(Exception):  # Pillow may be missing, and raises many kinds of error.
            pixels = "{} x {}, ".format(*_open_image(data).size)
    return f"{name}{noun}, {pixels}{show_size(len(data))}"


def _images(value: Any, kind: DataType) -> Iterator[bytes]:
    if isinstance(value, dict) and kind.feature_name == "Image":
        yield from filter(None, [value.get("bytes")])
    elif isinstance(value, dict):
        for name, child in kind.fields:
            yield from _images(value[name], child)
    elif isinstance(value, list) and kind.item:
        for item in value[:1]:
            yield from _images(item, kind.item)


def _open_image(data: bytes) -> Any:
    from PIL import Image  # It is optional.

    # Pillow starts other programs for some formats, which data must never cause.
    return Image.open(io.BytesIO(data), formats=["JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF"])


def _thumbnail(data: bytes) -> bytes | None:
    with suppress(Exception):  # An image that cannot be decoded is still described in words.
        from PIL import Image, ImageOps

        image = _open_image(data)
        image.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
        image = ImageOps.exif_transpose(image).convert("RGBA")
        flat = Image.new("RGB", image.size, "white")
        flat.paste(image, mask=image)
        flat.save(jpeg := io.BytesIO(), "JPEG", quality=80)
        return jpeg.getvalue()
    return None
