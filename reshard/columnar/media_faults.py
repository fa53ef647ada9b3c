"""Telling what is wrong with the bytes of an image, a sound or a video.

Each function returns words that follow the name of a cell, such as "is empty", or else None.
"""

import io
import re
import warnings
from typing import Any

_SIGNATURES = {
    # JPEG, PNG, GIF, BMP, TIFF, WebP, AVIF and HEIF, JPEG 2000, JPEG XL, Netpbm, icons and others.
    "Image": re.compile(
        rb"\xff\xd8\xff|\x89PNG\r\n\x1a\n|GIF8[79]a|BM|II[*+]\0|MM\0[*+]|RIFF....WEBP|....ftyp"
        rb"|\0\0\0\x0c(jP  |JXL )|\xff\x4f\xff\x51|\xff\x0a|P[1-7fF]\s|\0\0[\x01\x02]\0"
        rb"|8BPS|DDS |qoif|icns|SIMPLE|\x01\xda|\x0a[\0\x02\x03\x05]|.[\0\x01][\x01-\x03\x09-\x0b]",
        re.DOTALL,
    ),
    # WAV, FLAC, Ogg, MP3 and AAC, MP4, Matroska, AIFF, AU, CAF, AMR, SPHERE, WMA and others.
    "Audio": re.compile(
        rb"(RIF[FX]|RF64|BW64)....(WAVE|AVI )|riff|fLaC|OggS|ID3|\0*\xff[\xe0-\xff]"
        rb"|....(ftyp|moov|mdat)|\x1aE\xdf\xa3|FORM|\.snd|caff|#!AMR|NIST_1A|0&\xb2u"
        rb"|wvpk|MAC |ADIF|\x0bw|FLV|TTA1",
        re.DOTALL,
    ),
}
# An HTML page, perhaps after comments or an XML declaration, or the XML error of an object store.
_MARKUP = re.compile(
    rb"(?is)(\xef\xbb\xbf)?(\s|<\?xml[^>]*>|<!--[^>]*>)*"
    rb"<(!doctype html|html|head|body|title|meta|script|div|h1|error)\b"
)
_UNKNOWN_LENGTH = 0x7FFF0000  # A program that streams a WAV file writes at least this for a length.


def certain_fault(data: bytes) -> str | None:
    """Say why the bytes cannot be media of any format."""
    if not data:
        return "is empty"
    return "is a web page" if _MARKUP.match(data, 0, 1024) else None


def likely_fault(data: bytes, feature: str) -> str | None:
    """Look at how the bytes start and end. A decoder may still know their format."""
    if feature in _SIGNATURES and not _SIGNATURES[feature].match(data, 0, 4096):
        return f"does not start as any known {feature.lower()} format does"
    return _cut_fault(data)


def decoding_fault(data: bytes, feature: str) -> str | None:
    """Decode all the bytes. This needs Pillow for an image, and otherwise PyAV."""
    if fault := certain_fault(data) or _cut_fault(data):
        return fault
    try:
        return _decode_image(data) if feature == "Image" else _decode_stream(data, feature.lower())
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # Decoders raise errors of many kinds on damaged data.
        # An address or a file object in the text would differ from run to run.
        reason = re.sub(r":? '?<.*", "", str(error)).partition("\n")[0]
        return f"cannot be decoded ({reason or type(error).__name__})"


def _cut_fault(data: bytes) -> str | None:
    return "is cut short" if _is_cut(data) else None


def _is_cut(data: bytes) -> bool:
    if data.startswith(b"\xff\xd8\xff"):
        return not data.endswith(b"\xff\xd9") and data.find(b"\xff\xd9", _jpeg_scan(data)) < 0
    if data.startswith(b"\x89PNG"):
        return data.rfind(b"IEND") < 0
    if data.startswith(b"RIFF"):
        # Some writers count the first eight bytes in the length, or leave out a byte of padding.
        return len(data) + 1 < int.from_bytes(data[4:8], "little") < _UNKNOWN_LENGTH
    return False


def _jpeg_scan(data: bytes) -> int:
    """Return where the headers end. A thumbnail inside them has an end marker of its own."""
    at = 2
    while at + 4 <= len(data) and data[at] == 0xFF and data[at + 1] not in (0xDA, 0xFF):
        at += 2 + int.from_bytes(data[at + 2 : at + 4], "big")
    return at


def _decode_image(data: bytes) -> str | None:
    from PIL import Image, ImageFile

    ImageFile.LOAD_TRUNCATED_IMAGES = False  # A forked worker may have inherited another setting.
    Image.init()
    formats = [name for name in Image.ID if name != "EPS"]  # Pillow has Ghostscript run an EPS.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with Image.open(io.BytesIO(data), formats=formats) as image:
            image.load()
    return None


def _decode_stream(data: bytes, kind: str) -> str | None:
    import av

    # With no protocol allowed, a playlist cannot have FFmpeg open another file or a URL.
    options = {"protocol_whitelist": "none"}
    # Before version 19, PyAV has to be told to accept a title or other tag that is not UTF-8.
    is_old = int(av.__version__.partition(".")[0]) < 19
    tags: dict[str, Any] = {"metadata_errors": "ignore"} if is_old else {}
    with av.open(io.BytesIO(data), "r", options=options, **tags) as container:
        if not (streams := getattr(container.streams, kind)):
            return f"holds no {kind}"
        return None if sum(1 for _ in container.decode(streams[0])) else f"holds no {kind}"
