"""Telling a file's format from its first bytes."""

import codecs
import json
import re
from typing import BinaryIO

from reshard.errors import DataError
from reshard.formats import streams
from reshard.formats.base import Scanning, damage, open_source
from reshard.formats.registry import reader_for
from reshard.formats.signatures import CONTROL, SURELY_JSON, signed
from reshard.model.catalog import SourceFile
from reshard.model.formats import (
    FORMAT_CHOICES,
    FORMATS,
    WEBDATASET,
    Format,
    has_data_suffix,
    suggested_format,
)
from reshard.model.media import media_folder_of
from reshard.model.units import KIB
from reshard.storage.compression import codec_of

HEAD_BYTES = 64 * KIB
_SIGNATURE_BYTES = 8
_EMPTY_TARS = (bytes(KIB), bytes(10 * KIB))  # The end marker alone, or padded to one record.

_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an Excel or Word file",
    rb"7z\xbc\xaf": "a 7z archive",
    rb"\x04\x22\x4d\x18": "an lz4 file",
    rb"PARE": "an encrypted Parquet file",
    rb"FEA1": "a Feather version 1 file",
    rb"ORC": "an ORC file",
    rb"Obj\x01": "an Avro file",
    rb"\x93NUMPY": "a NumPy file",
    rb"\x89HDF": "an HDF5 file",
    rb"SQLite format": "an SQLite database",
    rb"\x80[\x02-\x05]": "a pickle",
    rb"%PDF": "a PDF",
    rb"\x89PNG|\xff\xd8\xff|GIF8": "an image",
    rb"RIFF|fLaC|OggS|ID3": "a media file",
}
_OTHER_FORMAT = re.compile(b"|".join(b"(%b)" % pattern for pattern in _OTHER_FORMATS))
_HTML = re.compile(rb"(?i)<(!doctype|html|head|body|\?xml|!--|error|h1|title)")


def identify(file: SourceFile, scanning: Scanning) -> SourceFile:
    """The file with its format filled in, or with none if it is empty. Raises DataError."""
    if file.is_group or file.copy:
        return file
    with open_source(file) as handle:
        # A format that is read from its footer would fetch more of its start in vain.
        hint, head = suggested_format(file.name), b""
        if hint and not hint.may_be_compressed:
            head = handle.read(_SIGNATURE_BYTES)
        if not signed(head, is_text=False):
            head += handle.read(HEAD_BYTES - len(head))
        if codec := codec_of(head):
            handle.seek(0)
            head = _inflated_head(file, handle, codec)
    file = file.but(codec=codec)
    if head in _EMPTY_TARS and hint and hint.name == WEBDATASET:
        return file
    if codec and codec_of(head):
        raise damage(file, "unsupported-format", "is compressed twice", "Decompress it once.")
    options = file.with_card(scanning.options)
    if options.format:
        named, found = FORMATS[FORMAT_CHOICES[options.format]], signed(head, is_text=False)
        if named.is_text:
            return _identify_text(file, head, scanning)
        if head and not (found and found.reader == named.reader):
            problem = f"is not {options.format.title()}, as --format says that it is"
            fix = "Leave --format out, or leave the file out with --exclude."
            raise damage(file, "unsupported-format", problem, fix)
    # A table whose first column is ORCID starts as an ORC file does.
    is_plain = _unsigned_format(file) and not CONTROL.search(head)
    if not is_plain and (binary := signed(head, is_text=False)):
        if codec and not binary.may_be_compressed:
            name = binary.name.split("-")[0].title()
            problem = f"is {name} inside {codec}, and that format must be uncompressed"
            raise damage(file, "unsupported-format", problem, "Decompress it first.")
        return file.but(format="arrow-indices" if file.members else binary.name)
    if head.startswith(b"PK\x03\x04"):
        problem = "is a spreadsheet or another zip archive, under another name or in an archive"
        fix = "Save a spreadsheet as CSV. Give a zip archive by itself, and name it NAME.zip."
        raise damage(file, "unsupported-format", problem, fix)
    if not is_plain and (other := _OTHER_FORMAT.match(head)):
        raise _unsupported(file, list(_OTHER_FORMATS.values())[other.groups().index(other[0])])
    return _identify_text(file, head, scanning)


