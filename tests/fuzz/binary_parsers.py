"""Damaged Parquet files, archives and arrays, with the library that says what each one holds.

Each function writes one input into a folder and converts it. A refusal is a right outcome.
"""

import gzip
import io
import json
import tarfile
import zipfile
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fuzz.mutations import mutated
from support.common import read_rows, read_table
from support.exactness import canonical, convert, folder_of, write

from reshard.formats.parquet import thrift

ROWS = [{"id": n, "text": "word " * n, "tags": [{"n": n / 4}] * (n % 3)} for n in range(12)]
MEMBERS = {"a.jsonl": [1, 2], "é/b.jsonl": [3], f"{'long' * 30}/c.jsonl": [4, 5]}


def parquet(folder, chance):
    settings = {
        "compression": chance.choice(["none", "snappy", "zstd"]),
        "data_page_version": chance.choice(["1.0", "2.0"]),
        "use_dictionary": chance.choice([True, False]),
        "row_group_size": chance.choice([6, 12]),
    }
    pq.write_table(pa.Table.from_pylist(ROWS), file := io.BytesIO(), store_schema=False, **settings)
    data = file.getvalue()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    pages, footer = data[:start], data[start:-8]
    words = [b"\x19\xfc", b"\x1c", b"\x15\x01", b"\x16\x01", b"\x16\xfe\xff\xff\xff\x7f"]
    if chance.random() < 0.3:
        pages = mutated(pages, words, chance).ljust(start, b"\0")[:start]
    else:
        footer = mutated(footer, words, chance)
    data = pages + footer + len(footer).to_bytes(4, "little") + b"PAR1"
    source = write(folder / "a.parquet", data)
    with suppress(thrift.ThriftError):
        fields = thrift.decode(footer)[0]
        assert thrift.decode(thrift.encode(fields))[0].keys() == fields.keys()
    rows = read_table(folder_of(convert(source, num_shards=chance.choice([1, 2]))))
    found = canonical(rows.to_pylist())
    # Parquet has no checksum on its footer, so some changes give another valid file.
    assert found == canonical(ROWS) or found == canonical(pq.read_table(source).to_pylist())


def _tar(members, form=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=form) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def _damaged_tar(members, chance):
    """Change one header. Its checksum is mostly mended, or the parser would look no further."""
    data = _tar(members, chance.choice([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT]))
    starts = [at for at in range(0, len(data), 512) if b"ustar" in data[at : at + 512]]
    start = chance.choice([*starts, starts[-2] + 512])
    words = [b"7777777777", b"-1", b"x", b"g", b"L", b"K", b"S", b"1", b"5", b"../", b"12 size=9\n"]
    block = mutated(data[start : start + 160], words, chance).ljust(160, b"\0")[:160]
    block += data[start + 160 : start + 512]
    if start in starts and chance.random() < 0.8:
        block = block[:148] + b"%06o\0 " % (sum(block[:148] + block[156:]) + 256) + block[156:]
    return data[:start] + block + data[start + 512 :]


def _damaged_zip(members, chance):
    method = chance.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA])
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    words = [b"PK\x01\x02", b"PK\x05\x06", b"PK\x06\x07", b"\x01\0\x08\0", b"/", b"../", b"\\"]
    return mutated(file.getvalue(), words, chance)


def archives(folder, chance):
    members = {
        name: "".join(json.dumps({"id": number}) + "\n" for number in numbers).encode()
        for name, numbers in MEMBERS.items()
    }
    suffix = chance.choice(["zip", "zip", "tar", "tar.gz"])
    data = _damaged_zip(members, chance) if suffix == "zip" else _damaged_tar(members, chance)
    data = gzip.compress(data, mtime=0) if suffix == "tar.gz" else data
    source = write(folder / f"a.{suffix}", data)
    result = convert(source)
    found = sorted(row.get("id", 0) for row in read_rows(folder_of(result)))
    # A changed name can make a member something other than data, and a changed size can empty it.
    if found != [1, 2, 3, 4, 5] and not result.findings:
        assert _sizes_in(source) != {name: len(content) for name, content in members.items()}


def _sizes_in(archive):
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as opened:
            return {member.filename: member.file_size for member in opened.infolist()}
    with tarfile.open(archive, ignore_zeros=True) as opened:
        return {member.name: member.size for member in opened if member.isreg()}


def npy(folder, chance):
    kind = chance.choice(["<f4", ">f8", "<i2", "u1", "?"])
    array = np.arange(6).astype(kind).reshape(chance.choice([(6,), (2, 3), (1, 2, 3)]))
    np.save(file := io.BytesIO(), array.T if chance.random() < 0.3 else array)
    header, _, content = file.getvalue().partition(b"\n")
    words = [b"0", b"0, ", b"1, ", b"-", b"999999999", b"(", b"[", b"'", b"O", b"U", b"V", b"True"]
    if chance.random() < 0.7:  # The header's length stays right, so that its text is parsed.
        text = mutated(header[10:].rstrip(), words, chance) + b"\n"
        data = header[:8] + (len(text) % 2**16).to_bytes(2, "little") + text + content
    else:
        data = mutated(file.getvalue(), words, chance)
    source = write(folder / "a.tar", _tar({"0.cls": b"1", "0.npy": data}))
    [row] = read_rows(folder_of(convert(source)))
    assert canonical(row["npy"]) == canonical(np.load(io.BytesIO(data)).tolist())
