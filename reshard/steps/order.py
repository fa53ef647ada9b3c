"""The steps in their order, and all that follows from what they declare."""

import json
from dataclasses import replace

from reshard.caching.versions import with_versions
from reshard.engine import sources
from reshard.engine.pass_runner import PassRunner, Workspace
from reshard.engine.preparation import through_steps
from reshard.engine.sharing import COSTLY_TASKS
from reshard.engine.step import Step, replaced_by
from reshard.model import serial
from reshard.model.catalog import Catalog, Listing
from reshard.model.columns import Columns
from reshard.model.options import Inputs, Needs, Options, SourceSettings
from reshard.model.tasks import Runner
from reshard.scanner.catalog import build_catalog
from reshard.steps.columns.add import Add
from reshard.steps.columns.chat.step import TokenizeChats
from reshard.steps.columns.choice import ChooseColumns
from reshard.steps.columns.end_token import EndToken
from reshard.steps.columns.features import SetComputedFeatures, SetFeatures
from reshard.steps.columns.loss_check import CheckLoss
from reshard.steps.columns.map import Map
from reshard.steps.columns.media import EmbedMedia
from reshard.steps.columns.origins import SourceColumn
from reshard.steps.columns.tokenize import Tokenize
from reshard.steps.layout.balance import CheckBalance
from reshard.steps.layout.mix import Mix
from reshard.steps.layout.pack import ChooseLists, Pack, needed_to_pack
from reshard.steps.layout.packed_sources import KeepPacking
from reshard.steps.layout.short_pieces import CheckShortPieces, FindShortPieces
from reshard.steps.layout.shuffle import ShuffleRows
from reshard.steps.select.after import After, SetAsideHeld
from reshard.steps.select.after_step import AfterStep
from reshard.steps.select.check_media import CheckMedia
from reshard.steps.select.class_order import CheckClassOrder
from reshard.steps.select.decontaminate import Decontaminate
from reshard.steps.select.dedup import Dedup
from reshard.steps.select.filter import Filter
from reshard.steps.select.language import Language
from reshard.steps.select.losses import CheckLosses, with_train_required
from reshard.steps.select.max_tokens import MaxTokens
from reshard.steps.select.media_splits import SplitByMedia
from reshard.steps.select.near_duplicates.step import NearDedup
from reshard.steps.select.quality.step import Quality
from reshard.steps.select.signatures import CheckSignatures
from reshard.steps.select.stratify import Stratified
from reshard.steps.select.validation import Validation
from reshard.steps.select.validation_by_source import CheckValidatedSources, ValidationBySource
from reshard.steps.select.where import Where

# Columns are chosen ahead of the validation sample, so that one pass measures the final rows.
ORDER: tuple[type[Step], ...] = (
    FindShortPieces,
    AfterStep,
    CheckClassOrder,
    SplitByMedia,
    SetFeatures,
    Where,
    EmbedMedia,
    CheckMedia,
    Add,
    Map,
    SetComputedFeatures,
    Filter,
    Language,
    Quality,
    CheckSignatures,
    SetAsideHeld,
    Dedup,
    NearDedup,
    Decontaminate,
    After,
    CheckLosses,
    ChooseColumns,
    SourceColumn,
    Validation,
    Stratified,
    ValidationBySource,
    TokenizeChats,
    ChooseLists,
    Tokenize,
    EndToken,
    CheckLoss,
    MaxTokens,
    CheckValidatedSources,
    Pack,
    Mix,
    KeepPacking,
    CheckBalance,
    CheckShortPieces,
    ShuffleRows,
)


def steps_for(options: Options) -> list[Step]:
    return [step for kind in ORDER for step in kind.wanted(options)]


def every_step(options: Options) -> list[Step]:
    """Return the job's steps and those that single sources have."""
    own = (options.of_source(source) for source in options.sources if source.options)
    return [step for each in (*own, options) for step in steps_for(each)]


def has_costly_steps(options: Options) -> bool:
    return any(step.is_costly for step in every_step(options))


def identified(options: Options, inputs: Inputs) -> Options:
    """Return the options with the names and hashes of what the steps take from outside."""
    for kind in ORDER:
        options = kind.identify(options, inputs)
    return replace(options, sources=tuple(_identified(s, options, inputs) for s in options.sources))


def _identified(source: SourceSettings, options: Options, inputs: Inputs) -> SourceSettings:
    before = options.of_source(source)
    after = identified(before, inputs.of_source(source.name))
    changed = {k: v for k, v in vars(after).items() if v != getattr(before, k)}
    return replace(source, options=source.options | json.loads(serial.encode(changed)))


def prepared_catalog(
    listing: Listing,
    options: Options,
    inputs: Inputs,
    runner: Runner,
    space: Workspace,
    depth: str = "plan",
    careful: bool = False,
) -> Catalog:
    """Scan the files and take their rows through the steps. Errors in the data become findings."""
    passes = PassRunner(runner, space)

    def prepared(catalog: Catalog, options: Options, inputs: Inputs) -> Catalog:
        catalog = replace(catalog, careful=careful)
        catalog = through_steps(catalog, steps_for(options), options, inputs, passes)
        if not (careful or catalog.options.needs.is_one_of_several):
            catalog = with_train_required(catalog)
        return replace(catalog, reuse=passes.cache.reuse)

    job, listing = _for_readers(options), with_versions(listing) if space.shared else listing
    shares = _shares(options, space, runner)
    if not any(source.options for source in options.sources):
        catalog = build_catalog(listing, job, passes.cache, depth, shares)
        return prepared(catalog, options, inputs)
    parts, depth = {}, "plan" if depth == "guess" else depth
    for source in options.sources:
        own, name = options.of_source(source), source.name
        with sources.naming(name):
            reading = sources.reading_options(_for_readers(own), job, needed_to_pack(job))
            files = sources.listing_of(name, listing)
            catalog = build_catalog(files, reading, passes.cache, depth, shares)
            parts[name] = prepared(catalog, own, inputs.of_source(name))
    return prepared(sources.joined(parts, listing, job), options, inputs)


def _shares(options: Options, space: Workspace, runner: Runner) -> int:
    """Return how many tasks will share the rows after the scan, or 0 if they may not be read."""
    if has_costly_steps(options):
        return max(COSTLY_TASKS, runner.width)
    return runner.width if space.is_for_output else 0


def _for_readers(options: Options) -> Options:
    """Return the options with what their steps need from the readers."""
    steps = steps_for(options)
    reads = [step.reads() for step in steps]
    names = [name for own in reads for name in own or ()]
    needs = Needs(
        all_columns=None in reads,
        columns=tuple(sorted(Columns(options).columns_in(names))),
        replaced=tuple(replaced_by(steps)),
    )
    return replace(options, needs=needs)
