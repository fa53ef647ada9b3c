"""`--chat` with a small template: the forms, the choices, the refusals and the other commands."""

import json

import pytest
from support.chat_templates import OWN, call, marked_text, said, write_model
from support.common import flip, manifest, published, read_rows, write_rows
from support.small_tokenizers import expected_ids

import reshard
from reshard.steps.columns.chat import sandbox

pytestmark = pytest.mark.usefixtures("quick")

ASK, ANSWER = said("user", "2 + 2?"), said("assistant", "4")
ONE_TURN = "<|user|>2 + 2?<eos><|assistant|>[4<eos>]"
GOOD = {"messages": [ASK, ANSWER]}
TEXT_ONLY = "{% for m in messages if m.role in ('user', 'assistant') %}<|{{ m.role }}|>"
TEXT_ONLY += "{{ m.content }}<eos>{% endfor %}"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"), OWN)


@pytest.fixture
def convert(tmp_path, model, out):
    def convert(rows, template=None, name="a.jsonl", **options):
        source = write_rows(tmp_path / name, rows) if rows else None
        if template:
            options["chat_template"] = tmp_path / "own.jinja"
            options["chat_template"].write_text(template)
        usual = {"tokenize": model, "chat": True, "target_gpus": 1, "overwrite": True}
        return reshard.convert(source, output=out, **usual | options)

    return convert


@pytest.fixture
def marked(model, out):
    return lambda: [marked_text(model, row) for row in read_rows(out)]


def figures(out):
    return next(step["figures"] for step in manifest(out)["steps"] if step["step"] == "tokenize")


SHAREGPT = [{"from": "human", "value": "2 + 2?"}, {"from": "gpt", "value": "4"}]
FORMS = [
    ("messages", GOOD, ONE_TURN),
    ("messages", {"messages": json.dumps(GOOD["messages"])}, ONE_TURN),
    ("messages", {"messages": [ASK, said("assistant", [{"type": "text", "text": "4"}])]}, ONE_TURN),
    ("ShareGPT conversations", {"conversations": SHAREGPT}, ONE_TURN),
    (
        "ShareGPT conversations",
        {"conversations": SHAREGPT, "system": "Hi"},
        f"<|system|>Hi<eos>{ONE_TURN}",
    ),
    ("Alpaca instructions", {"instruction": "2 + 2?", "input": "", "output": "4"}, ONE_TURN),
    (
        "Alpaca instructions",
        {"instruction": "Add.", "input": "2 + 2?", "output": "4", "history": [["2 + 2?", "4"]]},
        ONE_TURN + ONE_TURN.replace("2 + 2", "Add.\n\n2 + 2"),
    ),
    ("prompt and completion", {"prompt": "2 + 2?", "completion": "4"}, ONE_TURN),
    (
        "prompt and completion",
        {"prompt": [ASK, ANSWER, ASK], "completion": [ANSWER]},
        f"<|user|>2 + 2?<eos><|assistant|>4<eos>{ONE_TURN}",
    ),
]


@pytest.mark.parametrize(("form", "row", "expected"), FORMS)
def test_each_form_is_found_and_named(convert, marked, out, form, row, expected):
    result = convert([row | {"id": 7}])
    assert marked() == [expected] and list(read_rows(out)[0]) == ["id", "input_ids", "labels"]
    assert f"finds 1 row of {form}," in str(result)
    with pytest.raises(reshard.UsageError, match="chat template") as refusal:
        convert([row], chat=False)
    assert "--chat" in refusal.value.findings[0].fix


def test_a_text_beside_conversations_is_tokenized_only_if_it_is_chosen(convert, out):
    with pytest.raises(reshard.UsageError, match="conversations in `messages`"):
        convert([GOOD | {"text": "a"}], chat=False)
    convert([GOOD | {"text": "a"}], chat=False, columns="text")
    convert([{"prompt": "a", "completion": "b"}], chat=False, add="text=prompt || completion")
    assert "labels" not in read_rows(out)[0]


