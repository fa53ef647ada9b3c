"""Finding the chat template of a job, and the model's tokens that it may refer to."""

import posixpath
from dataclasses import replace
from typing import Any

import xxhash

from reshard import storage
from reshard.errors import UsageError
from reshard.model.token_options import ChatTemplate
from reshard.steps.columns.tokenizer.finding import CONFIG, TOKEN_MAP, ModelFiles, text_of_token

_FILE, _FILE_FOR_TOOLS = "chat_template.jinja", "additional_chat_templates/tool_use.jinja"


def template_of(model: ModelFiles, file: str | None, recorded: ChatTemplate | None) -> ChatTemplate:
    """A job that is done again keeps its `recorded` template, unless `file` is another one."""
    if recorded and not file:
        return recorded
    name, source = _from_file(file) if file else ("", _of_model(model))
    digest = xxhash.xxh3_128_hexdigest(source.encode())
    if recorded:
        return replace(recorded, name=name, xxh3_128=digest, source=source)
    control = model.settings(CONFIG).get("chat_control_tokens")
    control = tuple(map(str, control)) if isinstance(control, list) else None
    return ChatTemplate(name, digest, source, _special_tokens(model), control)


def _from_file(file: str) -> tuple[str, str]:
    store, shown = storage.store_for(file), storage.show(file)
    if not (entry := store.stat(path := store.resolve(file))) or entry.is_folder:
        fix = f"Give the path of a Jinja template, such as a model's {_FILE}."
        raise UsageError(f"--chat-template {shown} is not a file.", fix)
    return posixpath.basename(storage.show(path)), _decoded(store.read(path), shown)


def _of_model(model: ModelFiles) -> str:
    named: dict[Any, Any]
    if content := model.read(_FILE):
        for_tools = _decoded(model.read(_FILE_FOR_TOOLS) or b"", _FILE_FOR_TOOLS)
        named = {"default": _decoded(content, _FILE), "tool_use": for_tools}
    elif isinstance(given := model.settings(CONFIG).get("chat_template"), list):
        named = {each.get("name"): each.get("template") for each in given if type(each) is dict}
    else:
        named = given if isinstance(given, dict) else {"default": given}
    if not (usual := named.get("default")) or not isinstance(usual, str):
        raise UsageError(
            f"--chat needs a chat template, and {storage.show(model.location)} has none in "
            f"{_FILE} or {CONFIG}.",
            "Give one with --chat-template FILE, or name the model's instruct variant.",
        )
    if not (for_tools := named.get("tool_use", "")):
        return usual
    # One template makes the choice that Transformers makes between the two.
    first, second = (str(each).removesuffix("\n") for each in (for_tools, usual))
    return f"{{% if tools is not none %}}\n{first}{{%+ else %}}\n{second}{{%+ endif %}}"


def _decoded(content: bytes, shown: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"The chat template {shown} is not UTF-8.", "Save it as that.") from None


def _special_tokens(model: ModelFiles) -> dict[str, str]:
    config = model.settings(CONFIG)
    settings = config if "added_tokens_decoder" in config else model.settings(TOKEN_MAP) | config
    for name in ("extra_special_tokens", "model_specific_special_tokens"):
        if isinstance(config.get(name), dict):
            settings = settings | config[name]
    found = {k: text_of_token(v) for k, v in settings.items() if k.endswith("_token")}
    found |= {k: model.special_token(k) for k in ("bos_token", "eos_token") if k not in found}
    return {name: token for name, token in sorted(found.items()) if token}
