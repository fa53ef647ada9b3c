"""The copies of its tokenizer and its chat template that an output keeps."""

from dataclasses import replace

import xxhash

from reshard import storage
from reshard.errors import Finding, VerificationError
from reshard.model import serial
from reshard.model.catalog import Catalog
from reshard.model.frozen import frozen
from reshard.model.history import EarlierOutput
from reshard.model.manifest import CHAT_TEMPLATE, TOKENIZER, Manifest
from reshard.model.options import Inputs
from reshard.model.packing import INPUT_IDS
from reshard.model.token_options import Tokenizer
from reshard.output.folder import OutputFolder
from reshard.steps.columns.end_token import EndToken
from reshard.steps.columns.tokenizer import finding, libraries


@frozen
class Copy:
    identity: Tokenizer
    content: bytes


def stage_copies(tokenizer: Copy | None, manifest: Manifest, folder: str) -> dict[str, str]:
    """Write the copies to a work folder, and return their paths. The manifest has the template."""
    contents = {TOKENIZER: tokenizer.content} if tokenizer else {}
    if template := manifest.chat_template:
        contents[CHAT_TEMPLATE] = template.source.encode()
    for name, content in contents.items():
        storage.store_for(folder).write(storage.join(folder, name), content)
    return {name: storage.join(folder, name) for name in contents}


def copy_for(catalog: Catalog, inputs: Inputs) -> tuple[Copy | None, list[Finding]]:
    """Return the tokenizer of this job, or else that of an output whose ids it passes on."""
    if (identity := catalog.options.tokenize) and inputs.tokenizer:
        return Copy(identity, finding.content_of(inputs.tokenizer, identity)), []
    warnings = []
    if INPUT_IDS in catalog.schemas.output.columns:
        for output in catalog.listing.earlier:
            if stored := output.latest("tokenize"):
                identity, folder = serial.from_plain(Tokenizer, stored), OutputFolder(output.folder)
                if content := _content(folder, identity):
                    return Copy(_with_end_token(identity, output, catalog), content), []
                message = f"{_lacks(folder, identity)} So the new output gets none either."
                warnings.append(Finding("missing-file", "warning", message, _REPAIR, folder.shown))
    return None, warnings


def _with_end_token(identity: Tokenizer, output: EarlierOutput, catalog: Catalog) -> Tokenizer:
    """Record the end token that this job, or one after the tokenizing, has appended."""
    for step in (*(step for job in output.jobs for step in job.steps), *catalog.counts):
        if step.step == EndToken.name:
            (token,), number = step.figures["end_tokens"], step.figures["eos_id"]
            identity = replace(identity, eos=token, eos_id=number)
    return identity


def with_own_copy(inputs: Inputs, folder: OutputFolder, manifest: Manifest) -> Inputs:
    """Have the steps use the output's copy, if it is whole and the user named no tokenizer."""
    identity = manifest.options.tokenize
    if identity and not inputs.tokenizer and _content(folder, identity):
        return replace(inputs, tokenizer=folder.path(TOKENIZER))
    return inputs


def load_tokenizer(folder: OutputFolder, manifest: Manifest) -> libraries.Reference | None:
    """Return the tokenizer that can `decode` the output's ids, or None if it has none."""
    if not manifest.tokenizer:
        return None
    if not (content := _content(folder, manifest.tokenizer)):
        raise VerificationError(_lacks(folder, manifest.tokenizer), _REPAIR, path=folder.shown)
    return libraries.load(content, storage.show(folder.path(TOKENIZER)))


_REPAIR = "Repair that output with `reshard verify --repair`."


def _content(folder: OutputFolder, identity: Tokenizer) -> bytes | None:
    content = folder.read(TOKENIZER) or b""
    return content if xxhash.xxh3_128_hexdigest(content) == identity.xxh3_128 else None


def _lacks(folder: OutputFolder, identity: Tokenizer) -> str:
    return f"{folder.shown} has no intact copy of its tokenizer {identity}."
