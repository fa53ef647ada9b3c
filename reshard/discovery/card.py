"""A dataset card's patterns choose the files of its folder, and name their splits."""

import posixpath
from dataclasses import dataclass, replace

from reshard.discovery import card_configs, card_options, hub_names, not_data
from reshard.discovery.card_configs import Config
from reshard.discovery.patterns import card_pattern, is_pattern
from reshard.discovery.splits import splits_in
from reshard.discovery.tree import (
    MISSING,
    Candidate,
    Notes,
    Tree,
    below,
    listed_path,
    some,
)
from reshard.model.manifest import CARD
from reshard.model.options import Options
from reshard.storage.archive_index import MARK


@dataclass(frozen=True)
class Card:
    tree: Tree
    folder: str
    configs: list[Config]

    @property
    def path(self) -> str:
        return below(self.folder, CARD)


def find(tree: Tree) -> list[Card]:
    """Find the cards that have configs, except those within another such card's folder."""
    cards: list[Card] = []
    for folder in not_data.visible(tree, tree.folders_with(CARD)) if tree.kind != "file" else ():
        path = below(folder, CARD)
        if any(path.startswith(below(card.folder, "")) for card in cards):
            continue
        if configs := card_configs.parse(tree.read(tree.files[path]), tree.show(path)):
            cards.append(Card(tree, folder, configs))
    return cards


def choose(
    cards: list[Card], files: list[Candidate], options: Options, notes: Notes
) -> list[Candidate]:
    for card in cards:
        notes.has_configs = True
        place = card.tree.show(card.path)
        config = card_configs.select(card.configs, options.config, place)
        start = below(card.folder, "")
        inside = {file.path: file for file in files if file.path.startswith(start)}
        chosen = _choose(card, config, inside, notes)
        card_options.check(config, [file.path for file in chosen], options, place, notes)
        for file in chosen:
            file.rows_key = card_options.rows_key(config)
            file.card_options = card_options.text_options(config, file.path) or None
        if not config.patterns:
            hub_names.assign(chosen, listed_path(card.folder, config.data_dir, place))
        for path in sorted(inside.keys() - {file.path for file in chosen}):
            notes.leave_out(card.tree.name(path), f"not in the card's config {config.name!r}")
        before = [file for file in files if file.path < start and file.path not in inside]
        after = [file for file in files if file.path >= start and file.path not in inside]
        files = before + chosen + after
    return files


def _choose(
    card: Card, config: Config, files: dict[str, Candidate], notes: Notes
) -> list[Candidate]:
    place = card.tree.show(card.path)
    if not config.patterns:
        start = below(listed_path(card.folder, config.data_dir, place), "")
        return [file for path, file in files.items() if path.startswith(start)]
    rule = f"the card's config {config.name!r}"
    chosen = []
    for split, pattern in config.patterns:
        relative = listed_path("", posixpath.join(config.data_dir, pattern), place)
        matches = _matches(card, relative, files, notes)
        if not matches and card.tree.kind == "folder":
            message = f"{place} has the pattern {pattern!r}, which matches no data file."
            fix = "Fetch those files, unless you want only a part."
            notes.add("missing-file", "warning", message, fix, place)
        chosen += [replace(file, split=split or "train", rule=rule) for file in matches]
    if all(split is None for split, _ in config.patterns):
        _warn_of_held_out(card, chosen, notes)
    return chosen


def _matches(
    card: Card, pattern: str, files: dict[str, Candidate], notes: Notes
) -> list[Candidate]:
    tree, path = card.tree, below(card.folder, pattern)
    if path in files:
        return [files[path]]
    if not is_pattern(pattern):
        if members := [file for file in files.values() if file.path.startswith(f"{path}{MARK}/")]:
            return members
        entry = tree.look_up(path)
        if entry.is_folder:
            return [file for file in files.values() if file.path.startswith(below(path, ""))]
        # The card names a file that is outside the user's source.
        if entry.size != MISSING and path not in tree.files:
            return []
        # The card names this file exactly, so it is data whatever its name suggests.
        notes.left_out.pop(tree.name(path), None)
        return [Candidate(tree, path, entry, listed_by=card.path)]
    match, start = card_pattern(pattern).fullmatch, len(below(card.folder, ""))
    return [file for file in files.values() if match(file.path, start)]


def _warn_of_held_out(card: Card, files: list[Candidate], notes: Notes) -> None:
    start = len(below(card.folder, ""))
    held_out = [file.name for file in files if splits_in(file.path[start:]) - {"train"}]
    if 0 < len(held_out) < len(files) and card.tree.source.split is None:
        place = card.tree.show(card.path)
        message = f"{place} names no splits, so these go to train too: {some(held_out)}."
        fix = "Give the files with --split NAME=SOURCE, or leave them out with --exclude."
        notes.add("ambiguous-split", "warning", message, fix, place)