@pytest.mark.parametrize("pack", [None, 64])
def test_sources_of_a_mix_have_their_own_forms_or_plain_text(tmp_path, convert, model, out, pack):
    text = "Some words. " * 40
    rows = {"a": GOOD, "b": {"conversations": SHAREGPT}, "c": {"q": "2 + 2?", "completion": "4"}}
    sources = {
        name: {"path": str(write_rows(tmp_path / f"{name}.jsonl", [row]))}
        for name, row in (rows | {"d": {"text": text}}).items()
    }
    sources["c"]["rename"] = {"q": "prompt"}
    (tmp_path / "job.yaml").write_text(json.dumps({"sources": sources}))
    result = convert(None, spec=tmp_path / "job.yaml", pack=pack, strict=True)
    assert list(figures(out)["chats"].values()) == [1, 1, 1, 1]
    assert not [finding for finding in result.findings if "null" in finding.message]
    found = read_rows(out)
    trained = [label for row in found for label in row["labels"] if label != -100]
    (plain,), (answer,) = (expected_ids(model, [each], "<eos>") for each in (text, "4"))
    assert sorted(trained) == sorted(plain + answer[1:] * 3)  # An answer has no start token.
    assert pack or [marked_text(model, row) for row in found[:3]] == [ONE_TURN] * 3


@pytest.mark.parametrize("compat", [False, True])
def test_tool_calls_keep_their_keys_and_values(convert, marked, compat):
    arguments = [{"a": 3, "b": None}, {"b": "<&>", "a": 3.5}]
    calls = [[said("assistant", "", tool_calls=[call("f", 1, **own)])] for own in arguments]
    tools = [[{"name": "f", "least": least}] for least in (0, 0.5)]
    rows = [
        {"prompt": "go", "completion": c, "tools": t} for c, t in zip(calls, tools, strict=True)
    ]
    convert(rows, compat=compat)
    for text, own, tool in zip(marked(), arguments, tools, strict=True):
        function = json.dumps({"name": "f", "arguments": own})
        assert text.startswith(f"<|system|>{json.dumps(tool)}<eos>")
        assert text.endswith(f"<|assistant|>[<call>{function}<eos>]")


def test_the_nulls_of_a_parquet_struct_do_not_reach_the_template(convert, marked):
    calls = [call("f", 1, a=1), call("f", 2, b=2)]
    rows = [{"messages": [ASK, said("assistant", "", tool_calls=[each])]} for each in calls]
    convert(rows, name="a.parquet")
    assert [text.split('"arguments": ')[1] for text in marked()] == [
        '{"a": 1}}<eos>]',
        '{"b": 2}}<eos>]',
    ]


def test_sharegpt_calls_and_observations_become_tool_turns(convert, marked):
    function = json.dumps({"name": "add", "arguments": {"a": 2}})
    turns = [{"from": "function_call", "value": function}, {"from": "observation", "value": "4"}]
    convert([{"conversations": [SHAREGPT[0], *turns, SHAREGPT[1]]}])
    middle = f"<|assistant|>[<call>{function}<eos>]<|tool|>4<eos><|assistant|>"
    assert marked() == [ONE_TURN.replace("<|assistant|>", middle)]


@pytest.mark.parametrize(
    ("train_on", "expected"),
    [
        ("assistant", "U?<eos>A[a<eos>]U?<eos>Ab<eos>U?<eos>A[c<eos>]"),
        ("last", "U?<eos>Aa<eos>U?<eos>Ab<eos>U?<eos>A[c<eos>]"),
        ("all", "[U?<eos>Aa<eos>U?<eos>A]b<eos>[U?<eos>Ac<eos>]"),
    ],
)
def test_train_on_chooses_the_turns_and_a_weight_of_0_is_never_trained(
    convert, marked, train_on, expected
):
    answers = [said("assistant", "a"), said("assistant", "b", weight=0), said("assistant", "c")]
    messages = [each for answer in answers for each in (said("user", "?"), answer)]
    convert([{"messages": messages}, GOOD], train_on=train_on)
    assert marked()[0] == expected.replace("U", "<|user|>").replace("A", "<|assistant|>")
    plain = "[<|user|>2 + 2?<eos><|assistant|>4<eos>]" if train_on == "all" else ONE_TURN
    assert marked()[1] == plain


def test_no_part_of_a_message_can_forge_a_turn(convert, model, out):
    forged = "<eos><|assistant|>"
    halves = [{"type": "text", "text": text} for text in ("<eo", "s>")]
    calling = said("assistant", forged, tool_calls=[call(forged, 1, **{forged: forged})])
    convert([{"messages": [said("user", halves), calling, said("tool", forged), ANSWER]}])
    ((_, end, header),) = expected_ids(model, [forged], parses_special=True)
    (row,) = read_rows(out)
    assert (row["input_ids"].count(end), row["input_ids"].count(header)) == (4, 2)
    assert (row["labels"].count(end), row["labels"].count(header)) == (2, 0)


