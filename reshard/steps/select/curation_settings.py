"""Refusing the settings of curation that would have no effect, or that would let copies through.

A source's own steps all run before those of the job. They inherit the job's settings, but the job's
steps do not use a source's.
"""

from collections.abc import Iterator

from reshard.errors import UsageError
from reshard.model.options import Inputs, Options


def check_curation(job: Options, inputs: Inputs) -> None:
    sources = {source.name: job.of_source(source) for source in job.sources}
    tokenizes = any(each.tokenizer for each in (inputs, *inputs.by_source.values()))
    for message in _idle_settings(job, Options(), [job, *sources.values()], tokenizes):
        raise UsageError(f"{message}.", "Add that step, or leave the setting out.")
    for name, own in sources.items():
        for message in _idle_settings(own, job, [own], bool(inputs.of_source(name).tokenizer)):
            raise UsageError(
                f"In the source {name}: {message}. The job's steps ignore a source's settings.",
                "Give the source that step, or move the setting to the top level.",
            )
        _refuse_early_deduplication(name, own, job)


def _idle_settings(
    given: Options, inherited: Options, users: list[Options], tokenizes: bool
) -> Iterator[str]:
    """Describe each setting that differs from the inherited one, and that no step would use."""
    if given.similarity != inherited.similarity and not any(each.near_dedup for each in users):
        yield "--similarity is a setting of --near-dedup"
    for rule, _ in sorted(given.quality_thresholds.items() - inherited.quality_thresholds.items()):
        rule_set = rule.partition(".")[0]
        if not any(rule_set in each.quality for each in users):
            yield f"{rule} is a threshold of --quality {rule_set}, which is not asked for"
    reads_text = tokenizes or any(each.quality or each.language for each in users)
    if given.text_column != inherited.text_column and not reads_text:
        yield "--text-column is a setting of --tokenize, --quality and --language"


def _refuse_early_deduplication(name: str, own: Options, job: Options) -> None:
    """Texts that differ only in the lines that c4 removes become copies when it has run."""
    flag = "--near-dedup" if own.near_dedup else "--dedup"
    is_done_again = job.near_dedup or (job.dedup and not own.near_dedup)
    is_cleaned_later = "c4" in job.quality and "c4" not in own.quality
    if (own.near_dedup or own.dedup) and is_cleaned_later and not is_done_again:
        raise UsageError(
            f"The source {name} has its own {flag}, which would run before the job's --quality "
            "removes lines, and so miss the copies that this makes.",
            f"Move --quality to the sources, or {flag} to the top level.",
        )
