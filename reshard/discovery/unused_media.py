"""Warnings about media files that lie beside the data files."""

from collections.abc import Iterator

from reshard.discovery.not_data import MEDIA
from reshard.discovery.patterns import option_patterns
from reshard.discovery.splits import RULE_BY_DEFAULT, splits_in
from reshard.discovery.tree import some
from reshard.errors import Finding
from reshard.model import shell
from reshard.model.catalog import Listing
from reshard.model.columns import Columns
from reshard.model.media import media_folder_of
from reshard.model.options import Options
from reshard.model.units import counted


def unused_media(listing: Listing, options: Options) -> Iterator[Finding]:
    """Warn where the rows hold too few of the media, or those of a split that the output lacks."""
    is_excluded = option_patterns(options.exclude).fullmatch
    names = [
        each.name
        for each in listing.left_out
        if each.reason == MEDIA and media_folder_of(each.name) and not is_excluded(each.name)
    ]
    if set(Columns(options).features.values()) - {"label"}:
        folders = {name.rpartition("/")[0] for name in names}
        held_out = sorted(folder for folder in folders if splits_in(folder) - {"train"})
        if held_out and listing.split_rule == RULE_BY_DEFAULT:
            message = f"Any rows that name the media in {some(held_out)} go to train too."
            fix = "Give the table as metadata.* with a `file_name` column, or choose with --where."
            yield Finding("ambiguous-split", "warning", message, fix)
        return
    # `load_dataset` reads the media where they outnumber the data files.
    may_be_meant = options.columns or options.drop_columns or options.include or options.map
    if len(names) > len(listing.files) and not may_be_meant:
        kind, data = str(media_folder_of(names[0])).lower(), listing.files[0].name
        pattern = shell.flag("--exclude", f"*.{names[0].rpartition('.')[2]}")
        message = (
            f"The rows come from data files such as {data}, and hold none of the "
            f"{counted(len(names), 'media file')} beside them, such as {names[0]}."
        )
        fix = (
            f"If a column has their paths, add --type COLUMN={kind}. To make a row of each, leave "
            f"the data files out with --exclude. If they are not needed, add {pattern}."
        )
        yield Finding("stray-file", "warning", message, fix)