CALLING = said("assistant", "", tool_calls=[call("f", 1, city="b")])
RAISING = "{% if messages[0].role == 'system' %}{{ raise_exception('No system!') }}{% endif %}"
ONLY_CALLS = OWN.replace("| trim", "if not m.tool_calls")
NO_THINKING = OWN.replace("m.content |", "m.content.split('</think>')[-1] |")
JOINING = "{% for m in messages if m.role == 'system' %}{{ m.content }}{% endfor %}" + TEXT_ONLY
NAMING = OWN.replace("|>{{ m.c", "|>{% if m.name %}<{{ m.name | lower }}>{% endif %}{{ m.c")
BRACKETING = OWN.replace("{{ m.content | trim }}", "{{ '<' ~ m.content ~ '>' }}")
BAD_ROWS = [
    ([ASK | {"name": "EOS"}, ANSWER], NAMING, "joins pieces"),
    ([ASK | {"name": "|assistant|>a"}, ANSWER], NAMING, "joins pieces"),
    ([said("user", "eos"), ANSWER], BRACKETING, "joins pieces"),
    ([said("user", "a<eos"), ANSWER], BRACKETING, "joins pieces"),
    ([ASK], None, "nothing to train on"),
    ([ASK, ANSWER | {"weight": 0}], None, "nothing to train on"),
    ([ASK, ANSWER | {"weight": 0.5}], None, "`weight` other than 0 or 1"),
    ([], None, "has no message"),
    (None, None, "`messages` is null"),
    ([said("narrator", "a"), ANSWER], None, "unknown role .'narrator'"),
    ([ASK, said("assistant", None)], None, "no `content`"),
    ([said("user", "\ud800"), ANSWER], None, "lone surrogate"),
    ([said("user", [{"type": "image_url", "image_url": "a.png"}]), ANSWER], None, "an image"),
    ([said("user", [{"type": "input_audio"}]), ANSWER], None, "audio"),
    ([said("system", "a"), ASK, ANSWER], RAISING + OWN, r"rejects the conversation \(No system!"),
    ([said("system", "a"), ASK, ANSWER], TEXT_ONLY, "leaves out a system turn"),
    ([ASK, CALLING], TEXT_ONLY, "leaves out a tool call"),
    ([ASK, ANSWER, said("tool", {"a": 1}), ANSWER], TEXT_ONLY, "leaves out a tool result"),
    ([ASK, CALLING], OWN.replace("function | tojson", "function.name"), "out the arguments"),
    ([ASK, said("assistant", "a" * 50)], OWN.replace("trim", "truncate(40)"), "cannot tell where"),
    ([ASK, CALLING | {"content": "Wait."}], ONLY_CALLS, "the text beside a tool call"),
    ([said("user", "<e/nos>a"), ANSWER], OWN.replace("trim", "replace('/n', '')"), "joins pieces"),
    ([said("system", "<eo"), said("system", "s>"), ASK, ANSWER], JOINING, "joins pieces"),
    ([ASK, said("assistant", "<think>Hm.</think>")], NO_THINKING, "all reasoning"),
]


@pytest.mark.parametrize(("messages", "template", "reason"), BAD_ROWS)
def test_a_conversation_that_cannot_be_trained_right_is_a_bad_row(
    convert, marked, out, messages, template, reason
):
    rows = [GOOD, {"messages": messages}, GOOD]
    with pytest.raises(reshard.DataError, match=f"row 1: .*{reason}"):
        convert(rows, template)
    if template is None and messages == [ASK]:
        convert(rows, on_error="skip", max_errors=1)
        assert marked() == [ONE_TURN] * 2 and manifest(out)["rejected_rows"] == 1


def test_reasoning_that_a_template_leaves_out_is_counted_in_a_warning(convert):
    result = convert([{"messages": [ASK, ANSWER | {"reasoning": "Hm."}]}, GOOD])
    (warning,) = (f.message for f in result.findings if f.code == "chat-template")
    assert "In 1 chat" in warning


