"""The part of the dataset card that people read. It follows from the manifest alone."""

import json
import posixpath
import re
from collections.abc import Iterable, Sequence

from reshard.model import loading
from reshard.model.drops import CURATING, drop_counts
from reshard.model.formats import without_data_suffixes
from reshard.model.manifest import DROPPED, REJECTS, TOKENIZER, Manifest
from reshard.model.origins import Credit
from reshard.model.schema import DataType
from reshard.model.units import counted, listed, printable, show_size
from reshard.recipes.scripts import RECIPES, recipes_for
from reshard.reports import overview, rebuilding
from reshard.reports.overview import percent, step_effect, step_name

MOST_LINES = 20  # The card lists at most this many entries of one kind.
MOST_COLUMNS = 200
HERE = "path/to/this/folder"

_NOT_A_NAME = re.compile(
    r"(?i)(?<![a-z0-9])(train(ing)?|remainder|test|val(id(ation)?)?|dev|data|part|shard|of|\d+)(?![a-z0-9])"
)

Lines = list[str]


def sole_credit(manifest: Manifest) -> Credit:
    """Return the credit that covers every row. With several sources it is blank."""
    credits = [credit for origin in manifest.origins for credit in origin.credits]
    is_sole = len(manifest.origins) == len(credits) == 1
    start = f"{credits[0].part}/".lstrip("/") if is_sole else ""
    is_whole = manifest.options.sources or all(s.name.startswith(start) for s in manifest.sources)
    return credits[0] if is_sole and is_whole else Credit()


