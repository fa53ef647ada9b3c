"""Checking that a folder holds just the files that its manifest lists, and that they are whole."""

from collections.abc import Iterator

from reshard import storage
from reshard.errors import Finding, UsageError, VerificationError
from reshard.model import shell
from reshard.model.manifest import CARD, GUARD, MANIFEST, TOKENIZER, Manifest, Shard
from reshard.model.slices import in_groups, task_bytes
from reshard.model.tasks import Runner, task_of
from reshard.model.units import MIB
from reshard.output.card import UNFINISHED, metadata_digest, parse_card
from reshard.output.folder import COMMIT, JOB, OutputFolder, copies_of
from reshard.storage.hashing import hash_file
from reshard.verifier.shards import OTHER_HASH, Fault, check, size_fault

MOST_SHARDS = 64


def read_manifest(folder: OutputFolder) -> Manifest:
    shown = folder.shown
    if not (entry := folder.store.stat(folder.root)) or not entry.is_folder:
        raise UsageError(f"There is no folder {shown}.", "Name the output of `reshard convert`.")
    if manifest := folder.manifest():
        return manifest
    if any(folder.store.stat(folder.path(name)) for name in (JOB, COMMIT)):
        raise _unfinished(folder)
    fix = "If it is an output of reshard, restore that file or convert again into an empty folder."
    raise VerificationError(f"{shown} has no {MANIFEST}.", fix, code="missing-file", path=shown)


def check_files(
    folder: OutputFolder, manifest: Manifest, level: str, runner: Runner
) -> dict[str, Finding]:
    """Return what is wrong with each file, by its path in the output."""
    sizes = _sizes(folder)
    present = tuple(shard for shard in manifest.shards if shard.path in sizes)
    enough = task_bytes(_bytes(present), 16 * MIB)
    tasks = [
        task_of(check, (folder.root, own, manifest.schema, level), own[0].path, _bytes(own))
        for own in in_groups(present, lambda shard: shard.bytes, enough, MOST_SHARDS)
    ]
    faults = [fault for result in runner.run("verify", tasks, list[Fault]) for fault in result]
    return _findings(folder, manifest, set(sizes), faults, level)


def _bytes(shards: tuple[Shard, ...]) -> int:
    return sum(shard.bytes for shard in shards)


def lost_tails(manifest: Manifest) -> list[Finding]:
    """Warn of each source that `--on-error skip` could not read to its end."""
    fix = "To get those rows, restore the file and convert again with --overwrite."
    damaged = (source for source in manifest.sources if source.lost_tail)
    return [Finding("lost-tail", "warning", source.loss, fix, source.name) for source in damaged]


def check_listing(folder: OutputFolder, manifest: Manifest) -> dict[str, Finding]:
    """Check only the files' names and sizes and the card, without starting a worker."""
    sizes = _sizes(folder)
    faults = [size_fault(s, sizes[s.path]) for s in manifest.shards if s.path in sizes]
    return _findings(folder, manifest, set(sizes), list(filter(None, faults)), "structure")


def _sizes(folder: OutputFolder) -> dict[str, int]:
    sizes = {name: size for name, size in folder.sizes().items() if size >= 0}
    is_guarded = any(name.startswith("data/") and name.endswith(GUARD) for name in sizes)
    if is_guarded or (CARD in sizes and folder.card().endswith(UNFINISHED)):
        raise _unfinished(folder)
    return sizes


def _findings(
    folder: OutputFolder, manifest: Manifest, names: set[str], found: list[Fault], level: str
) -> dict[str, Finding]:
    gone = [shard.path for shard in manifest.shards if shard.path not in names]
    faults = [*found, *(Fault(path, "missing-file", "is missing") for path in gone)]
    faults.sort(key=lambda fault: fault.path)
    faults += [*_card(folder, manifest, names), *_other_files(folder, manifest, names, level)]
    owners = {shard.xxh3_128: shard.path for shard in manifest.shards}
    findings = {fault.path: _finding(folder, fault, owners) for fault in faults}
    return findings | _extras(folder, manifest, names)


def _card(folder: OutputFolder, manifest: Manifest, names: set[str]) -> Iterator[Fault]:
    if CARD not in names:
        yield Fault(CARD, "missing-file", "is missing, so load_dataset would guess at the splits")
        return
    data = folder.read(CARD) or b""
    text = data.decode("utf-8-sig", "replace")
    if metadata_digest(parse_card(text)[0]) != manifest.card_digest:
        yield Fault(CARD, "corrupt", "has other `configs` or `dataset_info` than were written")
    elif text.encode() != data:
        yield Fault(CARD, "corrupt", "is not UTF-8 without a byte order mark, as datasets needs")


def _other_files(
    folder: OutputFolder, manifest: Manifest, names: set[str], level: str
) -> Iterator[Fault]:
    """Check the files besides the shards whose hashes the manifest records."""
    for name, digest in (manifest.logs | copies_of(manifest)).items():
        if name not in names:
            yield Fault(name, "missing-file", "is missing")
        elif level != "structure" and hash_file(folder.path(name), lambda _: None) != digest:
            yield Fault(name, "corrupt", OTHER_HASH)


def _extras(folder: OutputFolder, manifest: Manifest, names: set[str]) -> dict[str, Finding]:
    """Report the unlisted files that a glob on the output would read as data."""
    extra = {name for name in names if ".parquet" in name.lower() and "/." not in f"/{name}"}
    findings = {}
    for name in sorted(extra - {shard.path for shard in manifest.shards}):
        path = storage.show(folder.path(name))
        message = f"{path} is not in the manifest, and a glob on this folder would read it."
        fix = "Move it out. reshard never deletes a file that it did not write."
        findings[name] = Finding("stray-file", "error", message, fix, path)
    return findings


def _finding(folder: OutputFolder, fault: Fault, owners: dict[str, str]) -> Finding:
    path, problem = storage.show(folder.path(fault.path)), fault.problem
    if (owner := owners.get(fault.xxh3_128 or "")) and owner != fault.path:
        problem = f"holds the bytes of {owner}"
    output = shell.command(shell.path(folder.shown))
    fix = f"Repair it with `reshard verify {output} --against SOURCE --repair`."
    if fault.path == TOKENIZER:
        fix += " If SOURCE is text, name the tokenizer again with --tokenize."
    return Finding(fault.code, "error", f"{path} {problem}.", fix, path)


def _unfinished(folder: OutputFolder) -> VerificationError:
    fix = "Run the `reshard convert` that was writing it again; it continues from there."
    message = f"{folder.shown} is unfinished."
    return VerificationError(message, fix, code="unfinished-output", path=folder.shown)