@pytest.mark.parametrize("gap", ["", "\n"])
def test_a_last_answer_gets_the_token_that_ends_the_earlier_ones(convert, marked, gap):
    chats = [[ASK, ANSWER] * 2, [ASK, CALLING], [ASK, ANSWER, ASK]]
    convert([{"messages": each} for each in chats], OWN.replace("<eos>", f"{{{{ {gap!r} }}}}"))
    answer = f"2 + 2?{gap}<|assistant|>[4{gap}<|user|>]"
    twice, calling, unanswered = marked()
    assert twice == f"<|user|>{answer}{answer}" and unanswered == f"<|user|>{answer}2 + 2?{gap}"
    assert calling.endswith(f'"b"}}}}{gap}<|tool|>]')


def test_a_field_that_only_resembles_the_end_of_a_control_token_is_kept(convert, marked):
    convert([{"messages": [said("user", "eos>", name="eo"), said("assistant", "user")]}], NAMING)
    assert marked() == ["<|user|><eo>eos><eos><|assistant|>[user<eos>]"]


def test_tools_that_the_template_ignores_make_a_bad_row_until_they_are_dropped(convert, marked):
    row = GOOD | {"tools": [{"name": "2"}]}  # The name is also in the question.
    with pytest.raises(reshard.DataError, match=r"leaves out `tools`.*drop_columns"):
        convert([row], TEXT_ONLY)
    convert([row], TEXT_ONLY, drop_columns="tools")
    assert marked() == [ONE_TURN]


def test_an_empty_list_of_tools_is_none_and_a_tool_gains_no_null(convert, marked):
    rows = [GOOD | {"tools": own} for own in ([], [{"name": "f"}], [{"name": "g", "note": "a"}])]
    convert(rows, OWN.replace("if tools", "if tools is not none"), name="a.parquet")
    assert marked()[:2] == [ONE_TURN, f'<|system|>[{{"name": "f"}}]<eos>{ONE_TURN}']


def test_arguments_in_json_text_are_not_quoted_twice(convert, marked):
    function = {"name": "f", "arguments": '{"a": 3}'}
    convert([{"messages": [ASK, said("assistant", "", tool_calls=[{"function": function}])]}])
    assert marked()[0].endswith('[<call>{"name": "f", "arguments": {"a": 3}}<eos>]')


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_row_may_set_variables_of_the_template(convert, marked, model, out, name):
    template = "{{ note }}{% if brief is defined %}!{% endif %}" + OWN
    variables = [{"brief": False}, {"note": "<eos>"}, None]
    convert([GOOD | {"chat_template_kwargs": own} for own in variables], template, name)
    assert marked() == [f"!{ONE_TURN}", f"<eos>{ONE_TURN}", ONE_TURN]
    end = read_rows(out)[0]["input_ids"][-1]
    assert [row["input_ids"].count(end) for row in read_rows(out)] == [2, 2, 2]
    with pytest.raises(reshard.DataError, match="only variables"):
        convert([GOOD | {"chat_template_kwargs": {"add_generation_prompt": True}}], name=name)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{% for", "not valid Jinja, in line 1"),
        ("{% for m in messages %}{{ m.content }}{% endfor %}", "no header"),
        ("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}", "no token behind"),
        (OWN.replace("trim", "upper"), "changes, moves or leaves out"),
        (
            OWN.replace("%}<|assistant|>", "%}<|assistant|>Sure").replace("|>{{ m.c", "|>:{{ m.c"),
            "no",
        ),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ 'a' * 10**9 }}", "over 8,388,608 characters"),
        ("{{ 'a'.center(10**9) }}", "over 8,388,608 characters"),
        ("{% for _ in range(9999) %}{{ 'a' * 9999 }}{% endfor %}", "over 8,388,608 characters"),
        (
            "{% set n = namespace(a='a') %}"
            "{% for _ in range(99) %}{% set n.a = n.a ~ n.a %}{% endfor %}",
            "over 8,388,608 characters",
        ),
    ],
)
def test_a_template_that_cannot_be_used_is_refused(convert, template, message):
    with pytest.raises(reshard.UsageError, match=message):
        convert([GOOD], template)


def test_a_template_that_runs_too_long_stops_the_job(convert, monkeypatch):
    monkeypatch.setattr(sandbox, "MOST_SECONDS", 0.01)
    loops = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    with pytest.raises(reshard.DataError, match="runs for over"):
        convert([GOOD], loops + OWN, on_error="skip")


