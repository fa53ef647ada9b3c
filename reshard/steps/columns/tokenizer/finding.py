"""Finding the tokenizer that `--tokenize` names, and its end-of-sequence token.

Only JSON files are read, so no code from a model's repository runs.
"""

import json
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import xxhash

from reshard import storage
from reshard.errors import DataError, StorageError, UsageError
from reshard.model.in_memory import InMemory, type_name
from reshard.model.token_options import Tokenizer
from reshard.steps.columns.tokenizer import libraries
from reshard.steps.columns.tokenizer.added_tokens import with_declared_tokens

FILE, CONFIG = "tokenizer.json", "tokenizer_config.json"
_HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*(?:/[\w.-]+)?)(?:@(?P<revision>.+))?")
_FORMS = f"Give --tokenize a {FILE}, a folder that holds one, or a Hub name such as OWNER/MODEL."

_Reader = Callable[[str], bytes | None]  # It returns a file of the model by name, if there is one.


def identity_of(location: str, eos: str | None, recorded: Tokenizer | None) -> Tokenizer:
    """Fetch and check a tokenizer. One that has the `recorded` content keeps that identity."""
    read, file = _reader(location, is_fetched=False)
    if (content := _content(read, file, location)) is None:
        raise _no_tokenizer(read, location)
    loaded = libraries.load(content, storage.show(location))
    digest = xxhash.xxh3_128_hexdigest(content)
    if recorded and recorded.xxh3_128 == digest:
        return recorded
    if eos is None:
        eos = _declared_eos(read, loaded)
    elif eos == "none":
        eos = None
    eos_id = None if eos is None else id_of_end_token(eos, loaded, storage.show(location))
    return Tokenizer(_name_of(location), digest, eos, eos_id, loaded.vocabulary_size())


def id_of_end_token(token: str, loaded: libraries.Reference, shown: str) -> int:
    if (number := loaded.token_to_id(token)) is None:
        raise UsageError(
            f"The end-of-sequence token {token!r} is not a token of {shown}.",
            "Name one of its tokens with --eos TOKEN, or give --eos none.",
        )
    return number


def _name_of(location: str) -> str:
    """Return a name that holds no local path."""
    if isinstance(location, InMemory):
        origin = getattr(location.data, "name_or_path", "")
        return _name_of(origin) if origin else type_name(location.data)
    if is_hub_name(location):
        return location
    return posixpath.basename(storage.show(_resolved(location)))


def content_of(location: str, identity: Tokenizer) -> bytes:
    """Return the tokenizer that `identity_of` found there, without asking the Hub again."""
    read, file = _reader(location, is_fetched=True)
    content = _content(read, file, location) or b""
    if xxhash.xxh3_128_hexdigest(content) != identity.xxh3_128:
        raise DataError(
            f"{storage.show(location)} is gone, or is no longer the tokenizer {identity}.",
            "Restore it, and run the same command again.",
            code="source-changed",
        )
    return content


def is_hub_name(location: str) -> bool:
    """A local path of the same name comes first, as it does in Transformers."""
    is_path = storage.is_remote(location) or os.path.exists(location) or location.endswith(".json")
    return not is_path and _HUB_NAME.fullmatch(location) is not None


def _resolved(location: str) -> str:
    return storage.store_for(location).resolve(location).rstrip("/")


def _reader(location: str, is_fetched: bool) -> tuple[_Reader, str]:
    """Return a reader of the model's files, and the name of the tokenizer among them."""
    if isinstance(location, InMemory):
        return _files_of(location.data).get, FILE
    if is_hub_name(location):
        return partial(_from_hub, location, is_fetched), FILE
    path = _resolved(location)
    entry = storage.store_for(path).stat(path)
    folder, file = (path, FILE) if entry and entry.is_folder else posixpath.split(path)
    return partial(_from_folder, folder), file


def _files_of(tokenizer: Any) -> dict[str, bytes]:
    """Save a tokenizer object, without the padding and truncation that its last call has set."""
    whole = json.loads(getattr(tokenizer, "backend_tokenizer", tokenizer).to_str())
    return {
        FILE: json.dumps(whole | {"truncation": None, "padding": None}).encode(),
        CONFIG: json.dumps({"eos_token": getattr(tokenizer, "eos_token", None)}).encode(),
    }


