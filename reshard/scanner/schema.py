"""One schema for all files, from what the first pass saw."""

from collections.abc import Sequence
from contextlib import suppress

from reshard import storage
from reshard.caching.cache import Cache
from reshard.columnar.widen import Conflict, widen
from reshard.errors import DataError, Finding
from reshard.formats.features import declared_type
from reshard.formats.summary import LOOSE_STRUCT, Inferred
from reshard.model import shell
from reshard.model.catalog import CardFeatures
from reshard.model.columns import Columns, unknown_column
from reshard.model.options import Options
from reshard.model.schema import NULL, STRING, DataType, Schemas, child_path, struct
from reshard.scanner import declared_types, file_types, media_types
from reshard.scanner.describe import Scanned
from reshard.scanner.parts import Survey
from reshard.scanner.value_checks import Checker


def resolve_schemas(
    survey: Survey, cards: Sequence[CardFeatures], options: Options, cache: Cache
) -> tuple[Schemas, list[str], list[Finding]]:
    """Return the merged schemas, the new name of every column, and findings about their types.

    Tasks read the columns whose type depends on their values.
    """
    columns = Columns(options)
    files, declared = [scanned.file for scanned in survey.files], _declared(survey, cards, columns)
    loose = _loosened_columns(declared, cards, columns)
    inferred = {name: summary.infer(files, loose) for name, summary in survey.summaries.items()}
    parsing = {name: each.parsing for name, each in inferred.items()}
    findings = [finding for each in inferred.values() for finding in each.findings]
    filled = [scanned for scanned in survey.files if scanned.file.rows]
    types, names = _file_types(filled, inferred, columns)
    known = [*names, *map(columns.as_loaded, names)]
    for name in options.rename:
        if name not in known:
            raise unknown_column("--rename", name, known)
    # A column that only a card declares may be left out like any other.
    names += [name for card in cards for name in card.features if not columns.is_read(name)]
    files, draft = [scanned.file for scanned in filled], Schemas(declared, declared, parsing)
    checker = Checker(files, options, draft, cache)
    adjusted, undecoded = file_types.adjusted(files, types, checker)
    merged = _merged(filled, adjusted, survey, inferred, options.needs.replaced)
    read, unfit = declared_types.applied(merged, files, adjusted, cards, columns, checker)
    findings += undecoded + unfit
    _mark_declared_media(filled, adjusted, read)
    read = media_types.with_classes(read, files, types, columns)
    read = _pinned(read, columns.pins, options.needs.is_one_of_several)
    output = struct({name: kind for name, kind in read.fields if columns.is_kept(name)})
    schemas = Schemas(read, output, parsing, survey.first_unparsed is not None)
    return schemas, list(dict.fromkeys([*map(columns.renamed, names), *read.columns])), findings


def _declared(survey: Survey, cards: Sequence[CardFeatures], columns: Columns) -> DataType:
    """Return the columns that files and cards declare, where inferred ones must fit in."""
    merged = struct({})
    if not survey.summaries:
        return merged
    kinds = list({id(s.type): s.type for s in survey.files if s.type and s.file.rows}.values())
    for card in cards:
        # A card's plain structs are left out, since JSON text holds irregular objects more exactly.
        own = {name: declared_type(feature) for name, feature in card.features.items()}
        objects = [name for name, kind in own.items() if _decides_form(kind)]
        # The digits in a CSV file stay text where the card declares a string.
        strings = [name for name, kind in own.items() if kind.name in ("string", "large_string")]
        kinds.append(struct({name: own[name] for name in (*objects, *strings)}))
    for kind in kinds:
        for name, column in kind.fields:
            with suppress(Conflict):  # `_merged` reports it.
                merged = widen(merged, struct({columns.renamed(name): column}))
    return merged


def _loosened_columns(kind: DataType, cards: Sequence[CardFeatures], columns: Columns) -> DataType:
    """Mark the structs that may become JSON text, which are those that no card insists on."""
    fixed = {
        columns.renamed(name)
        for card in cards
        for name, feature in card.features.items()
        if _decides_form(declared_type(feature))
    }
    return struct({name: v if name in fixed else _loosened(v) for name, v in kind.fields})


def _loosened(kind: DataType) -> DataType:
    return kind.but(
        name=LOOSE_STRUCT if file_types.may_be_text(kind) else kind.name,
        fields=tuple((name, _loosened(child)) for name, child in kind.fields),
        item=kind.item and _loosened(kind.item),
    )


def _decides_form(declared: DataType) -> bool:
    """Return whether a card's type needs objects to be JSON text, or needs them to be structs."""
    return any(
        part.name == "json" or (part.fields and not declared_types.fits_json_text(part))
        for _, part in declared.nodes()
    )


def _file_types(
    files: list[Scanned], inferred: dict[str, Inferred], columns: Columns
) -> tuple[list[DataType], list[str]]:
    """Return the type of each file's columns that are read, and the names of all columns.

    Files that are alike share one type object, so that it is merged only once.
    """
    types, names = [], dict[str, None]()
    known: dict[tuple[object, ...], DataType] = {}
    for scanned in files:
        _refuse_collisions(scanned, columns)
        shared = inferred.get(scanned.file.format)
        key = (id(shared or scanned.type), scanned.file.is_metadata, *scanned.file.constants)
        if key not in known:
            own = (scanned.type or NULL).columns
            own = dict.fromkeys(shared.source_names, NULL) if shared else own
            kinds = {columns.renamed(k): v for k, v in own.items() if columns.is_read(k)}
            kinds |= shared.types if shared else {}
            if scanned.file.is_metadata:
                for name in filter(columns.is_read, own):
                    new = columns.renamed(name)
                    kinds[new] = media_types.with_media(name, kinds[new], scanned.file.media)
            for name in filter(columns.is_read, scanned.file.constants):
                if kinds.get(new := columns.renamed(name), NULL) == NULL:
                    kinds[new] = STRING
                elif shared and kinds[new] != STRING and new in shared.with_nulls:
                    raise _folder_conflict(name, scanned)
            names |= dict.fromkeys([*own, *scanned.file.constants])
            known[key] = struct(kinds)
        types.append(known[key])
    return types, list(names)


