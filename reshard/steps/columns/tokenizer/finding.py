"""Finding the tokenizer that `--tokenize` names, and its end-of-sequence token.

Only JSON files are read, so no code from a model's repository runs.
"""

import json
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import xxhash

from reshard import storage
from reshard.errors import DataError, StorageError, UsageError
from reshard.model.in_memory import InMemory, type_name
from reshard.model.token_options import Tokenizer
from reshard.steps.columns.tokenizer import libraries

FILE, CONFIG, TOKEN_MAP = "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"
_HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*(?:/[\w.-]+)?)(?:@(?P<revision>.+))?")
_FORMS = f"Give --tokenize a {FILE}, a folder that holds one, or a Hub name such as OWNER/MODEL."
_SNAPSHOT = re.compile(r"[/\\]snapshots[/\\](\w+)[/\\]")
_FLAGS = ("single_word", "lstrip", "rstrip", "special")


class ModelFiles:
    """The files of the model that `--tokenize` names, each of which is read at most once."""

    def __init__(self, location: str, is_fetched: bool = False) -> None:
        self.location, self.tokenizer_file = location, FILE
        self._read: Callable[[str], bytes | None]
        if isinstance(location, InMemory):
            self._read = _files_of(location.data).get
        elif is_hub_name(location):
            self._read = _HubModel(location, is_fetched).read
        else:
            folder = _resolved(location)
            entry = storage.store_for(folder).stat(folder)
            if not (entry and entry.is_folder):
                folder, self.tokenizer_file = posixpath.split(folder)
            self._read = partial(_from_folder, folder)
        self._contents: dict[str, bytes | None] = {}

    def read(self, name: str) -> bytes | None:
        if name not in self._contents:
            self._contents[name] = self._read(name)
        return self._contents[name]

    def settings(self, name: str) -> dict[str, Any]:
        try:
            settings = json.loads(self.read(name) or b"{}")
        except ValueError as error:
            raise UsageError(
                f"The {name} beside the tokenizer is not valid JSON ({error}).",
                "Fix it, or download it again.",
            ) from None
        return settings if isinstance(settings, dict) else {}

    def tokenizer(self) -> bytes | None:
        """Return it with the tokens that only its config declares, as Transformers does."""
        shown = storage.show(self.location)
        if (content := self.read(self.tokenizer_file)) is None:
            return None
        if not (declared := self.settings(CONFIG).get("added_tokens_decoder")):
            return content
        try:
            return _with_declared_tokens(content, declared, shown)
        except (ValueError, KeyError, TypeError, AttributeError):
            libraries.load(content, shown)  # The fault may be in this file.
            message = f"The added_tokens_decoder in the {CONFIG} of {shown} is damaged."
            raise UsageError(message, "Save the tokenizer again with `save_pretrained`.") from None

    @cached_property
    def loaded(self) -> libraries.Reference:
        if (content := self.tokenizer()) is None:
            raise _no_tokenizer(self)
        return libraries.load(content, storage.show(self.location))

    def special_token(self, name: str) -> str | None:
        """Look for a token such as `eos_token` in the files where Transformers keeps it."""
        for file in (CONFIG, TOKEN_MAP):
            if token := text_of_token(self.settings(file).get(name)):
                return token
        number = self.settings("config.json").get(f"{name}_id")
        number = number[0] if number and isinstance(number, list) else number
        if type(number) is not int or not 0 <= number < 2**31:
            return None
        return self.loaded.id_to_token(number)


def text_of_token(token: Any) -> str | None:
    token = token.get("content") if isinstance(token, dict) else token
    return token if isinstance(token, str) else None


def _with_declared_tokens(content: bytes, declared: dict[str, Any], shown: str) -> bytes:
    """`declared` is an `added_tokens_decoder`. Content that lacks none of them is left as it is."""
    present = {token.content for token in libraries.Outline.of(content).added_tokens}
    lacking = [
        _added_token(int(number), token)
        for number, token in declared.items()
        if token["content"] not in present
    ]
    if not lacking:
        return content
    whole = json.loads(content)
    tokens = sorted([*whole.get("added_tokens", ()), *lacking], key=lambda token: token["id"])
    merged = json.dumps(whole | {"added_tokens": tokens}, ensure_ascii=False).encode()
    loaded = libraries.load(merged, shown)
    for token in lacking:
        if (number := loaded.token_to_id(token["content"])) != token["id"]:
            raise UsageError(
                f"The files of {shown} disagree: tokenizer_config.json gives {token['content']!r} "
                f"the id {token['id']}, and by tokenizer.json it would have {number}.",
                "Load the tokenizer with Transformers, check that id, and save it again.",
            )
    return merged