def _inflated_head(file: SourceFile, handle: BinaryIO, codec: str) -> bytes:
    head = b""
    pieces = streams.inflated(handle, codec, lambda _: None, HEAD_BYTES)
    try:
        for piece in streams.Cursor(pieces).take(0, HEAD_BYTES):
            head += piece
    except streams.CutShort as error:
        if not head.strip():
            raise damage(file, "truncated", f"is cut short: {error} before any row") from None
    except streams.Garbled as error:
        if not error.trusted:
            raise damage(file, "corrupt", f"is corrupt: {error}") from None
    return head


def _unsigned_format(file: SourceFile) -> Format | None:
    """Return CSV or plain text, if the file's name suggests it."""
    hint = suggested_format(file.name)
    return hint if hint and hint.is_text and not hint.signature else None


def _identify_text(file: SourceFile, head: bytes, scanning: Scanning) -> SourceFile:
    options = file.with_card(scanning.options)
    # It tells an encoding by its byte order mark, or by the zero bytes in JSON's first characters.
    detected = json.detect_encoding(head)
    is_marked = detected in ("utf-8-sig", "utf-16", "utf-32")
    stated = detected.removesuffix("-sig") if is_marked else options.encoding
    if head and not is_marked and stated in ("utf-16", "utf-32"):
        fix = f"Give its byte order, with --encoding {stated}-le or --encoding {stated}-be."
        raise damage(file, "unsupported-format", "has no byte order mark", fix)
    encoding = stated or detected
    decoded = head if encoding == "utf-8" else head.decode(encoding, "replace").encode()
    body = decoded.removeprefix(codecs.BOM_UTF8)
    text = body.lstrip(streams.PADDING)
    named = options.format and FORMATS[FORMAT_CHOICES[options.format]]
    record = named or _unsigned_format(file)
    if not (body if record and record.name == "text" else text) and len(head) < HEAD_BYTES:
        return file
    if text.startswith(b"version https://git-lfs"):
        problem = "is a Git LFS pointer, not the data"
        raise damage(file, "lfs-pointer", problem, "Run `git lfs pull` in its repository.")
    if _HTML.match(text) and not (named and named.name == "text"):
        fix = "If a download saved an error page, download it again."
        fix += " To read it as plain text, add --format text."
        raise damage(file, "corrupt", "is an HTML or XML page, not data", fix)
    if not named and (not record or SURELY_JSON.match(text)):
        record = signed(text, is_text=True)
    if not record:
        raise _unknown(file, text)
    if not record.signature and not stated and b"\0" in head[:4]:
        problem = (
            "starts with a zero byte, so it is damaged, or is not UTF-8 and has no mark to say so"
        )
        fix = "If it is text, name its encoding, as in --encoding utf-16-le."
        raise damage(file, "unsupported-format", problem, fix)
    file = file.but(format=record.name, encoding=encoding)
    inspect = getattr(reader_for(file), "inspect", None)
    return inspect(file, text, scanning) if inspect else file


def _unknown(file: SourceFile, text: bytes) -> DataError:
    if b"\0" in text or "\ufffd" in text[:200].decode(errors="replace")[:-1]:
        if has_data_suffix(file.name):
            return damage(file, "corrupt", "is corrupt: it does not start as any known format does")
        return _unsupported(file, "a binary file of unknown format")
    start = text[:30].splitlines()[0].decode(errors="replace")
    problem = f"is text that is not JSON: it starts with {start!r}"
    fix = "Add --format text or --format csv, fix it, or leave it out with --exclude."
    return damage(file, "unsupported-format", problem, fix)


def _unsupported(file: SourceFile, name: str) -> DataError:
    if media_folder_of(file.name):
        problem = f"is {name}, which is read only as part of a folder"
        return damage(file, "unsupported-format", problem, "Give the folder that holds it.")
    fix = "Save it as JSON Lines, CSV, Parquet or Arrow, or leave it out with --exclude."
    return damage(file, "unsupported-format", f"is {name}, which reshard does not read", fix)