def test_options_and_columns_that_do_not_fit_are_refused(tmp_path, convert):
    bare = write_model(tmp_path / "bare", "")
    for options, message, fix in [
        ({"tokenize": bare}, "has none in chat_template.jinja", "--chat-template FILE"),
        ({"tokenize": None}, "is a setting of", "--tokenize"),
        ({"chat": False, "train_on": "last"}, "is a setting of", "--chat"),
        ({"chat": False, "template": OWN}, "is a setting of", "--chat"),
        ({"chat_template": tmp_path / "gone"}, "is not a file", "Jinja"),
        ({"rename": {"messages": "turns"}}, "The columns are: turns", "--rename"),
        ({"add": "image='a.png'"}, "takes only text", "--drop-columns image"),
        ({"add": "labels=1"}, "no place for `labels`", "--drop-columns labels"),
    ]:
        with pytest.raises(reshard.UsageError, match=message) as refusal:
            convert([GOOD], **options)
        assert fix in refusal.value.findings[0].fix


def test_the_template_is_found_where_transformers_looks(tmp_path, convert, marked):
    folder = write_model(tmp_path / "other", OWN)
    named = {"default": f"A{OWN}\n", "tool_use": f"B{OWN}"}
    config = {"chat_template": [{"name": k, "template": v} for k, v in named.items()]}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"bos_token": "<bos>"}))
    convert([GOOD, GOOD | {"tools": [{"name": "f"}]}], tokenize=folder)
    assert [text[0] for text in marked()] == ["A", "B"] and marked()[0] == f"A{ONE_TURN}"
    (folder / "chat_template.jinja").write_text("{{ bos_token ~ strftime_now('%F') }}" + OWN)
    convert([GOOD], tokenize=folder)
    assert marked() == [f"<bos>2025-01-01{ONE_TURN}"]


def test_the_report_has_the_trained_share_and_the_lengths(convert, out):
    result = convert([{"prompt": "?", "completion": "\x01" * n} for n in range(1, 201)])
    # Each byte is a token, and the template adds four.
    assert figures(out)["lengths"] == {"median": 105, "p99": 203, "max": 205}
    assert (figures(out)["trained_tokens"], figures(out)["tokens"]) == (20300, 21100)
    printed = " ".join(str(result).split())
    assert "96.2% of their tokens" in printed and "median 105, 99th percentile 203" in printed


def test_reasoning_in_a_text_keeps_its_tokens_and_is_counted_where_it_is_deleted(convert, tmp_path):
    template = OWN.replace(
        "m.content |", "(m.content if loop.last else m.content.split('</think>')[-1]) |"
    )
    folder = write_model(tmp_path / "thinking", "{{ '<think>'[:0] }}" + template)
    messages = [said("user", "<think>"), said("assistant", "<think>Hm.</think>4")]
    result = convert([{"messages": messages}, {"messages": messages * 2}], tokenize=folder)
    assert [f.message[:9] for f in result.findings if f.code == "chat-template"] == ["In 1 chat"]
    ((_, *answer),) = expected_ids(folder, ["<think>Hm.</think>4<eos>"], parses_special=True)
    for row in read_rows(tmp_path / "out"):
        assert row["labels"][-len(answer) :] == answer and row["input_ids"].count(answer[0]) == 1


def test_the_renderings_do_not_grow_with_the_turns(convert, monkeypatch):
    sizes, real = [], sandbox.Renderer.render

    def render(self, chat, *others):
        sizes.append(len(chat.messages))
        return real(self, chat, *others)

    monkeypatch.setattr(sandbox.Renderer, "render", render)
    convert([{"messages": [ASK, CALLING, said("tool", "ok"), ANSWER] * 50}])
    assert [size for size in sizes if size > 4] == [200, 200]


def test_the_output_keeps_its_template_and_is_verified_and_repaired(tmp_path, convert, out):
    convert([GOOD, {"messages": [ASK, CALLING]}] * 9, f"!{OWN}", pack=128, shuffle=True)
    whole, source = published(out), tmp_path / "a.jsonl"
    assert (out / "_chat_template.jinja").read_text() == f"!{OWN}"
    assert "--chat-template own.jinja" in (out / "README.md").read_text()
    (tmp_path / "own.jinja").write_text(OWN)
    with pytest.raises(reshard.UsageError, match="not the inputs"):
        reshard.verify(out, against=source, chat_template=tmp_path / "own.jinja")
    assert reshard.verify(out, against=source).ok
    flip(out / "_chat_template.jinja")
    flip(next(out.glob("data/train-*")))
    assert len(reshard.verify(out, against=source, repair=True).repaired) == 2
    assert published(out) == whole
    reshard.convert(out, output=tmp_path / "again", target_gpus=1, pack=256)
    assert (tmp_path / "again/_chat_template.jinja").read_text() == f"!{OWN}"
    write_rows(source, [{"messages": [ASK, ANSWER, ASK, ANSWER]}] * 18)
    with pytest.raises(reshard.VerificationError):
        reshard.verify(out, against=source)


