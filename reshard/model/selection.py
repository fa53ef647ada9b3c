"""All that a task needs in order to turn blocks into the rows of one split."""

from collections.abc import Iterable
from dataclasses import field, fields, replace

from reshard.model.catalog import Catalog, SourceFile, SourceReading, StepSettings
from reshard.model.columns import Columns
from reshard.model.file_options import CsvOptions
from reshard.model.frozen import frozen
from reshard.model.loading import likely_cap
from reshard.model.options import Options
from reshard.model.schema import Schemas


@frozen
class Selection:
    options: Options
    schemas: Schemas
    steps: tuple[StepSettings, ...] = ()
    split: str = "train"
    # The names that lead to each row's weight. Empty means its bytes, and None that it has none.
    weight: tuple[str, ...] | None = None
    # Verifying sets this, so that readers avoid the fast parsers that wrote the output.
    careful: bool = False
    readings: dict[str, SourceReading] = field(default_factory=dict)

    def of(self, source: str) -> "Selection":
        """Return the selection with a source's own options and schemas, if it has any."""
        own = self.readings.get(source)
        return replace(self, options=own.options, schemas=own.schemas, readings={}) if own else self


def selection_for(catalog: Catalog, split: str) -> Selection:
    return Selection(
        catalog.options,
        catalog.schemas,
        catalog.steps,
        split,
        catalog.weight,
        catalog.careful,
        catalog.readings,
    )


def for_reading(options: Options) -> Options:
    """Return just the options that say how files become rows, so that keys hold no others."""
    names = [each.name for each in fields(CsvOptions)]
    names += ["field", "format", "sample_by", "key_ends", "on_error", "compat", "chat"]
    names += ["types", "columns", "drop_columns", "rename"]
    own = {name: getattr(options, name) for name in names}
    own["needs"] = replace(options.needs, is_one_of_several=False, passed_on=())
    return Options(**own, max_shard_size=min(likely_cap(options), Options.max_shard_size))


def only_for_reading(selection: Selection) -> Selection:
    """Return the selection for a task that reads rows and writes no shard."""
    readings = {
        k: replace(v, options=for_reading(v.options)) for k, v in selection.readings.items()
    }
    return replace(selection, options=for_reading(selection.options), readings=readings)


def without_idle_needs(options: Options, files: Iterable[SourceFile]) -> Options:
    """Forget which columns the steps consult, if every column is read anyway.

    A WebDataset spells its columns as the options do, so it still has a use for their names.
    """
    if not Columns(options).keeps_all or any(
        file.may_be_samples and not file.media for file in files
    ):
        return options
    return replace(options, needs=replace(options.needs, all_columns=False, columns=()))
