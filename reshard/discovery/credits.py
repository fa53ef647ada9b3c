"""The name, licence and citation in a source's dataset card, which the output's card repeats."""

import re
from dataclasses import replace
from typing import Any

import yaml

from reshard.discovery import card_header, not_data, own_output
from reshard.discovery.tree import Tree, below, nearest
from reshard.errors import redact
from reshard.model.manifest import CARD
from reshard.model.origins import Credit, Origin

MOST_CHARACTERS = 8000  # A citation is kept up to this length.

_CITATION = re.compile(
    r"(?ims)^#+ [^\n]*\b(?:citations?|cite|citing|bibtex)\b[^\n]*\n(.*?)(?=^#+ |^<!-- reshard|\Z)"
)
_FENCED = re.compile(r"(?ms)^ {0,3}(`{3,}|~{3,})[^\n]*\n(.*?)^ {0,3}\1")
_FILLER = re.compile(r"(?s)<!--.*?-->|\[More Information Needed\](\(\S*\))?|\*\*(BibTeX|APA):\*\*")


def origin_of(tree: Tree) -> Origin:
    """Read the cards of a source, apart from those in the folder of another card."""
    folders: list[str] = []
    for folder in not_data.visible(tree, tree.folders_with(CARD)):
        if tree.kind != "file" and nearest(folder, folders) is None:
            folders.append(folder)
    credits = tuple(credit for folder in folders for credit in _credits(tree, folder))
    return Origin(tree.label if tree.several else "", tree.source.split, credits)


def _credits(tree: Tree, folder: str) -> list[Credit]:
    credit = _parsed(tree.read(tree.files[below(folder, CARD)]), folder)
    manifest = None if credit.licenses else own_output.manifest_in(tree, folder)
    # An output of several sources sets no licence, and its manifest has each source's.
    inherited = [
        replace(each, part="/".join(filter(None, (folder, origin.name, each.part))))
        for origin in (manifest.origins if manifest else ())
        for each in origin.credits
    ]
    return inherited or ([] if credit == Credit(folder) else [credit])


def _parsed(card: bytes, folder: str) -> Credit:
    try:
        fields = yaml.load(card_header.header_of(card), card_header.TEXT_LOADER)
    except (yaml.YAMLError, RecursionError):
        fields = None
    fields = fields if isinstance(fields, dict) else {}
    title, name, link = (
        " ".join(_texts(fields.get(key))) for key in ("pretty_name", "license_name", "license_link")
    )
    link = redact(link) if re.match(r"(?i)https?://", link) else link.rpartition("/")[2]
    text = card.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    return Credit(folder, title, _texts(fields.get("license")), name, link, _citation(text))


def _texts(value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    return tuple(i for i in items if isinstance(i, str) and i not in card_header.NULLS)


def _citation(card: str) -> str:
    """Return the code blocks under the first heading about citing that has any text."""
    for section in _CITATION.findall(card):
        blocks = [block.strip() for _, block in _FENCED.findall(section)]
        if citation := "\n\n".join(blocks) or _FILLER.sub("", section).strip():
            return citation[:MOST_CHARACTERS]
    return ""