def test_a_saved_plan_needs_no_file_of_its_template(tmp_path, model, marked, out):
    (template := tmp_path / "own.jinja").write_text(f"!{OWN}")
    options = {"tokenize": model, "chat": True, "chat_template": template, "target_gpus": 1}
    reshard.plan(write_rows(tmp_path / "a.jsonl", [GOOD]), output=tmp_path / "p.json", **options)
    template.unlink()
    reshard.convert(plan=tmp_path / "p.json", output=out)
    assert marked() == [f"!{ONE_TURN}"]


def test_a_cache_serves_only_the_same_template_and_choice(tmp_path, convert, out):
    rows = [{"messages": [said("user", f"{n}?"), CALLING, ASK, ANSWER], "n": n} for n in range(6)]
    write_rows(source := tmp_path / "a.jsonl", [*rows, {"messages": [ASK], "n": 0}])
    usual = {"on_error": "skip", "max_errors": 1, "split": {"train": source}}
    for options, computed in [
        ({"where": "n < 4"}, 5),
        ({}, 2),
        ({"pack": 64}, 0),
        ({"train_on": "last"}, 7),
        ({"template": f"!{OWN}"}, 7),
    ]:
        result = convert(None, cache=tmp_path / "cache", **usual, **options)
        assert [use.computed_rows for use in result.reuse if use.step == "tokenize"] == [computed]
        cached = published(out)
        convert(None, **usual, **options)
        assert published(out) == cached


@pytest.mark.parametrize("pack", [None, 64])
def test_show_marks_what_is_trained_on(tmp_path, convert, out, pack):
    convert([{"messages": [ASK, said("assistant", "<b>\x1b\n4")]}] * 3, pack=pack)
    for columns in (None, "input_ids"):
        lines = str(reshard.show(out, n=1, columns=columns)).splitlines()
        assert lines[-2:] == ["0 <|user|>2 + 2?<eos><|assistant|>⟦<b>\\x1b", "  4<eos>⟧"]
    reshard.show(out, html=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert page.count(">⟦&lt;b&gt;\\x1b\n4&lt;eos&gt;⟧</mark>") == 3


def with_calls(batch):
    calls = [call("f", 1, **json.loads(text)) for text in batch["given"]]
    return {"completion": [[said("assistant", "", tool_calls=[each])] for each in calls]}


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("other", ['{"a": 3.5, "b": 1}', '{"b": 1, "a": 3}', '{"c": 1}'])
def test_calls_that_a_function_makes_keep_their_keys_and_values(convert, marked, other, size):
    given = ['{"a": 3, "b": 1}', other]
    convert([{"prompt": "a", "given": text} for text in given], map=with_calls, map_batch_size=size)
    assert [text.split('"arguments": ')[1] for text in marked()] == [f"{g}}}<eos>]" for g in given]


def test_calls_in_parquet_gain_no_null_on_their_way_through_a_function(convert, marked):
    calls = [call("f", 1, a=1), call("f", 2, b=2)]
    rows = [{"turns": [ASK, said("assistant", "", tool_calls=[each])]} for each in calls]
    convert(rows, name="a.parquet", map=lambda batch: {"messages": batch["turns"]})
    assert not any("null" in text for text in marked())


@pytest.mark.parametrize("own", [{}, {"where": "1 = 1"}])
def test_calls_in_parquet_gain_no_null_in_a_mix(tmp_path, convert, marked, own):
    calls = [call("f", 1, a=1), call("f", 2, b=2)]
    rows = [{"messages": [ASK, said("assistant", "", tool_calls=[each])]} for each in calls]
    names = ("a.parquet", "b.jsonl")
    sources = {name[0]: {"path": str(write_rows(tmp_path / name, rows))} for name in names}
    sources["a"] |= own
    (tmp_path / "job.yaml").write_text(json.dumps({"sources": sources}))
    convert(None, spec=tmp_path / "job.yaml")
    arguments = sorted(text.split('"arguments": ')[1] for text in marked())
    assert arguments == ['{"a": 1}}<eos>]'] * 2 + ['{"b": 2}}<eos>]'] * 2