def _added_token(number: int, declared: dict[str, Any]) -> dict[str, Any]:
    flags = {name: bool(declared.get(name)) for name in _FLAGS}
    is_normalized = bool(declared.get("normalized", not flags["special"]))
    return {"id": number, "content": declared["content"], "normalized": is_normalized, **flags}


def identity_of(model: ModelFiles, eos: str | None, recorded: Tokenizer | None) -> Tokenizer:
    """Fetch and check a tokenizer. One that has the `recorded` content keeps that identity."""
    location, loaded = model.location, model.loaded
    digest = xxhash.xxh3_128_hexdigest(model.tokenizer() or b"")
    if recorded and recorded.xxh3_128 == digest:
        return recorded
    if eos is None:
        eos = model.special_token("eos_token")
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
    content = ModelFiles(location, is_fetched=True).tokenizer() or b""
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


def _files_of(tokenizer: Any) -> dict[str, bytes]:
    """Save a tokenizer object, without the padding and truncation that its last call has set."""
    whole = json.loads(getattr(tokenizer, "backend_tokenizer", tokenizer).to_str())
    names = ("eos_token", "chat_template", "chat_control_tokens")
    config = {name: getattr(tokenizer, name, None) for name in names}
    return {
        FILE: json.dumps(whole | {"truncation": None, "padding": None}).encode(),
        CONFIG: json.dumps(config | getattr(tokenizer, "special_tokens_map", {})).encode(),
    }


def _from_folder(folder: str, name: str) -> bytes | None:
    path = storage.join(folder, name)
    return storage.store_for(path).read(path) if storage.probe(path) else None


class _HubModel:
    """The first file fixes the commit. The Hub's cache then answers for all that it has seen."""

    def __init__(self, location: str, is_fetched: bool) -> None:
        parts = _HUB_NAME.fullmatch(location)
        assert parts
        self._location, self._is_fetched = location, is_fetched
        self._repo, self._revision, self._has_commit = parts["repo"], parts["revision"], False

    def read(self, name: str) -> bytes | None:
        import huggingface_hub as hub  # `tokenizers` depends on it, and it is slow to import.

        path = None
        if self._has_commit:
            path = hub.try_to_load_from_cache(self._repo, name, revision=self._revision)
        if not isinstance(path := path or self._download(name), str):
            return None  # The cache may also know that the commit has no such file.
        if commits := _SNAPSHOT.findall(path):
            self._revision, self._has_commit = commits[-1], True
        with open(path, "rb") as file:
            return file.read()

    def _download(self, name: str) -> str | None:
        import huggingface_hub as hub
        from huggingface_hub import errors

        try:
            with _without_progress_bars():
                return hub.hf_hub_download(
                    self._repo, name, revision=self._revision, local_files_only=self._is_fetched
                )
        except errors.LocalEntryNotFoundError as error:
            # A mirror may answer 404 without saying that it is the file that is missing.
            answer = getattr(error.__cause__, "response", None)
            is_missing = answer is not None and answer.status_code == 404
            if is_missing or self._is_fetched or (name != FILE and hub.constants.HF_HUB_OFFLINE):
                return None
            raise _out_of_reach(self._location, error) from None
        except errors.EntryNotFoundError:
            return None
        except (
            errors.RepositoryNotFoundError,
            errors.RevisionNotFoundError,
            errors.HFValidationError,
        ):
            raise UsageError(
                f"--tokenize {self._location} is neither a path nor a model that you can read on "
                "the Hub.",
                "Check the name. For a private or gated model, accept its terms, and set HF_TOKEN "
                "or run `hf auth login`.",
            ) from None
        except errors.HfHubHTTPError as error:
            raise _out_of_reach(self._location, error) from None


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


def _no_tokenizer(model: ModelFiles) -> UsageError:
    shown = storage.show(model.location)
    older = ("vocab.json", "merges.txt", "vocab.txt", "tokenizer.model", "spiece.model")
    if found := [name for name in older if model.read(name)]:
        return UsageError(
            f"{shown} has {' and '.join(found)}, an older form of a tokenizer, and no {FILE}.",
            f"Write that file with Transformers: `AutoTokenizer.from_pretrained({shown!r})"
            ".save_pretrained('tokenizer')`. Then give --tokenize ./tokenizer",
        )
    return UsageError(f"There is no {FILE} at {shown}.", _FORMS)
