"""Moving finished files into the output folder.

After every step the folder is the old output, the new one, or does not load.
"""

import errno
from collections.abc import Sequence

from reshard import storage
from reshard.errors import OutputError
from reshard.model.manifest import CARD, GUARD, MANIFEST, SHARD_PATH, WORK, Manifest
from reshard.model.record import Stamp
from reshard.output.card import UNFINISHED, RenderCard, placeholder_card
from reshard.output.folder import COMMIT, JOB, STAMPS, Claim, OutputFolder, files_of


def commit(
    folder: OutputFolder,
    earlier: Claim,
    manifest: Manifest,
    staged: dict[str, str],
    sources: Sequence[Stamp],
    render_card: RenderCard,
) -> None:
    """Move the `staged` files in, and write the manifest and the card. It is safe to run twice."""
    files = files_of(manifest)
    guards = _guards([*files, *earlier.files])
    card = render_card(manifest, earlier.card)
    ours = tuple(dict.fromkeys([*earlier.files, *files, *guards.values()]))
    folder.save(COMMIT, Claim(ours, earlier.card))

    place(folder, CARD, placeholder_card(guards).encode())
    for guard in guards.values():
        place(folder, guard, UNFINISHED.encode())
    outdated = set(earlier.files) - {*files, *guards.values()}
    folder.store.remove([folder.path(name) for name in (MANIFEST, *sorted(outdated))])
    folder.store.move([(path, folder.path(name)) for name, path in staged.items()])
    place(folder, MANIFEST, manifest.encode())
    place(folder, CARD, card.encode())
    folder.store.remove([folder.path(guard) for guard in guards.values()])

    folder.save(STAMPS, sources)
    folder.store.remove([folder.path(COMMIT)])


def require_movable(folder: OutputFolder) -> None:
    """Test that a file can be moved into `data`, so that a commit does not fail halfway."""
    data = folder.path("data")
    if storage.is_remote(data) or not folder.store.stat(data):
        return
    source, target = folder.path(f"{WORK}/trial.tmp"), storage.join(data, ".reshard-trial")
    try:
        folder.store.write(source, b"", sync=False)
        folder.store.move([(source, target)])
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        raise OutputError(
            f"{storage.show(data)} is on another disk than {folder.shown}, so shards cannot be "
            "moved into it in one step. Nothing was changed.",
            "Keep the whole output folder on that disk, and link to the folder instead of `data`.",
            path=storage.show(data),
        ) from None
    finally:
        folder.store.remove([source, target])


def place(folder: OutputFolder, name: str, data: bytes, work: str = JOB) -> None:
    """Write a file in the work folder and move it in, so that a kill leaves no partial file."""
    scratch = folder.path(f"{work}/next")
    folder.store.write(scratch, data)
    folder.store.move([(scratch, folder.path(name))])


def _guards(files: list[str]) -> dict[str, str]:
    """Name a file for each split, old or new, that makes any glob of its shards fail to load."""
    shards = (name for name in files if SHARD_PATH.fullmatch(name))
    splits = dict.fromkeys(name.removeprefix("data/").partition("-")[0] for name in shards)
    return {split: f"data/{split}{GUARD}" for split in splits}
