"""Finding missing and repeated files from the listing alone, before any file is opened."""

import posixpath
import re
from collections import Counter, defaultdict
from itertools import islice

from reshard.discovery.expand import is_special
from reshard.discovery.tree import MISSING, Candidate, Notes, Tree, some
from reshard.errors import DataError
from reshard.formats.signatures import CONTROL, has_signature, head_of
from reshard.model import shell
from reshard.model.formats import has_data_suffix
from reshard.model.media import media_folder_of, suffix_of
from reshard.model.options import Options
from reshard.storage import is_remote, open_listed, probe, show, store_for

_NUMBERED = re.compile(r"(.*[-._])(\d+)-of-(\d+)[^/]*", re.DOTALL)
_PART = re.compile(r"(?i)[._-](part[._-]?)?(a[a-z]{1,2}|\d+)(of\d+)?\Z")
NO_XML = (
    "reshard reads no XML, such as the annotations of Pascal VOC. Write them to a metadata.jsonl "
    "with each row's `file_name`, or choose other files, as with --include '*.jpg'."
)
_TEMPORARY = "_temporary"
_PARTIAL = re.compile(r"(.*/partial-[\w.]+(?:-part\d+)?)/\d{4,}\.parquet", re.DOTALL)
_REVISION = re.compile(r"/snapshots/[^/]+/")


def warn_of_unfinished_jobs(tree: Tree, notes: Notes) -> None:
    marker = f"/{_TEMPORARY}/"
    folders = {f"/{path}".split(marker)[0][1:] for path in tree.files if marker in f"/{path}"}
    # Thousands of URLs may be given one by one, and looking beside each would cost a request.
    is_lone_url = tree.kind == "file" and is_remote(tree.root)
    if not is_lone_url and (entry := probe(tree.locate(_TEMPORARY))) and entry.is_folder:
        folders.add("")
    for place in map(tree.show, sorted(folders)):
        message = f"{place} holds {_TEMPORARY}, so the Spark job that writes it has not finished."
        fix = "Rows may be missing. Wait for the job, or run it again."
        notes.add("stray-file", "warning", message, fix, place)


def warn_of_partial_splits(chosen: list[Candidate], notes: Notes) -> None:
    """Warn of the Hub's Parquet copy of a large split, which stops after 5 GB."""
    paths = (file.entry.path for file in chosen if "/partial-" in file.entry.path)
    for folder in sorted({match[1] for path in paths if (match := _PARTIAL.fullmatch(path))}):
        notes.add(
            "missing-file",
            "warning",
            f"{show(folder)} is the Hub's partial Parquet copy of a dataset, which holds at most "
            "the first 5 GB of a split.",
            "For all of the rows, give the dataset's own files instead of refs/convert/parquet.",
            show(folder),
        )


def warn_of_gaps(found: list[Candidate], chosen: list[Candidate], notes: Notes) -> None:
    """Warn of gaps in `-NNNNN-of-NNNNN` names, except for files that an option left out."""
    series: dict[tuple[str, str], set[int]] = {}
    wanted, in_use = set(chosen), set()
    for file in found:
        if "-of-" not in file.path or file.listed_by:
            continue
        if match := _NUMBERED.fullmatch(file.tree.locate(file.path)):
            series.setdefault((match[1], match[3]), set()).add(int(match[2]))
            if file in wanted and (file.tree.kind != "file" or file.tree.several):
                in_use.add((match[1], match[3]))
    for stem, digits in sorted(in_use):
        seen, total = series[stem, digits], int(digits)
        if len(seen) < total:
            first = int(total in seen and 0 not in seen)
            absent = islice((n for n in range(first, total + first) if n not in seen), 3)
            numbers = ", ".join(str(number).zfill(len(digits)) for number in absent)
            place = f"{show(stem)}*-of-{digits}*"
            more = ", ..." if total - len(seen) > 3 else ""
            message = f"{place} has {len(seen):,} of {total:,} files. Missing: {numbers}{more}"
            fix = "Fetch the rest, unless you want only a part."
            notes.add("missing-file", "warning", message + ("" if more else "."), fix, place)


def refuse_xml(files: list[Candidate], options: Options) -> None:
    names = [file.name for file in files if file.path.lower().endswith((".xml", ".xml.gz"))]
    if names and not options.format:
        fix = NO_XML
        if not any(map(media_folder_of, files[0].tree.files)):
            fix += " To read them as plain text, add --format text."
        raise DataError(f"These are XML files: {some(names)}.", fix, code="unsupported-format")


