"""The step of `--chat`, which turns conversations into `input_ids` and `labels`."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from reshard.columnar import arrays
from reshard.engine.paths import text_column
from reshard.engine.python_values import to_python, without_padding
from reshard.engine.rows import Context, Rows, by_halves
from reshard.engine.segments import read_shared
from reshard.engine.step import Dataset, Preparing, StepResult
from reshard.errors import Finding, UsageError
from reshard.formats.json.values import collector_paused
from reshard.model import serial
from reshard.model.columns import Columns
from reshard.model.frozen import frozen
from reshard.model.options import Options
from reshard.model.packing import IGNORED, INPUT_IDS, LABELS
from reshard.model.schema import NULL, DataType, struct
from reshard.model.token_options import ChatTemplate
from reshard.model.units import counted, listed
from reshard.steps.columns import tokenize
from reshard.steps.columns.chat import forms
from reshard.steps.columns.chat.forms import FORMS, PLAIN, BadChat
from reshard.steps.columns.tokenizer.libraries import Encode, Failure, Ids, Outline

if TYPE_CHECKING:
    from reshard.steps.columns.chat.encoding import ChatEncoding

_NO_REASONING = "no reasoning"


@dataclass
class ChatCounts:
    facts: dict[str, int] = field(default_factory=dict)  # Rows by their form and by what they lack.
    lengths: dict[int, int] = field(default_factory=dict)  # Rows by their number of tokens.
    trained: int = 0


@dataclass(slots=True)
class _Outcome:
    """What becomes of one row. A bad row has no ids, and its facts are the reason and a detail."""

    facts: list[str]
    ids: Ids
    edges: list[int]  # The first token of each trained span, and the one behind its last.

    @classmethod
    def of(cls, error: BadChat) -> "_Outcome":
        return cls(list(error.args), np.zeros(0, np.int32), [])


@frozen
class TokenizeChats(tokenize.Tokenize):
    """A row of plain text among the conversations is tokenized as it is without `--chat`."""

    libraries = ("tokenizers", "jinja2")

    _: KW_ONLY
    template: ChatTemplate
    train_on: str
    may_cut_text: bool = False  # Plain text then gets no labels, since packing keeps those whole.
    kinds: DataType = NULL  # The columns that it reads and replaces.

    def reads(self) -> list[str]:
        return [self.column, *forms.columns_of(FORMS)]

    def prepare(self, data: Dataset) -> Preparing:
        # Where rows have several forms, --columns and --drop-columns choose among them.
        columns = data.output if forms.forms_among(data.output) else data.columns
        if not (found := forms.forms_among(columns)):
            raise UsageError(
                "--chat reads `messages`, `conversations`, `instruction` with `output`, or "
                f"`prompt` with `completion`. The columns are: {listed(data.column_names, 60)}.",
                "Rename yours, as in --rename question=prompt --rename answer=completion.",
            )
        _refuse_media(data.output)
        text, types = "", columns.columns
        has_text = Columns(data.options).resolve(self.column, types) in types
        if has_text or self.column != Options.text_column:
            text = text_column("--tokenize", self.column, data)
            tokenize.refuse_packing_without_end(data.options)
        tokenize.refuse_outdated_columns(text, data)
        names = [name for name in forms.columns_of(found) if name in types]
        kinds = struct({name: data.columns.columns[name] for name in [*names, text] if name})
        step = replace(self._with_tokenizer(data, text), kinds=kinds)
        step = replace(step, may_cut_text=bool(text and data.options.pack))
        findings = _check_template(step)

        def replaced(before: DataType) -> DataType:
            kept = {name: kind for name, kind in before.fields if name not in kinds.columns}
            return struct(kept | {INPUT_IDS: tokenize.IDS, LABELS: tokenize.IDS})

        yield StepResult(findings=findings, withdrawn=_outdated_findings(data, kinds))
        yield StepResult(step, replaced(data.columns), replaced(data.output))
        data = yield step._counting(data)
        return self._with_chat_figures(data)

    def _with_chat_figures(self, data: Dataset) -> StepResult:
        facts, lengths, trained = Counter[str](), Counter[int](), 0
        for counts in data.summaries(ChatCounts):
            facts.update(counts.facts)
            lengths.update(counts.lengths)
            trained += counts.trained
        result = self._with_figures(data, sum(length * rows for length, rows in lengths.items()))
        figures = {
            "library": result.figures["library"],
            "tokens": result.figures["tokens"],
            "chats": {form: facts[form] for form in (*FORMS, PLAIN) if facts[form]},
            "trained_tokens": trained,
            "lengths": _percentiles(lengths),
        }
        if facts[PLAIN]:
            figures["plain_text_ends"] = result.figures["end_tokens"]
        findings = list(result.findings)
        if count := facts[_NO_REASONING]:
            message = f"In {counted(count, 'chat')}, the chat template leaves out reasoning."
            fix = "Many templates keep only the last reasoning. `reshard show` prints what is left."
            findings.append(Finding("chat-template", "warning", message, fix))
        return StepResult(findings=findings, figures=figures)

    def apply(self, batches: Iterator[Rows], context: Context) -> Iterator[Rows]:
        chats = _loaded(
            self.path, bool(self.fastokens), serial.encode(self.template), self.train_on
        )
        names = list(self.kinds.columns)
        encode = self._encoding(True, context)
        encode_plain = self._encoding(self.parses_special, context) if self.column else encode
        context.summary = counts = ChatCounts()
        outcomes = partial(self._outcomes, chats, encode, encode_plain)

        def kept_outcomes(rows: Rows) -> pa.Array:
            values = pa.StructArray.from_arrays(rows.batch.select(names).columns, names)
            return context.memo.by_row(rows, values, outcomes)

        reject = partial(self._reject, context)
        for whole in batches:
            for rows in tokenize.in_batches(whole, arrays.row_sizes(whole.batch.select(names))):
                for part, results in by_halves(rows, kept_outcomes, Failure, reject):
                    yield self._labelled(part, results, counts, context)

    @collector_paused()
    def _outcomes(
        self, chats: "ChatEncoding", encode: Encode, encode_plain: Encode, rows: Rows
    ) -> pa.Array:
        found = forms.forms_among(self.kinds)
        outcomes, rendered, texts = dict[int, _Outcome](), {}, {}
        for index, row in enumerate(self._values(rows)):
            try:
                if (form := forms.form_of(row, found, self.column)) == PLAIN:
                    texts[index] = row[self.column]
                else:
                    rendered[index] = form, chats.rendering.render(forms.chat_of(row, form))
            except BadChat as error:
                outcomes[index] = _Outcome.of(error)
        results = chats.tokenized([chat for _, chat in rendered.values()], encode)
        for (index, (form, chat)), result in zip(rendered.items(), results, strict=True):
            if isinstance(result, BadChat):
                outcomes[index] = _Outcome.of(result)
            else:
                facts = [form, _NO_REASONING] if chat.lacks_reasoning else [form]
                outcomes[index] = _Outcome(facts, *result)
        documents = self._documents(list(texts.values()), encode_plain) if texts else []
        for index, document in zip(texts, documents, strict=True):
            ids = arrays.bytes_of(document.values).view(np.int32)
            outcomes[index] = _Outcome([PLAIN], ids, [0, len(ids)])
        return _as_array([outcomes[index] for index in range(len(rows))])

    def _values(self, rows: Rows) -> Iterator[dict[str, Any]]:
        columns = []
        for name, kind in self.kinds.fields:
            values = to_python(rows.batch[name], kind)
            # A message's own nulls are dropped later, and faster.
            is_nested = any(each.fields for _, each in (kind.item or kind).walk())
            if (is_nested or name == "tools") and not rows.file.format.startswith("json"):
                values = [without_padding(value, kind) for value in values]
            columns.append(values)
        names = list(self.kinds.columns)
        return (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))

    def _labelled(
        self, rows: Rows, results: pa.Array, counts: ChatCounts, context: Context
    ) -> Rows:
        offsets, items = arrays.items_of(results.field("ids"))
        ids, lengths = arrays.bytes_of(items).view(np.int32), np.diff(offsets)
        edge_offsets, own_edges = arrays.items_of(results.field("edges"))
        is_good, is_plain = np.diff(edge_offsets) > 0, np.zeros(len(rows), np.bool_)
        for index, facts in enumerate(results.field("facts").to_pylist()):
            if not is_good[index]:
                context.reject(rows, index, *facts)
                continue
            is_plain[index], length = facts[0] == PLAIN, int(lengths[index])
            counts.lengths[length] = counts.lengths.get(length, 0) + 1
            for fact in facts:
                counts.facts[fact] = counts.facts.get(fact, 0) + 1
        firsts = offsets[:-1].repeat(np.diff(edge_offsets))
        edges = arrays.bytes_of(own_edges).view(np.int32) + firsts
        runs = np.diff(edges, prepend=0, append=len(ids))  # Every second run is trained on.
        is_trained = (np.arange(len(runs)) % 2 == 1).repeat(runs)
        counts.trained += int(runs[1::2].sum())
        starts = arrays.from_numpy(offsets.astype(np.int32))
        labels = arrays.from_numpy(np.where(is_trained, ids, np.int32(IGNORED)))
        lists = pa.ListArray.from_arrays(starts, labels)
        if self.may_cut_text and is_plain.any():
            places = pa.array(np.arange(len(rows)), mask=is_plain)
            lists = lists.take(places)
        rows = replace(rows, batch=rows.batch.drop_columns(list(self.kinds.columns)))
        rows = rows.with_column(INPUT_IDS, results.field("ids")).with_column(LABELS, lists)
        return rows.only(is_good)


def ask_for_chat(data: Dataset) -> None:
    """Without `--chat`, conversations are tokenized only as a text that the user has chosen."""
    options, columns = data.options, data.columns.columns
    text = columns.get(Columns(options).resolve(options.text_column, columns))
    owners = [options, *map(options.of_source, options.sources)]
    is_made = any(own.map or options.text_column in dict(own.add) for own in owners)
    is_chosen = is_made or options.text_column != Options.text_column
    found = forms.forms_among(data.output if text else data.columns)
    if found and not (text and is_chosen and not text.item):
        names = " and ".join(f"`{name}`" for name in FORMS[found[0]][0])
        other = f" To tokenize only `{options.text_column}`, choose it with --columns."
        raise UsageError(
            f"The rows hold conversations in {names}, which need the model's chat template.",
            "Add --chat." + (other if text and not text.item else ""),
            code="needs-chat",
        )


def _refuse_media(output: DataType) -> None:
    for name, kind in output.fields:
        if (name in forms.MEDIA and kind != NULL) or (kind.item or kind).is_media:
            raise UsageError(
                f"The column `{name}` holds images, audio or video, and --chat takes only text.",
                f"If the conversations do not refer to it, add --drop-columns {name}.",
                column=name,
            )


def _outdated_findings(data: Dataset, used: DataType) -> list[Finding]:
    """Return what the scan has said of how the used columns would be stored.

    Outside a mix, a file that lacks them may still be one that does not belong.
    """
    codes = ["mixed-types", "schema-drift", "unsupported-type"]
    codes += ["missing-column"] if data.options.sources else []
    return [
        finding
        for finding in data.catalog.findings
        if finding.severity != "error" and finding.code in codes
        if re.split(r"[.\[]", finding.column or "")[0] in used.columns
    ]


def _as_array(outcomes: list[_Outcome]) -> pa.Array:
    def lists(own: list[Any], items: pa.Array) -> pa.Array:
        offsets = np.cumsum([0, *map(len, own)], dtype=np.int32)
        return pa.ListArray.from_arrays(arrays.from_numpy(offsets), items)

    facts = [each.facts for each in outcomes]
    ids, edges = [each.ids for each in outcomes], [each.edges for each in outcomes]
    columns = {
        "facts": lists(facts, arrays.from_texts([fact for own in facts for fact in own])),
        "ids": lists(ids, arrays.from_numpy(np.concatenate(ids, dtype=np.int32))),
        "edges": lists(edges, arrays.from_numpy(np.array([n for e in edges for n in e], np.int32))),
    }
    return pa.StructArray.from_arrays(list(columns.values()), list(columns))


def _percentiles(rows_by_length: Counter[int]) -> dict[str, int]:
    """Each is the least length that so large a share of the rows does not exceed."""
    lengths = sorted(rows_by_length) or [0]
    totals = np.cumsum([rows_by_length[length] for length in lengths])
    shares = {"median": 50, "p99": 99, "max": 100}
    return {k: lengths[(100 * totals).searchsorted(n * totals[-1])] for k, n in shares.items()}


def _check_template(step: TokenizeChats) -> list[Finding]:
    """Refuse a template that cannot be used, and doubt one that is another tokenizer's."""
    from reshard.steps.columns.chat.encoding import rendering_for  # Jinja is slow to import.

    outline = Outline.of(read_shared(step.path))
    ends = rendering_for(outline, step.template, step.train_on).format.end_tokens
    if not ends.isdisjoint(token.content for token in outline.added_tokens):
        return []
    message = (
        f"The chat template ends an answer with {min(ends)!r}, which is not a token of "
        f"{step.tokenizer.name}. So it is spelt out, and a message can imitate it."
    )
    fix = "Use the template that was made for this tokenizer, or add the template's tokens to it."
    return [Finding("chat-template", "warning", message, fix)]


@lru_cache(maxsize=1)
def _loaded(path: str, uses_fastokens: bool, template: bytes, train_on: str) -> "ChatEncoding":
    from reshard.steps.columns.chat.encoding import ChatEncoding

    reference, _ = tokenize.loaded(path, uses_fastokens, True)
    return ChatEncoding(
        read_shared(path), reference, serial.decode(ChatTemplate, template), train_on
    )
