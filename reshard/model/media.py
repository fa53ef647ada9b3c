"""The kinds of media, and the names by which `datasets` knows their files and columns."""

import re
from typing import Any

from reshard.model.schema import STRING, DataType

LABEL = "label"
METADATA_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
LARGEST_CELL = 2**31 - 2**20  # Parquet stores the size of a page in 32 bits.

_ABSOLUTE = re.compile(r"(~[\w-]*|[A-Za-z]:)?/|(~|[A-Za-z]:|\\)\\")
_IMAGES = """
    apng blp bmp bufr bw cur dcx dds dib emf eps fit fits flc fli ftc ftu gbr gif grib icb icns ico
    iim im j2c j2k jfif jp2 jpc jpe jpeg jpf jpg jpx mpg msp pbm pcd pcx pgm png pnm ppm ps psd pxr
    ras rgb rgba sgi tga tif tiff vda vst webp wmf xbm xpm
"""
_SOUNDS = """
    aiff au avr caf flac htk ircam mat4 mat5 mp3 mpc2k nist ogg opus paf pvf raw rf64 sd2 sds svx
    voc w64 wav wavex wve xi
"""
_VIDEOS = "avi mkv mov mp4 mpeg"
# An audio folder takes the sound from these containers too.
_SOUND_TRACKS = "3g2 3gp asf avi f4v flv m4a m4v mkv mov mp4 mpg mxf nut ogm webm wma wmv"
_SAMPLE_SUFFIXES = {"Image": _IMAGES, "Audio": _SOUNDS, "Video": _VIDEOS, "Mesh": "glb ply stl"}

# The feature that a suffix gives to a column of a WebDataset.
FEATURE_BY_SUFFIX = {
    suffix: feature for feature, suffixes in _SAMPLE_SUFFIXES.items() for suffix in suffixes.split()
}
# The suffixes of the files that each kind of folder takes. The first kind wins a draw.
FOLDER_SUFFIXES = {
    "Image": frozenset(_IMAGES.split()),
    "Video": frozenset(_VIDEOS.split()),
    "Audio": frozenset(f"{_SOUNDS} {_SOUND_TRACKS}".split()),
}
_FOLDER_BY_SUFFIX = {s: f for f, own in reversed(FOLDER_SUFFIXES.items()) for s in own}


def suffix_of(path: str) -> str:
    """Return the last suffix of a file's name, in lower case and without its dot."""
    stem, _, suffix = path.rpartition("/")[2].rpartition(".")
    return suffix.lower() if stem else ""


def media_folder_of(path: str) -> str | None:
    """Return the feature of the kind of folder that such a file suggests, if it is media."""
    return _FOLDER_BY_SUFFIX.get(suffix_of(path))


def media_type(feature: str) -> DataType:
    """Return the type of a column that has a feature such as `Image`."""
    cell = (("bytes", DataType("binary")), ("path", STRING))
    declared: dict[str, Any] = {"_type": feature}
    return DataType("struct", cell, feature=declared)


def column_for(key: str, feature: str) -> str | None:
    """Return the column that a key of a metadata file gives, if its values name media files."""
    for ending, column in (("file_name", feature.lower()), ("file_names", f"{feature.lower()}s")):
        if key == ending or key.endswith(f"_{ending}"):
            return key[: -len(ending) - 1] or column
    return None


def cell_path(path: str) -> str:
    """Return the text for a cell's `path`, which keeps only the name of an absolute path or URL."""
    if "://" in path:
        path = re.split("[?#]", path)[0].partition("://")[2].partition("/")[2].rpartition("/")[2]
    names = re.split(r"[/\\]", path)
    return as_text(names[-1] if _ABSOLUTE.match(path) or names[:2] == ["..", ".."] else path)


def as_text(name: str) -> str:
    """Return a file's name with escapes for any bytes that are not UTF-8."""
    if name.isascii():
        return name
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