def refuse_parts(files: list[Candidate]) -> None:
    """Refuse the parts that `split` cuts a file into, unless each holds whole rows."""
    series = defaultdict(list)
    for file in files:
        match = _PART.search(file.path)
        whole = file.path[: match.start()] if match else ""
        if whole and (has_data_suffix(whole) or suffix_of(whole) == "zip"):
            series[file.tree.locate(whole)].append(file)
    for whole, parts in series.items():
        if len(parts) > 1 and not has_signature(parts[1].entry) and not _ends_a_line(parts[0]):
            place = shell.command(show(whole))
            raise DataError(
                f"{some([file.name for file in parts])} are parts of one file that was cut up.",
                f"Join them with `cat {place}?* > {place}`, and give that file.",
                code="unsupported-format",
            )


def _ends_a_line(file: Candidate) -> bool:
    """Return whether a part of a plain text file ends where a line does."""
    entry = file.entry
    if entry.size <= 0 or ".txt" not in file.path.lower() or CONTROL.search(head_of(entry)):
        return False
    with open_listed(entry) as handle:
        handle.seek(entry.size - 1)
        return handle.read(1) == b"\n"


def readable(files: list[Candidate], notes: Notes, keep_lost: bool) -> list[Candidate]:
    """Return the files that exist and have the expected size. The others become findings.

    With `keep_lost`, damaged ones stay, marked as lost, so that the manifest names them.
    """
    return [file for file in files if _is_readable(file, notes) or (keep_lost and file.lost)]


def _is_readable(file: Candidate, notes: Notes) -> bool:
    size, expected = file.entry.size, file.listed.bytes if file.listed else None
    if file.role == "media":  # One that is empty or missing is a bad row.
        return True
    if size > 0 and expected in (None, size) and not file.entry.is_folder:
        return True
    place, listed_by = file.tree.show(file.path), file.tree.show(file.listed_by)
    fix = "Download or copy it again, or go on without it with --on-error skip."
    if size == MISSING or file.entry.is_folder:
        cause = f"is listed in {listed_by}, but is" if file.listed_by else "is a link to what is"
        code, message = "missing-file", f"{place} {cause} missing."
    elif expected is not None:
        code = "truncated" if size < expected else "corrupt"
        message = f"{place} has {size:,} bytes, but {listed_by} says {expected:,}."
        fix = "Restore it from a copy, or with `reshard verify --repair`."
    elif is_special(file.entry):
        notes.leave_out(file.name, "a pipe or device")
        message = f"{place} is a pipe or device, and is left out."
        notes.add("stray-file", "warning", message, "Save its data to a file.", place)
        return False
    elif file.saved_to_disk:
        code, message = "truncated", f"{place} is listed in {listed_by}, but is empty."
    else:
        return True
    notes.add(code, "error", message, fix, place)
    file.lost = f"{file.name} is {code.removesuffix('-file')}."
    return False


def refuse_duplicates(files: list[Candidate]) -> None:
    # Resolving links is slow, so only files that share a size and a stamp are compared.
    alike = Counter((file.entry.size, file.entry.stamp) for file in files)
    seen: dict[str, Candidate] = {}
    for file in files:
        if alike[file.entry.size, file.entry.stamp] == 1 or file.lost:
            continue
        if (first := seen.setdefault(_identity(file), file)) is not file:
            problem = f"is reached twice, {_route(first)} and {_route(file)}"
            if first.tree.source.name != file.tree.source.name:
                problem = f"is in both {first.tree.source.name} and {file.tree.source.name}"
            problem += ", so its rows would be repeated"
            fix = "Give sources that do not overlap, or leave one path out with --exclude."
            raise file.tree.unusable(file.path, "duplicate-source", problem, fix)


def _identity(file: Candidate) -> str:
    store, path = store_for(file.entry.path), file.entry.path
    identity = store.identity(path)
    if posixpath.dirname(identity).endswith("/blobs"):
        # The Hub's cache links different files that have the same content to one blob.
        folder, name = posixpath.split(path)
        link = f"{store.identity(folder)}/{name}"
        if _REVISION.search(link):
            return f"{identity} as {_REVISION.sub('/', link)}"
    return identity


def _route(file: Candidate) -> str:
    return f"as {file.path} in {show(file.tree.source.location)} (for {file.split})"