def prose(manifest: Manifest, title: str | None) -> str:
    """`title` is the name that the card's metadata gives, if any."""
    sections = [
        [f"# {_text(title or _name_from_sources(manifest))}"],
        _introduction(manifest),
        _splits(manifest),
        _columns(manifest),
        _sources(manifest),
        _steps(manifest),
        _losses(manifest),
        _dropped(manifest),
        _training(manifest),
        _reading(manifest),
        _rebuilding(manifest),
        _credits(manifest),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _name_from_sources(manifest: Manifest) -> str:
    """Make a title that uses no folder's name, since the card must not depend on locations."""
    names = [source.name for source in manifest.options.sources]
    names = names or [origin.name for origin in manifest.origins if origin.name]
    names = names or [posixpath.basename(source.name) for source in manifest.sources]
    stems = (_NOT_A_NAME.sub("", without_data_suffixes(name)).strip("-_.~ ") for name in names)
    distinct = list(dict.fromkeys(filter(None, stems)))
    if 0 < len(distinct) <= 5:
        return " + ".join(distinct)
    if packing := manifest.packing:
        return f"Packed rows of {counted(packing.length, 'token')}"
    return f"A dataset of {listed(list(manifest.schema.columns), 3)}"


def _introduction(manifest: Manifest) -> Lines:
    tokens, shuffled = overview.total_tokens(manifest), "shuffled " if manifest.is_shuffled else ""
    size = counted(manifest.written_rows, "row") + (f" and {tokens:,} tokens" if tokens else "")
    lines = [f"{size}, in {shuffled}Parquet shards for {overview.job_in_words(manifest.options)}."]
    if tokenizer := manifest.tokenizer:
        lines.append(f"The tokenizer is {_code(tokenizer.name)}, and `{TOKENIZER}` is a copy.")
    if packing := manifest.packing:
        lines.append(
            f"Each row packs up to {counted(packing.length, 'token')}, by the method "
            f"`{packing.method}`, and `seq_lengths` has the lengths of its pieces."
        )
    return lines


def _splits(manifest: Manifest) -> Lines:
    rows = (
        (_code(name), s.rows, s.tokens, len(s.shards), show_size(sum(f.bytes for f in s.shards)))
        for name, s in manifest.splits.items()
    )
    return _table(["split", "rows", "tokens", "shards", "size"], rows)


def _columns(manifest: Manifest) -> Lines:
    columns = manifest.schema.fields
    rows = ([_text(name), _type(kind)] for name, kind in columns[:MOST_COLUMNS])
    table = _table(["column", "type"], rows, left=(0, 1))
    return ["## Columns", "", *table, *_rest(len(columns) - MOST_COLUMNS, "column")]


def _type(kind: DataType) -> str:
    text = kind.in_full if kind.feature_name == "ClassLabel" else str(kind)
    return f"`{text}`" if re.fullmatch(r"[\w<>{}(),:' -]{1,300}", text) else _text(text[:300])


def _sources(manifest: Manifest) -> Lines:
    shares, basis = overview.source_shares(manifest)
    rows = ((_text(s.name), s.rows, s.tokens, _text(percent(s.share))) for s in shares[:MOST_LINES])
    table = _table(["source", "rows read", "tokens taken", f"share of {basis}"], rows)
    return ["## Sources", "", *table, *_rest(len(shares) - MOST_LINES, "source")]


def _steps(manifest: Manifest) -> Lines:
    rows = (
        (_text(step_name(step)), step.rows_in, step.rows_out, _text(step_effect(step)))
        for step in overview.steps_of(manifest)
    )
    return ["## Steps", "", *_table(["step", "rows in", "rows out", "change"], rows, left=(0, 3))]


def _losses(manifest: Manifest) -> Lines:
    items = []
    if manifest.rejected_rows:
        items.append(f"- {counted(manifest.rejected_rows, 'bad row')}, listed in `{REJECTS}`.")
    damaged = [source for source in manifest.sources if source.lost_tail]
    items += [
        f"- {source.lost_part.capitalize()} {_code(source.name)}: {_code(source.lost_tail or '')}"
        for source in damaged[:MOST_LINES]
    ]
    if rest := damaged[MOST_LINES:]:
        items.append(f"- Rows of {counted(len(rest), 'more file')}, listed in `manifest.json`.")
    return ["## Left out by `--on-error skip`", "", *items] if items else []


def _dropped(manifest: Manifest) -> Lines:
    """Say what the filters and the searches for duplicates left out."""
    options, items = manifest.options, []
    for each in (each for each in drop_counts(manifest.steps) if each.step in CURATING):
        source = f" of {_code(each.source)}" if each.source else ""
        items.append(f"- {counted(each.rows, 'row')}{source}, as `{each.reason}`.")
    if options.dedup:
        key = ", ".join(map(_code, options.dedup))
        items.append(f"- {counted(manifest.duplicate_rows, 'duplicate')}, by {key}.")
    if options.decontaminate:
        names = ", ".join(_code(benchmark.name) for benchmark in options.decontaminate)
        rows, words = counted(manifest.contaminated_rows, "row"), counted(options.ngram, "word")
        items.append(f"- {rows} with a run of {words} from {names}.")
    if DROPPED in manifest.logs:
        items += ["", f"`{DROPPED}` lists them."]
    is_screened = any(step.step in ("language", "quality") for step in manifest.steps)
    return ["## Dropped" if is_screened else "## Dropped from `train`", "", *items] if items else []


def _training(manifest: Manifest) -> Lines:
    recipes = recipes_for(manifest, HERE)
    lines = [
        "## Training",
        "",
        f"{RECIPES['stream']}:",
        "",
        *_block(recipes.pop("stream"), "python"),
    ]
    for name, script in recipes.items():
        lines += ["", f"<details><summary>{RECIPES[name]}</summary>", ""]
        lines += [*_block(script, "python"), "", "</details>"]
    return lines


def _reading(manifest: Manifest) -> Lines:
    files = f"{HERE}/data/{loading.training_split(list(manifest.splits))}-*.parquet"
    snippets = [
        f'import polars as pl\ntable = pl.scan_parquet("{files}").collect()',
        f"import duckdb\ntable = duckdb.sql(\"FROM read_parquet('{files}')\")",
        "from glob import glob\nimport pandas as pd\n"
        f'files = sorted(glob("{files}"))\n'
        "table = pd.concat(map(pd.read_parquet, files), ignore_index=True)",
    ]
    return [
        "## Reading one split",
        "",
        "Name the split's files. Given the whole `data` folder, these tools merge all splits.",
        *(line for snippet in snippets for line in ("", *_block(snippet, "python"))),
    ]


def _rebuilding(manifest: Manifest) -> Lines:
    version = _text(manifest.versions.get("reshard", ""))
    lines = ["## Rebuilding", "", f"reshard {version} made this. This command makes it again:", ""]
    lines += _block(rebuilding.command(manifest), "sh")
    if spec := rebuilding.spec(manifest):
        lines += ["", f"`{rebuilding.SPEC}` holds:", "", *_block(spec, "yaml")]
    lines += ["", "First replace the name of each file or folder by its path on your machine."]
    if places := rebuilding.files_of_places(manifest):
        lines.append("")
    for place, names in places.items():
        files = listed([_code(name) for name in names[:3]] + names[3:], 3)
        what = "the source with" if names[1:] else "the source whose only data file is"
        lines.append(f"- {_code(place)} stands for {what} {files}.")
    return [*lines, "", "`manifest.json` has each shard's hash, and `reshard verify` checks them."]


def _credits(manifest: Manifest) -> Lines:
    if not any(c.licenses or c.citation for origin in manifest.origins for c in origin.credits):
        return []
    named = [
        (_text("/".join(filter(None, (origin.name, credit.part))) or "The source"), credit)
        for origin in manifest.origins
        for credit in origin.credits or [Credit()]
    ]
    lines = ["## Licence", ""]
    if sole_credit(manifest) == Credit():
        lines += ["Each source keeps its own licence, so this card sets none.", ""]
    for name, credit in named:
        terms = filter(None, (*credit.licenses, credit.license_name, credit.license_link))
        lines.append(f"- {name}: {', '.join(map(_code, terms)) or 'no licence is stated'}")
    if citations := dict.fromkeys(credit.citation for _, credit in named if credit.citation):
        lines += ["", "## Citation"]
        lines += [line for citation in citations for line in ("", *_block(citation, "bibtex"))]
    return lines


def _table(
    headings: Lines, rows: Iterable[Sequence[str | int | None]], left: Sequence[int] = (0,)
) -> Lines:
    """A column that has only None is left out."""
    columns, rules = [], []
    for index, (heading, *cells) in enumerate(zip(headings, *rows, strict=True)):
        if any(cell is not None for cell in cells):
            columns.append([heading, *(f"{c:,}" if isinstance(c, int) else c or "" for c in cells)])
            rules.append("---" if index in left else "--:")
    head, *body = (f"| {' | '.join(cells)} |" for cells in zip(*columns, strict=True))
    return [head, f"|{'|'.join(rules)}|", *body]


def _rest(count: int, noun: str) -> Lines:
    return ["", f"`manifest.json` lists {counted(count, f'more {noun}')}."] if count > 0 else []


def _block(text: str, language: str) -> Lines:
    """Return a code block that no line of the text can end, or be taken for one of our marks in."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    lines = (printable(line.expandtabs(4)) for line in text.split("\n"))
    return [
        fence + language,
        *(f" {line}" if line.startswith("<!--") else line for line in lines),
        fence,
    ]


def _text(text: str) -> str:
    """Return a user's text with whatever Markdown would act on written as a character's number."""
    active = r"[\\`*\[\]<>|&#~$!@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\."
    return re.sub(active, lambda match: f"&#{ord(match[0])};", printable(text))


def _code(text: str) -> str:
    """Return a user's text as a code span, with whatever could end it or our section escaped."""
    escaped = re.sub(r"[`<]", lambda match: f"\\u{ord(match[0]):04x}", json.dumps(text)[1:-1])
    return f"`{escaped}`"
