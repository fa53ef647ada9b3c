"""A dataset card chooses the files of its folder, and gives their splits and features."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from reshard.discovery import card_header, card_options, not_data
from reshard.discovery.card_header import Config
from reshard.discovery.patterns import card_pattern, is_pattern
from reshard.discovery.splits import assign_as_on_the_hub, splits_in
from reshard.discovery.tree import (
    MISSING,
    Candidate,
    Notes,
    Tree,
    below,
    listed_path,
    nearest,
    some,
)
from reshard.model.catalog import CardFeatures
from reshard.model.frozen import frozen
from reshard.model.manifest import CARD
from reshard.model.options import Options
from reshard.storage.archive_index import MARK

OLD_INFOS = "dataset_infos.json"  # Where cards' features were kept before `datasets` 2.6.


@frozen
class Card:
    tree: Tree
    folder: str
    path: str
    config: Config | None  # The chosen one, if it has any.
    features: dict[str, Any]


def find(tree: Tree, wanted: str | None, notes: Notes) -> list[Card]:
    """Read the cards that have configs or features, except those in another such card's folder."""
    cards: dict[str, Card] = {}
    for folder in not_data.visible(tree, tree.folders_with(CARD) + tree.folders_with(OLD_INFOS)):
        if tree.kind == "file" or nearest(folder, cards) is not None:
            continue
        paths = below(folder, CARD), below(folder, OLD_INFOS)
        text, old = (tree.read(tree.files[path]) if path in tree.files else b"" for path in paths)
        path = next(path for path in paths if path in tree.files)
        header, place = card_header.header_of(text), tree.show(path)
        configs = card_header.parse(header, place)
        config = card_header.select(configs, wanted, place) if configs else None
        name = config.name if config else None
        features = card_header.declared_features(header, old, name, place, notes)
        if config or features:
            cards[folder] = Card(tree, folder, path, config, features)
    return list(cards.values())


def features_of(cards: list[Card], files: list[Candidate]) -> Iterator[CardFeatures]:
    """Pair each card's features with its files. Those of `save_to_disk` or reshard need none."""
    for card in (card for card in cards if card.features):
        start = below(card.folder, "")
        inside = (file for file in files if file.tree is card.tree and file.path.startswith(start))
        if names := tuple(f.name for f in inside if not f.saved_to_disk and not f.xxh3_128):
            yield CardFeatures(card.tree.show(card.path), card.features, names)


def choose(
    card: Card, config: Config, files: list[Candidate], options: Options, notes: Notes
) -> list[Candidate]:
    """Put the config's files in the place of those in the card's folder."""
    place, start = card.tree.show(card.path), below(card.folder, "")
    inside = {file.path: file for file in files if file.path.startswith(start)}
    if config.patterns:
        chosen = _by_patterns(card, config, inside, notes)
    else:
        folder = listed_path(card.folder, config.data_dir, place)
        chosen = [file for path, file in inside.items() if path.startswith(below(folder, ""))]
        assign_as_on_the_hub(chosen, folder)
    card_options.apply(config, chosen, options, place, notes)
    for path in sorted(inside.keys() - {file.path for file in chosen}):
        notes.leave_out(card.tree.name(path), f"not in the card's config {config.name!r}")
    before = [file for file in files if file.path < start and file.path not in inside]
    after = [file for file in files if file.path >= start and file.path not in inside]
    return before + chosen + after


def _by_patterns(
    card: Card, config: Config, files: dict[str, Candidate], notes: Notes
) -> list[Candidate]:
    place = card.tree.show(card.path)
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
        return [replace(files[path], listed_by=files[path].listed_by or card.path)]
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