def _merged(
    files: list[Scanned],
    types: list[DataType],
    survey: Survey,
    inferred: dict[str, Inferred],
    replaced: tuple[str, ...],
) -> DataType:
    merged = struct({})
    seen: dict[int, tuple[Scanned, DataType]] = {}
    for scanned, kind in zip(files, types, strict=True):
        if id(kind) in seen:
            continue
        # A column that a step replaces is read as text if no other type suits every file.
        as_text = {name: STRING for name in replaced if _conflicts(merged, kind.columns, name)}
        seen[id(kind)] = (scanned, own := struct(kind.columns | as_text))
        try:
            merged = widen(struct(merged.columns | as_text), own)
        except Conflict as conflict:
            raise _refusal(conflict, list(seen.values()), survey, inferred) from None
    return merged


def _mark_declared_media(files: list[Scanned], types: list[DataType], read: DataType) -> None:
    """A Parquet file's reader has looked for paths without bytes. Other files may have some."""
    media = {path for path, kind in read.walk() if kind.is_media}
    if not media:
        return
    for scanned, own in zip(files, types, strict=True):
        is_new = any(
            path in media and kind.fields and not kind.is_media for path, kind in own.walk()
        )
        scanned.external_media |= is_new and scanned.file.format != "parquet"


def _conflicts(merged: DataType, kinds: dict[str, DataType], name: str) -> bool:
    try:
        widen(merged.columns.get(name, NULL), kinds.get(name, NULL))
    except Conflict:
        return True
    return False


def _folder_conflict(name: str, scanned: Scanned) -> DataError:
    """A row that has no value takes its folder's, which is text."""
    path = storage.show(scanned.file.path)
    return DataError(
        f"`{name}` is text in the folder name of {path}, and is not text in some rows.",
        "Rename the folder, or leave the column out with --drop-columns.",
        code="schema-drift",
        path=path,
        column=name,
    )


def _refuse_collisions(scanned: Scanned, columns: Columns) -> None:
    taken: dict[str, str] = {}
    if not columns.renames:
        return
    for name in scanned.non_null_columns or ():
        if (other := taken.setdefault(columns.renamed(name), name)) != name:
            path = storage.show(scanned.file.path)
            cause, fix = "--rename", "Choose another name."
            if (loaded := columns.as_loaded(name)) == columns.as_loaded(other):
                cause, key = "a media folder", other if name == loaded else name
                fix = f"Add {shell.flag('--rename', f'{key}={loaded}_file')}."
            raise DataError(
                f"{path} has both `{other}` and `{name}`, which {cause} would make one column.",
                fix,
                code="schema-drift",
                path=path,
                column=name,
            )


def _refusal(
    conflict: Conflict,
    seen: list[tuple[Scanned, DataType]],
    survey: Survey,
    inferred: dict[str, Inferred],
) -> DataError:
    """Names the earlier file that the last one cannot be merged with."""
    last, last_type = seen[-1]
    first = next(s for s, kind in seen if conflict.path in dict(kind.walk()))
    for earlier, kind in seen[:-1]:
        try:
            widen(kind, last_type)
        except Conflict as direct:
            if direct.path == conflict.path:
                first, conflict = earlier, direct
                break
    one, other = (_file_with(s, conflict.path, survey, inferred) for s in (first, last))
    fix = "Make them agree, convert them separately, or leave the column out with --drop-columns."
    if {conflict.one.name, conflict.other.name} == {"json", "struct"}:
        pin = shell.flag("--type", f"{conflict.path}=object")
        fix += f" To give every object all the keys, with null for those it lacks, add {pin}."
    return DataError(
        f"`{conflict.path}` is {conflict.one.in_full} in {one} and {conflict.other.in_full} in "
        f"{other}, and no one type holds both exactly.",
        fix,
        code="schema-drift",
        path=other,
        column=conflict.path,
    )


def _file_with(scanned: Scanned, path: str, survey: Survey, inferred: dict[str, Inferred]) -> str:
    column, shared = path.split(".")[0].split("[")[0], inferred.get(scanned.file.format)
    if shared and column in shared.first_files:
        scanned = survey.files[shared.first_files[column]]
    return storage.show(scanned.file.path)


def _pinned(read: DataType, pins: dict[str, str], may_lack: bool) -> DataType:
    """JSON is parsed as its pins say. Typed files may only be widened to them."""
    paths = [path for path, _ in read.walk()]
    for path in pins:
        if path not in paths and not may_lack:
            raise unknown_column("--type", path, paths)
    return _pin(read, "", pins) if pins else read


def _pin(kind: DataType, path: str, pins: dict[str, str]) -> DataType:
    pin = pins.get(path)
    if pin and pin not in ("object", "list") and pin != kind.name:
        try:
            if pin != "json" and widen(kind, DataType(pin)) == DataType(pin):
                return DataType(pin)
        except Conflict:
            pass
        raise DataError(
            f"--type asks for {pin}, which cannot hold every {kind} that `{path}` may have.",
            "For Parquet and Arrow sources, --type can only widen a type.",
            code="schema-drift",
            column=path,
        )
    fields = tuple((k, _pin(v, child_path(path, k), pins)) for k, v in kind.fields)
    return kind.but(fields=fields, item=kind.item and _pin(kind.item, f"{path}[]", pins))
