"""Checks on curation as a whole: of its settings, and of how much each source loses."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import groupby

from reshard.engine.step import Dataset, Step, StepResult
from reshard.errors import Finding, UsageError
from reshard.model.drops import CURATING, drop_counts
from reshard.model.options import Inputs, Options
from reshard.model.units import counted, listed


def refuse_idle_settings(options: Options) -> None:
    """Refuse a setting of the job that neither its own steps nor those of a source would use."""
    every = [options, *map(options.of_source, options.sources)]
    if options.similarity != Options.similarity and not any(each.near_dedup for each in every):
        message = "--similarity is a setting of --near-dedup."
        raise UsageError(message, "Add --near-dedup COLUMN, or leave it out.")
    for rule in options.quality_thresholds:
        rule_set = rule.partition(".")[0]
        if not any(rule_set in each.quality for each in every):
            message = f"{rule} is a threshold of --quality {rule_set}, which is not asked for."
            raise UsageError(message, f"Add {rule_set} to --quality, or leave the threshold out.")


def refuse_idle_text_column(options: Options, inputs: Inputs) -> None:
    every = [options, *map(options.of_source, options.sources)]
    reads_text = inputs.tokenizer or any(each.quality or each.language for each in every)
    if options.text_column != Options.text_column and not reads_text:
        message = "--text-column is a setting of --tokenize, --quality and --language."
        raise UsageError(message, "Add one of those, or leave it out.")


@dataclass(frozen=True)
class CheckLosses(Step):
    """It warns of each source that the steps before it took over half of."""

    @classmethod
    def wanted(cls, options: Options) -> list[Step]:
        every = [options, *map(options.of_source, options.sources)]
        is_curated = any(each.language or each.quality or each.near_dedup for each in every)
        return [cls()] if is_curated else []

    def prepare(self, data: Dataset) -> StepResult:
        if not data.options.sources and any(file.source for file in data.files):
            return StepResult()  # These are one source's own steps, and the job's will follow.
        findings = []
        for source, group in groupby(drop_counts(data.catalog.counts), lambda each: each.source):
            counts = list(group)
            rows, most = sum(each.rows for each in counts), max(counts, key=lambda each: each.rows)
            if 2 * rows > most.of_rows and any(each.step in CURATING for each in counts):
                message = (
                    f"The source{source and ' ' + source} loses {rows:,} of its "
                    f"{counted(most.of_rows, 'row')}. The rule {most.reason} drops {most.rows:,}."
                )
                fix = (
                    f"Read some with `reshard show OUT --dropped {most.reason} --against SOURCE`. "
                    "A spec can give each source its own steps and thresholds."
                )
                findings.append(Finding("most-rows-dropped", "warning", message, fix))
        return StepResult(findings=findings)


def with_rules_named(data: Dataset, result: StepResult) -> StepResult:
    """If no row is left after a step with these figures, have the error say which rules did it."""
    rows = Counter[str]()
    for each in drop_counts(data.after(result).catalog.counts):
        rows[each.reason] += each.rows
    errors = [f for f in data.catalog.findings if (f.code, f.severity) == ("empty-file", "error")]
    if not (errors and rows):
        return result
    rules = listed([f"{reason} ({count:,})" for reason, count in rows.most_common()], 6)
    named = [replace(f, message=f"{f.message} These rules dropped rows: {rules}.") for f in errors]
    return replace(result, withdrawn=errors, findings=named)