def _content(read: _Reader, file: str, location: str) -> bytes | None:
    """Return the tokenizer, with the tokens that only its config declares, as Transformers has."""
    if (content := read(file)) is None:
        return None
    if not (declared := _settings(read, CONFIG).get("added_tokens_decoder")):
        return content
    try:
        return with_declared_tokens(content, declared, storage.show(location))
    except (ValueError, KeyError, TypeError, AttributeError):
        libraries.load(content, storage.show(location))  # The fault may be in this file.
        message = (
            f"The added_tokens_decoder in the {CONFIG} of {storage.show(location)} is damaged."
        )
        raise UsageError(message, "Save the tokenizer again with `save_pretrained`.") from None


def _from_folder(folder: str, name: str) -> bytes | None:
    path = storage.join(folder, name)
    return storage.store_for(path).read(path) if storage.probe(path) else None


def _from_hub(location: str, is_fetched: bool, name: str) -> bytes | None:
    import huggingface_hub as hub  # `tokenizers` depends on it, and it is slow to import.
    from huggingface_hub import errors

    parts = _HUB_NAME.fullmatch(location)
    assert parts
    try:
        with _without_progress_bars():
            path = hub.hf_hub_download(
                parts["repo"], name, revision=parts["revision"], local_files_only=is_fetched
            )
    except errors.LocalEntryNotFoundError as error:
        # A mirror of the Hub may answer 404 without saying that it is the file that is missing.
        answer = getattr(error.__cause__, "response", None)
        is_missing = answer is not None and answer.status_code == 404
        if is_missing or is_fetched or (name != FILE and hub.constants.HF_HUB_OFFLINE):
            return None
        raise _out_of_reach(location, error) from None
    except errors.EntryNotFoundError:
        return None
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
        raise UsageError(
            f"--tokenize {location} is neither a path nor a model that you can read on the Hub.",
            "Check the name. For a private or gated model, accept its terms, and set HF_TOKEN or "
            "run `hf auth login`.",
        ) from None
    except errors.HfHubHTTPError as error:
        raise _out_of_reach(location, error) from None
    with open(path, "rb") as file:
        return file.read()


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    """Hide the Hub library's bars, unless its environment variable decides whether they show."""
    from huggingface_hub import constants
    from huggingface_hub.utils.tqdm import (
        are_progress_bars_disabled,
        disable_progress_bars,
        enable_progress_bars,
    )

    with ExitStack() as stack:
        is_decided = constants.HF_HUB_DISABLE_PROGRESS_BARS is not None
        if not is_decided and not are_progress_bars_disabled():
            disable_progress_bars()
            stack.callback(enable_progress_bars)
        yield


def _out_of_reach(location: str, error: Exception) -> StorageError:
    return StorageError(
        f"--tokenize {location} is not a path, and the Hub did not give it: {error}",
        f"Check the name and the network, or give the path of its {FILE}.",
    )


def _no_tokenizer(read: _Reader, location: str) -> UsageError:
    shown = storage.show(location)
    older = ("vocab.json", "merges.txt", "vocab.txt", "tokenizer.model", "spiece.model")
    if found := [name for name in older if read(name)]:
        return UsageError(
            f"{shown} has {' and '.join(found)}, an older form of a tokenizer, and no {FILE}.",
            f"Write that file with Transformers: `AutoTokenizer.from_pretrained({shown!r})"
            ".save_pretrained('tokenizer')`. Then give --tokenize ./tokenizer",
        )
    return UsageError(f"There is no {FILE} at {shown}.", _FORMS)


def _declared_eos(read: _Reader, loaded: libraries.Reference) -> str | None:
    """Look for the end-of-sequence token in the files where Transformers keeps it."""
    for name in (CONFIG, "special_tokens_map.json"):
        token = _settings(read, name).get("eos_token")
        token = token.get("content") if isinstance(token, dict) else token
        if token and isinstance(token, str):
            return token
    number = _settings(read, "config.json").get("eos_token_id")
    number = number[0] if number and isinstance(number, list) else number
    return loaded.id_to_token(number) if type(number) is int and 0 <= number < 2**31 else None


def _settings(read: _Reader, name: str) -> dict[str, Any]:
    try:
        settings = json.loads(read(name) or b"{}")
    except ValueError as error:
        raise UsageError(
            f"The {name} beside the tokenizer is not valid JSON ({error}).",
            "Fix it, or download it again.",
        ) from None
    return settings if isinstance(settings, dict) else {}
