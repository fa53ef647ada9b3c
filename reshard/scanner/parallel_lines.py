"""Refusing text files that match line by line, such as `train.en` and `train.de`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from reshard import storage
from reshard.errors import Finding
from reshard.model import shell
from reshard.model.options import Options
from reshard.model.units import counted, listed
from reshard.scanner.describe import Scanned

_WORD = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}\b|[^\W\d_]+")  # `eng_Latn` is one word.
# These name the sides of a pair. Any two letters may be a language, but `aa` starts a series.
_SIDE = re.compile(
    r"(?i)(?!a[a-e]$)[a-z]{2}|[xy]|\w+_\w+|eng|deu|fra|spa|zho|rus|english|german|french"
    r"|spanish|chinese|src|tgt|trg|out|hyp|complex|simple|story|summary|summaries|query|queries"
    r"|(source|target|text|label|tag|word|sent|sentence|input|output|question|answer|prompt"
    r"|response|article|title|ref)s?"
)
# Under other names, files with fewer lines than this may be equally long by chance.
_FEWEST_LINES = 20
_MOST_FILES = 10_000  # More files are documents, and comparing their names would take much memory.


def parallel_lines(files: Sequence[Scanned], options: Options) -> Iterator[Finding]:
    """Files are parallel if they are equally long and their names differ in one word.

    They must be most of their split, since a few of a corpus's documents will agree by chance.
    """
    texts = [s for s in files if s.file.format == "text" and not s.file.has_classes]
    if options.end_to_end or len(texts) > _MOST_FILES or any(s.file.scan_limit for s in texts):
        return
    groups: dict[tuple[str, ...], dict[str, Scanned]] = defaultdict(dict)
    totals = Counter[str]()
    for scanned in texts:
        file = scanned.file
        totals[file.split] += scanned.lines
        for word in _WORD.finditer(file.name):
            before, after = file.name[: word.start()], file.name[word.end() :]
            groups[file.split, file.source, before, after][word[0]] = scanned
    matched: dict[str, list[dict[str, Scanned]]] = defaultdict(list)
    for (split, _, _, after), group in groups.items():
        if sides := _sides(group, is_suffix=not after):
            matched[split].append(sides)
    for split, own in matched.items():
        if (
            2 * sum({s.index: s.lines for sides in own for s in sides.values()}.values())
            > totals[split]
        ):
            yield _refusal(own[0])
            return


def _sides(group: dict[str, Scanned], is_suffix: bool) -> dict[str, Scanned]:
    """Return the files that are parallel among those whose names differ in these words."""
    named = {word: scanned for word, scanned in group.items() if _SIDE.fullmatch(word)}
    is_telling = len(named) > 1 or (is_suffix and not {"aa", "partaa"} & group.keys())
    sides = named if len(named) > 1 else group
    lines = [scanned.lines for scanned in sides.values()]
    slack = 1 if is_telling and is_suffix else 0  # One side's last line may be blank.
    is_long = min(lines) >= (2 if is_telling else _FEWEST_LINES)
    return sides if len(sides) > 1 and is_long and max(lines) - min(lines) <= slack else {}


def _refusal(sides: dict[str, Scanned]) -> Finding:
    paths = [storage.show(scanned.file.path) for scanned in sides.values()]
    lines = counted(min(scanned.lines for scanned in sides.values()), "line")
    message = (
        f"{listed(paths, 4)} seem to match line by line, with {lines} each. Read one after "
        "another, their lines would lose their partners."
    )
    paste = shell.command("paste", *map(shell.path, paths[:4]))
    header = shell.flag("--header", ",".join(list(sides)[:4]))
    fix = (
        f"For a column from each, run `{paste} > pairs.tsv`, and convert that with --quote none "
        f"and {header}. To read them one after another, add --end-to-end."
    )
    if any(s.file.codec or storage.is_in_archive(s.file.path) for s in sides.values()):
        fix = f"Unpack them, and use the plain files in what follows. {fix}"
    return Finding("parallel-lines", "error", message, fix, paths[0])
