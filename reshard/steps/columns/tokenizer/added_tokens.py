"""Adding the tokens that a model declares in tokenizer_config.json, and not in tokenizer.json."""

import json
from typing import Any

from reshard.errors import UsageError
from reshard.steps.columns.tokenizer import libraries

_FLAGS = ("single_word", "lstrip", "rstrip", "special")


def with_declared_tokens(content: bytes, declared: dict[str, Any], shown: str) -> bytes:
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
