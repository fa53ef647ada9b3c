"""Each command's keywords. `make keywords` writes their classes from model/options.py."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypedDict


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class HuggingFaceDataset(Protocol):
    def with_format(self, type: Any = None) -> Any: ...


class FastTokenizer(Protocol):
    @property
    def backend_tokenizer(self) -> Any: ...


class PlainTokenizer(Protocol):
    def to_str(self) -> str: ...


Function = str | Callable[[Any], Any]
Location = str | os.PathLike[str]
Locations = Location | Sequence[Location]
Names = str | Sequence[str]
Pairs = Mapping[str, str] | Names  # A text is written `NAME=VALUE`, as on the command line.
Size = int | str
Source = Location | ArrowStream | HuggingFaceDataset
Sources = Source | Sequence[Source]
Tokenizer = FastTokenizer | PlainTokenizer


class RunKeywords(TypedDict, total=False):
    media_root: Location | None
    map: Function | Sequence[Function] | None
    filter: Function | Sequence[Function] | None
    decontaminate: Sources | Mapping[str, Any] | Sequence[Source | Mapping[str, Any]] | None
    tokenize: Location | Tokenizer | None
    chat_template: Location | None
    mix: Mapping[Any, float] | Names | None
    spec: Location | None
    jobs: int | None
    stall_timeout: float | None
    tmp_dir: Location | None
    executor: Literal["local", "ray", "slurm"] | None
    ray_address: str | None
    slurm_partition: str | None
    slurm_time: int | None
    slurm_memory: Size | None
    slurm_option: Names | None
    strict: bool | None
    progress: bool | None


class VerifyKeywords(RunKeywords, total=False):
    level: Literal["structure", "bytes", "rows"] | None
    against: Sources | None
    repair: bool | None
    after: Locations | None


class ReadingKeywords(RunKeywords, total=False):
    target_gpus: int | str | Sequence[int] | None
    workers: int | None
    batch_size: int | None
    drop_last: bool | None
    node_memory: Size | None
    gpus_per_node: int | None
    max_shard_size: Size | None
    row_group_size: Size | None
    include: Names | None
    exclude: Names | None
    max_files: int | None
    config: str | None
    field: str | None
    format: Literal["csv", "tsv", "text", "json", "parquet", "arrow"] | None
    sample_by: Literal["line", "paragraph", "document"] | None
    end_to_end: bool | None
    label_from: str | int | None
    key_ends: Literal["first-dot", "last-dot"] | None
    encoding: str | None
    delimiter: str | None
    quote: str | None
    backslash_escapes: bool | None
    pad_rows: bool | None
    skip_rows: int | None
    header: Names | None
    split: Mapping[str, Sources] | Names | None
    on_error: Literal["fail", "skip"] | None
    max_errors: int | str | None
    type: Pairs | None
    columns: Names | None
    drop_columns: Names | None
    rename: Pairs | None
    where: str | None
    add: Pairs | None
    segments: Literal["cut", "whole"] | None
    check_media: bool | None
    map_batch_size: int | None
    map_format: Literal["python", "arrow"] | None
    language: Names | None
    quality: Names | None
    quality_thresholds: Mapping[str, float | str] | Names | None
    dedup: Names | None
    near_dedup: str | None
    similarity: float | None
    ngram: int | None
    chat: bool | None
    train_on: Literal["assistant", "last", "all"] | None
    text_column: str | None
    eos: str | None
    parse_special_tokens: bool | None
    max_tokens: int | None
    cache: Location | None


class ScanKeywords(ReadingKeywords, total=False):
    quick: bool | None
    profile: bool | None


class PlanningKeywords(ReadingKeywords, total=False):
    name: str | None
    remainder: Literal["auto", "spread", "hold-out"] | None
    num_shards: int | None
    compression: str | None
    compat: bool | None
    source_column: str | None
    pack: int | None
    pack_method: Literal["concat", "best-fit"] | None
    mix_by: Literal["rows", "bytes", "tokens"] | None
    total: int | str | None
    shuffle: bool | None
    seed: int | None
    validation: int | float | str | None
    validation_key: str | None
    validation_per_source: bool | None
    stratify: str | None
    balance: str | None
    after_step: int | None
    stopped_gpus: int | None
    stopped_workers: int | None
    stopped_batch_size: int | None
    stopped_drop_last: bool | None
    loader: Literal["by-node", "accelerate"] | None
    after: Locations | None


class PlanKeywords(PlanningKeywords, total=False):
    output: Location | None


class ConvertKeywords(PlanningKeywords, total=False):
    output: Location | None
    plan: Location | None
    overwrite: bool | None
    keep_rejected: Location | None


class ShowKeywords(TypedDict, total=False):
    against: Sources | None
    n: int | None
    split: str | None
    count: str | None
    dropped: str | None
    html: Location | None
    recipe: Literal["stream", "epochs", "evaluate", "sampler", "train", "trainer", "trl"] | None
    step: int | None
    rank: int | None
    target_gpus: int | None
    workers: int | None
    batch_size: int | None
    drop_last: bool | None
    loader: Literal["by-node", "accelerate"] | None
    include: Names | None
    exclude: Names | None
    max_files: int | None
    config: str | None
    field: str | None
    format: Literal["csv", "tsv", "text", "json", "parquet", "arrow"] | None
    sample_by: Literal["line", "paragraph", "document"] | None
    end_to_end: bool | None
    label_from: str | int | None
    key_ends: Literal["first-dot", "last-dot"] | None
    encoding: str | None
    delimiter: str | None
    quote: str | None
    backslash_escapes: bool | None
    pad_rows: bool | None
    skip_rows: int | None
    header: Names | None
    media_root: Location | None
    columns: Names | None
    progress: bool | None


class ExportKeywords(TypedDict, total=False):
    overwrite: bool | None
    to: Literal["megatron", "nanotron", "olmo"] | None
    output: Location | None
    vocab_size: int | None
    jobs: int | None
    stall_timeout: float | None
    tmp_dir: Location | None
    executor: Literal["local", "ray", "slurm"] | None
    ray_address: str | None
    slurm_partition: str | None
    slurm_time: int | None
    slurm_memory: Size | None
    slurm_option: Names | None
    strict: bool | None
    progress: bool | None


class CacheKeywords(TypedDict, total=False):
    prune: bool | None
    older_than: float | str | None
    max_size: Size | None
    progress: bool | None
