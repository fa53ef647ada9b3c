"""Writing data in memory to files, the spool, which workers then read like any source.

A spooled file is known by the hash of its content. So a job that gets the same data again is the
same job, wherever and whenever the spool is written.
"""

import os
import re
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import count, groupby
from typing import Any

import pyarrow as pa

from reshard import storage
from reshard.errors import DataError, UsageError
from reshard.formats.in_memory import TABLE_BYTES, TABLE_ROWS, tables_of
from reshard.model import serial
from reshard.model.in_memory import PLACE, SPOOL, InMemory, type_name
from reshard.model.manifest import WORK
from reshard.model.options import Call, Source
from reshard.output.folder import OutputFolder
from reshard.runtime.executors.slurm_logs import cache_folder
from reshard.storage.hashing import hash_file

_IN_OUTPUT = f"{WORK}/{SPOOL}"
_MOST_JOINED = 1024  # Each table has a cost in memory, however few rows it holds.


def temporary_path(call: Call, prefix: str) -> str:
    """Return a new folder's path, in a place that every worker sees.

    A cluster's nodes do not share the system's temporary folder, but nearly always the home folder.
    """
    is_local = call.runtime.executor == "local"
    parent = call.runtime.tmp_dir or (tempfile.gettempdir() if is_local else str(cache_folder()))
    return storage.join(parent, f"{prefix}-{secrets.token_hex(8)}")


@contextmanager
def private_folder(folder: str, is_used: bool = True) -> Iterator[str]:
    """Make a folder in which other users can neither read rows nor replace code, and remove it."""
    try:
        if is_used and not storage.is_remote(folder):
            os.makedirs(folder, mode=0o700)
        yield folder
    finally:
        storage.store_for(folder).remove_tree(folder)


def has_data_in_memory(call: Call) -> bool:
    return any(source.location == PLACE for source in call.inputs.sources)


@contextmanager
def spooled(call: Call, output: OutputFolder | None = None) -> Iterator[Call]:
    """Yield the call with files in place of its data in memory, and remove them afterwards.

    A caller that gives `output` holds its lock. The spool's path is then the same in every run,
    so that stored work is found again and what a killed run left is removed.
    """
    if not has_data_in_memory(call):
        if output and not storage.is_remote(output.root):
            output.store.remove_tree(output.path(_IN_OUTPUT))
        yield call
        return
    with _spool(call.inputs.sources, _folder(call, output)) as sources:
        yield replace(call, inputs=replace(call.inputs, sources=sources))


@contextmanager
def with_benchmark_files(call: Call) -> Iterator[Call]:
    """Yield the call with files in place of the benchmarks that it has in memory.

    They are needed before the other data, since their hashes are part of the job's identity.
    """
    if PLACE not in call.inputs.benchmarks:
        yield call
        return
    with _spool(map(Source, call.inputs.benchmarks), temporary_path(call, SPOOL)) as sources:
        benchmarks = tuple(source.location for source in sources)
        yield replace(call, inputs=replace(call.inputs, benchmarks=benchmarks))


@contextmanager
def _spool(sources: Iterable[Source], folder: str) -> Iterator[tuple[Source, ...]]:
    storage.store_for(folder).remove_tree(folder)
    with private_folder(folder):
        yield tuple(
            file
            for number, source in enumerate(sources)
            for file in _as_files(source, storage.join(folder, str(number)))
        )


def _folder(call: Call, output: OutputFolder | None) -> str:
    if not output:
        return temporary_path(call, SPOOL)
    if tmp_dir := call.runtime.tmp_dir:
        return storage.join(tmp_dir, f"{SPOOL}-{serial.digest(output.root)[:16]}")
    return output.path(_IN_OUTPUT)


def _as_files(source: Source, folder: str) -> Iterator[Source]:
    """A new file starts wherever the schema changes, and the scan merges the files' schemas."""
    location = source.location
    if location != PLACE:
        yield source
        return
    if not isinstance(location, InMemory):
        raise UsageError(
            "The plan was made from data in memory, which it does not hold.",
            "Pass the same data again, as in reshard.convert(data, plan=...).",
        )
    split = location.split_name or ""
    name = split if re.fullmatch(r"\w{1,100}", split, re.ASCII) else "dataset"
    stems = (storage.join(folder, f"{number}/{name}") for number in count())
    is_empty = True
    with closing(tables_of(location.data)) as parts:
        for schema, alike in _by_schema(parts):
            path, is_empty = next(stems) + (".jsonl" if schema is None else ".arrow"), False
            yield replace(source, location=path, content_hash=_write(path, schema, alike))
    if is_empty and not source.split:
        raise DataError(
            f"The {type_name(location.data)} has no rows.",
            "If it is a stream that an earlier call has read, make it again.",
            code="empty-file",
        )
    if is_empty:  # The scan warns of an empty split.
        path = f"{next(stems)}.arrow"
        yield replace(source, location=path, content_hash=_write(path, pa.schema([]), iter(())))


def _by_schema(parts: Iterator[Any]) -> Iterator[tuple[pa.Schema | None, Iterator[Any]]]:
    """Yield each run of tables that share a schema. A run of JSON Lines has None."""
    for is_json, run in groupby(parts, lambda part: isinstance(part, bytes)):
        if is_json:
            yield None, run
        else:
            yield from groupby(_joined(run), lambda table: table.schema)


def _write(path: str, schema: pa.Schema | None, parts: Iterator[Any]) -> str:
    """Write an Arrow stream, or JSON Lines if there is no schema, and return its hash."""
    with storage.store_for(path).create(path, sync=False) as scratch:
        with open(scratch, "wb") as file:
            if schema is None:
                file.writelines(parts)
            else:
                with pa.ipc.new_stream(file, schema) as writer:
                    for table in parts:
                        writer.write_table(table)
        os.utime(scratch, (0, 0))  # The time is part of the name of every task's stored result.
        return hash_file(scratch, lambda _: None)


def _joined(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Join small tables. Columns that one lacks, or has only nulls in, take the others' types."""
    held: list[pa.Table] = []
    schema, rows, size = None, 0, 0
    for table in (table for table in tables if table.num_rows):
        if schema is not None and table.schema != schema:
            with suppress(pa.ArrowException):
                table = pa.concat_tables([schema.empty_table(), table], promote_options="default")
        is_full = size >= TABLE_BYTES // 2 or rows >= TABLE_ROWS or len(held) >= _MOST_JOINED
        if held and (is_full or table.schema != schema):
            yield pa.concat_tables(held).combine_chunks()
            held, rows, size = [], 0, 0
        held.append(table)
        schema, rows, size = table.schema, rows + table.num_rows, size + table.nbytes
    if held:
        yield pa.concat_tables(held).combine_chunks()
