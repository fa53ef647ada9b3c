"""The steps in their order, and all that follows from what they declare."""

import json
from collections.abc import Iterator
from dataclasses import replace

from reshard.caching.versions import with_versions
from reshard.engine import sources
from reshard.engine.pass_runner import PassRunner, Workspace
from reshard.engine.preparation import through_steps
from reshard.engine.sharing import COSTLY_TASKS
from reshard.engine.step import DriverStep, Step, replaced_by
from reshard.errors import UsageError
from reshard.model import serial
from reshard.model.catalog import Catalog, Listing
from reshard.model.columns import Columns
from reshard.model.options import Inputs, Needs, Options, SourceSettings
from reshard.model.packing import Packing
from reshard.model.tasks import Runner
from reshard.scanner.catalog import build_catalog
from reshard.steps.columns import audio_segments
from reshard.steps.columns.add import Add
from reshard.steps.columns.chat.step import TokenizeChats, ask_for_chat
from reshard.steps.columns.choice import ChooseColumns
from reshard.steps.columns.end_token import EndToken
from reshard.steps.columns.features import SetComputedFeatures, SetFeatures
from reshard.steps.columns.loss import check_loss
from reshard.steps.columns.map import Map
from reshard.steps.columns.media import EmbedMedia
from reshard.steps.columns.origins import SourceColumn
from reshard.steps.columns.tokenize import Tokenize
from reshard.steps.layout import pack, packed_sources
from reshard.steps.layout.balance import CheckBalance
from reshard.steps.layout.mix import Mix
from reshard.steps.layout.shuffle import ShuffleRows
from reshard.steps.select.after import After, SetAsideHeld
from reshard.steps.select.after_step import AfterStep, refuse_stopped_options
from reshard.steps.select.check_media import CheckMedia
from reshard.steps.select.class_order import check_class_order
from reshard.steps.select.decontaminate import Decontaminate
from reshard.steps.select.dedup import Dedup
from reshard.steps.select.filter import Filter
from reshard.steps.select.language import Language
from reshard.steps.select.losses import check_losses, with_train_required
from reshard.steps.select.max_tokens import MaxTokens
from reshard.steps.select.media_splits import SplitByMedia
from reshard.steps.select.near_duplicates.step import NearDedup
from reshard.steps.select.quality.step import Quality
from reshard.steps.select.signatures import CheckSignatures
from reshard.steps.select.stratify import Stratified
from reshard.steps.select.validation import Validation, check_validated_sources, validate_by_source
from reshard.steps.select.where import Where

# These steps take something from outside, such as a function, a package or a tokenizer.
IDENTIFIED = (CheckMedia, Map, Filter, Language, Quality, Decontaminate, After, Tokenize)


def steps_for(options: Options) -> list[Step]:
    """Return the steps that the options ask for, or raise UsageError."""
    return [*_computing(options), *_curating(options), *_for_training(options)]


def _computing(options: Options) -> Iterator[Step]:
    yield DriverStep(packed_sources.find_short_pieces)
    if options.after_step is None:
        refuse_stopped_options(options)
    else:
        yield AfterStep(options.after_step)
    if not options.shuffle:
        yield DriverStep(check_class_order)
    yield SplitByMedia()
    has_features = bool(Columns(options).features)
    if has_features:
        yield SetFeatures()
    if options.where:
        yield Where(options.where)
    yield EmbedMedia(may_have_segments=audio_segments.are_possible(options))
    if options.check_media:
        yield CheckMedia()
    for column, expression in options.add:
        yield Add(column, expression)
    for index, function in enumerate(options.map):
        yield Map(index, function, options.map_batch_size, options.map_format)
    if has_features:
        yield SetComputedFeatures()


def _curating(options: Options) -> Iterator[Step]:
    for index, function in enumerate(options.filter):
        yield Filter(index, function, options.map_batch_size, options.map_format)
    if options.language:
        yield Language(options.text_column, options.language)
    if options.quality:
        yield Quality(options.text_column, options.quality, options.quality_thresholds)
    yield CheckSignatures()
    origins = tuple(name for stage in options.after for name in stage.columns)
    if options.after and (options.dedup or options.near_dedup):
        yield SetAsideHeld(origins)
    if options.dedup:
        yield Dedup(options.dedup)
    if options.near_dedup:
        yield NearDedup(options.near_dedup, options.similarity)
    if options.decontaminate:
        yield Decontaminate(options.decontaminate, options.ngram)
    if options.after:
        yield After(origins)
    every = [options, *map(options.of_source, options.sources)]
    if any(each.language or each.quality or each.near_dedup for each in every):
        yield DriverStep(check_losses)
    # Columns are chosen ahead of the validation sample, so that one pass measures the final rows.
    yield ChooseColumns()
    yield SourceColumn(options.source_column)
    if options.validation and options.stratify:
        yield Stratified(options.validation, options.stratify, options.seed)
    elif options.validation:
        yield Validation(options.validation, options.validation_key, options.seed)
    if options.validation_per_source:
        if not options.sources:
            message = "--validation-per-source needs sources that have names."
            raise UsageError(message, "Give them with --mix, or list them in a spec.")
        yield DriverStep(validate_by_source)


def _for_training(options: Options) -> Iterator[Step]:
    pack.check_pack_options(options)
    tokenizer, template = options.tokenize, options.chat_template
    text = options.text_column, bool(options.parse_special_tokens)
    if tokenizer and template:
        yield TokenizeChats(tokenizer, *text, template=template, train_on=options.train_on)
    elif tokenizer:
        yield DriverStep(ask_for_chat)
    if options.pack:
        yield pack.ChooseLists()
    if tokenizer and not options.chat:
        yield Tokenize(tokenizer, *text)
    if not tokenizer and (options.eos or options.pack):
        yield EndToken()
    if not options.chat:  # --chat rejects a row with nothing to train on.
        yield DriverStep(check_loss)
    if options.max_tokens:
        yield MaxTokens(options.max_tokens)
    if options.validation or options.validation_per_source:
        yield DriverStep(check_validated_sources)
    if options.pack:
        yield packed_sources.WholeDocuments()
        yield pack.Pack(Packing(options.pack, options.pack_method or "concat"))
    if options.mix or options.total:
        yield Mix(options.seed, options.mix)
    if not options.pack:
        yield DriverStep(packed_sources.keep_packing)
    if weight := Columns(options).weight:
        yield CheckBalance(weight)
    yield DriverStep(packed_sources.check_short_pieces)
    if options.shuffle:
        yield ShuffleRows(options.seed)


def every_step(options: Options) -> list[Step]:
    """Return the job's steps and those that single sources have."""
    own = (options.of_source(source) for source in options.sources if source.options)
    return [step for each in (*own, options) for step in steps_for(each)]


def has_costly_steps(options: Options) -> bool:
    return any(step.is_costly for step in every_step(options))


def identified(options: Options, inputs: Inputs) -> Options:
    """Return the options with the names and hashes of what the steps take from outside."""
    for kind in IDENTIFIED:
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
            reading = sources.reading_options(_for_readers(own), job, pack.needed_to_pack(job))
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
