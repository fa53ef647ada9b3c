"""Real chat templates from the installed TRL, and what Transformers makes of chats with them."""

import functools
import json
import re
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

from support.small_tokenizers import IS_VERSION_0, write_tokenizer
from tokenizers import Tokenizer

FOLDER = Path(find_spec("trl").origin).with_name("chat_templates")
_TOKEN = re.compile(r"<[|｜/]?[A-Za-z_▁][\w▁|｜]*>|\[/?[A-Z_]{3,}\]")  # noqa: RUF001


def source_of(name):
    return (FOLDER / f"{name}.jinja").read_text()


def write_model(folder, source, family="bpe"):
    """Write a small tokenizer that has this template, and a token for each tag in it."""
    write_tokenizer(folder, family)
    whole = json.loads((folder / "tokenizer.json").read_text())
    tags = {*_TOKEN.findall(source), "<bos>", "<eos>", "<|user|>", "<|assistant|>", "<|system|>"}
    tags -= {token["content"] for token in whole["added_tokens"]}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    for number, tag in enumerate(sorted(tags), len(whole["model"]["vocab"])):
        is_special = not re.search("think|tool_", tag)  # As in Qwen's tokenizers.
        whole["added_tokens"].append({"id": number, "content": tag, "special": is_special} | flags)
    (folder / "tokenizer.json").write_text(json.dumps(whole))
    config = {"bos_token": "<bos>", "eos_token": "<eos>", "chat_template": source}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


@functools.cache
def reference(folder):
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast.from_pretrained(folder)


def expected_ids(folder, row, **settings):
    tokenizer, tools = reference(folder), row.get("tools")
    return tokenizer.apply_chat_template(row["messages"], tools=tools, **settings)["input_ids"]


def marked_spans(folder, row, source):
    """Return the whole text that a template with `{% generation %}` makes, and its marked spans."""
    from transformers.utils.chat_template_utils import render_jinja_template

    (text,), (spans,) = render_jinja_template(
        [row["messages"]],
        tools=row.get("tools"),
        chat_template=source,
        return_assistant_tokens_mask=True,
        **reference(folder).special_tokens_map,
    )
    return text, spans


def expected_labels(folder, text, spans):
    """Label the tokens that overlap a marked span, as Transformers does.

    TRL also marks what follows an end-of-turn token: white space, and Phi's end-of-sequence token.
    """
    ends = {stop for _, stop in spans}
    spans = [(a, b) for a, b in spans if not (a in ends and text[a:] == "<eos>")]
    spans = [(a, a + len(text[a:b].rstrip())) for a, b in spans if text[a:b].strip()]
    encoded = reference(folder)(text, add_special_tokens=False, return_offsets_mapping=True)
    return [
        token if any(start < b and stop > a for a, b in spans) else -100
        for token, (start, stop) in zip(
            encoded["input_ids"], encoded["offset_mapping"], strict=True
        )
    ]


def trained_texts(folder, row):
    """Decode each run of trained tokens in a row of an output."""
    runs = [[]]
    for token, label in zip(row["input_ids"], row["labels"], strict=True):
        assert label in (token, -100)
        if label != -100:
            runs[-1].append(token)
        elif runs[-1]:
            runs.append([])
    return [reference(folder).decode(run) for run in runs if run]


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def call(name, number, **arguments):
    function = {"name": name, "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def result(name, number, content):
    return said("tool", content, name=name, tool_call_id=f"call0000{number}")


def tool(name):
    city = {"type": "string", "description": "A <city> & its country"}
    parameters = {"type": "object", "properties": {"city": city}, "required": ["city"]}
    function = {"name": name, "description": "Look it up.", "parameters": parameters}
    return {"type": "function", "function": function}


# Each text of an answer has the word ANSWER, and each other text has the word OTHER.
_ONE, _TWO = said("user", "OTHER one"), said("user", "OTHER two")
_DONE = said("assistant", "ANSWER done")
_TOOLS = [tool("weather"), tool("clock")]
CHATS = {
    "one turn": {"messages": [_ONE, _DONE]},
    "three turns": {
        "messages": [
            said("user", " OTHER: assistant\n"),
            said("assistant", "\n ANSWER <b>caf\u00e9</b> & \U0001f600 "),
            said("user", "OTHER \u65e5\u672c"),
            said("assistant", "ANSWER assistant"),
            _TWO,
            _DONE,
        ]
    },
    "system": {"messages": [said("system", "OTHER rules"), _ONE, _DONE, _TWO, _DONE]},
    "ends with a question": {"messages": [_ONE, _DONE, _TWO]},
    "thinking in the text": {
        "messages": [_ONE, said("assistant", "<think>\nhm\n</think>\n\nANSWER one")] * 2
    },
    "thinking in a field": {"messages": [_ONE, _DONE | {"reasoning_content": "hm"}] * 2},
    "a call": {
        "messages": [_ONE, said("assistant", "", tool_calls=[call("weather", 1, city="ANSWER")])],
        "tools": _TOOLS,
    },
    "calls and results": {
        "messages": [
            _ONE,
            said("assistant", "", tool_calls=[call("weather", 1, city="ANSWER", days=3)]),
            result("weather", 1, "OTHER sunny"),
            said("assistant", "", tool_calls=[call("clock", 2, zone=1.5, city="ANSWER")]),
            result("clock", 2, '{"time": "OTHER"}'),
            _DONE,
            _TWO,
            _DONE,
        ],
        "tools": _TOOLS,
    },
    "two calls at once": {
        "messages": [
            _ONE,
            said(
                "assistant",
                "Let me see.",
                tool_calls=[call("weather", 1, city="ANSWER"), call("clock", 2, city="ANSWER")],
            ),
            result("weather", 1, "OTHER sunny"),
            result("clock", 2, "OTHER noon"),
            _DONE,
        ],
        "tools": _TOOLS,
    },
}

# A small template with system turns, tools and calls, for tests that need no real one.
OWN = (
    "{% if tools %}<|system|>{{ tools | tojson }}<eos>{% endif %}"
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content | trim }}"
    "{% for call in m.tool_calls %}<call>{{ call.function | tojson }}{% endfor %}<eos>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def marked_text(folder, row):
    """Decode a row of an output without Transformers, with [ and ] around what is trained on."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer = tokenizer if IS_VERSION_0 else tokenizer.compile()
    pairs = zip(row["input_ids"], row["labels"], strict=True)
    text = ""
    for is_trained, run in groupby(pairs, lambda pair: pair[0] == pair[1]):
        own = tokenizer.decode([token for token, _ in run], skip_special_tokens=False)
        text += f"[{own}]" if is_trained else own
    return text
