"""The commands. Each returns what the API's function of the same name does."""

from typing import Any

import click

import reshard
from reshard.cli.options import Command, keywords_of

_FOR_TRAINING = "target_gpus workers batch_size shuffle tokenize chat text_column pack mix"
_FOR_ROWS = "where map dedup validation columns on_error"

_PRETRAINING = (
    "convert raw -o out --target-gpus 8 --batch-size 4 --shuffle \\\n"
    "      --tokenize openai-community/gpt2 --pack 1024"
)


def _examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  reshard {line}" for line in lines)


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrder,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=_examples(
        "show raw",
        "convert raw -o out --target-gpus 8 --workers 4 --batch-size 32",
        _PRETRAINING,
        "verify out --against raw",
    ),
)
@click.version_option(reshard.__version__, message="reshard %(version)s")
def commands() -> None:
    """Prepare a dataset for training: filter, mix, tokenize, pack and shuffle it into Parquet
    shards that fit the job's GPUs and DataLoader workers. It reads JSON, CSV, text, Parquet, Arrow,
    save_to_disk folders, WebDataset, and folders of images or audio."""


@commands.command(
    cls=Command,
    short_help="Check a dataset for damage, and for what would hang a training job.",
    most_used="target_gpus workers batch_size profile quick",
    epilog=_examples("scan raw", "scan raw --target-gpus 8 --workers 16", "scan raw --profile"),
)
@click.argument("sources", metavar="SOURCE...", nargs=-1)
def scan(sources: tuple[str, ...], **options: Any) -> object:
    """Report a dataset's files, rows, columns and damage. With --target-gpus, also say what would
    go wrong if a training job streamed it as it is. A SOURCE is a file, folder, glob or URL."""
    return _call("scan", sources, options)


@commands.command(
    cls=Command,
    short_help="Show what convert would write.",
    most_used=f"{_FOR_TRAINING} {_FOR_ROWS} output",
    epilog=_examples(
        "plan raw --target-gpus 8 --workers 16",
        "plan raw --target-gpus 8,12,64 --batch-size 32 -o plan.json",
    ),
)
@click.argument("sources", metavar="SOURCE...", nargs=-1)
def plan(sources: tuple[str, ...], **options: Any) -> object:
    """Show the shards that convert would write, without writing any data. A SOURCE is a file,
    folder, glob or URL."""
    return _call("plan", sources, options)


@commands.command(
    cls=Command,
    short_help="Write a dataset as Parquet shards that fit a training job.",
    most_used=f"output {_FOR_TRAINING} {_FOR_ROWS} overwrite",
    epilog=_examples(
        "convert raw -o out --target-gpus 8 --workers 16",
        "convert 'raw/*.jsonl.zst' --target-gpus 64 --dedup text --shuffle",
        _PRETRAINING,
        "convert --mix web=70 --mix books=30 -o out --target-gpus 8",
        "convert --plan plan.json -o out",
    ),
)
@click.argument("sources", metavar="SOURCE...", nargs=-1)
def convert(sources: tuple[str, ...], **options: Any) -> object:
    """Write a dataset as Parquet shards, in a folder that load_dataset reads, and read each shard
    back to check it. If it is interrupted, the same command continues the job. A SOURCE is a file,
    folder, glob or URL."""
    return _call("convert", sources, options)


@commands.command(
    cls=Command,
    short_help="Check an output for damage, and repair it.",
    most_used="against repair level",
    epilog=_examples("verify out", "verify out --against raw", "verify out --against raw --repair"),
)
@click.argument("output", metavar="OUT")
def verify(output: str, **options: Any) -> object:
    """Check an output against its manifest.json, and list every damaged, missing or extra shard."""
    return _call("verify", output, options)


@commands.command(
    cls=Command,
    short_help="Say what an output or a source holds, and print a few rows.",
    most_used="n split columns count html recipe step rank",
    epilog=_examples(
        "show out",
        "show raw -n 10 --split test --columns text,label",
        "show out --count label",
        "show out --step 1200 --rank 3",
        "show out --html report.html",
        "show out --recipe epochs > loader.py",
    ),
)
@click.argument("paths", metavar="PATH...", nargs=-1)
def show(paths: tuple[str, ...], **options: Any) -> object:
    """Say what an output or a source holds, and print its first rows. Of a large source, only a
    sample is read. A PATH is a file, folder, glob or URL."""
    return reshard.show(paths, **keywords_of("show", options))


@commands.command(
    cls=Command,
    short_help="Write an output's tokens for Megatron, nanotron or OLMo-core.",
    most_used="to output vocab_size overwrite",
    epilog=_examples("export out --to megatron -o tokens"),
)
@click.argument("path", metavar="OUT")
def export(path: str, **options: Any) -> object:
    """Write the documents of each split of a tokenized output in another trainer's token format,
    and print the lines for that trainer's config."""
    return _call("export", path, options)


@commands.command(
    cls=Command,
    short_help="List what --cache has kept, or prune it.",
    most_used="prune older_than max_size",
    epilog=_examples(
        "cache DIR", "cache DIR --prune --older-than 30d", "cache DIR --prune --max-size 500GB"
    ),
)
@click.argument("folder", metavar="[DIR]", required=False)
def cache(folder: str | None, **options: Any) -> object:
    """List the entries of a cache by source and step, with their size and last use. DIR is the
    folder or bucket that --cache was given, and by default RESHARD_CACHE."""
    return reshard.cache(folder, **keywords_of("cache", options))


def _call(command: str, argument: object, options: dict[str, Any]) -> object:
    if options["executor"] in (None, "local"):
        from reshard.runtime.executors.launch import head_start

        head_start(lambda: getattr(reshard, command), options["jobs"])
    return getattr(reshard, command)(argument, **keywords_of(command, options))
