"""Finding the reader that a format's record names. Only the readers in use are imported."""

import importlib
from functools import cache
from typing import Any

from reshard.formats.base import Reader
from reshard.model.catalog import SourceFile
from reshard.model.formats import FORMATS


def reader_for(file: SourceFile) -> Reader:
    reader: Reader = _module(file.format)
    return reader


def line_reader_for(file: SourceFile) -> Any:
    """Return the reader of a format that can be entered at any line. It has `read_as_one`."""
    return _module(file.format)


@cache
def _module(name: str) -> Any:
    return importlib.import_module(f"reshard.formats.{FORMATS[name].reader}")
