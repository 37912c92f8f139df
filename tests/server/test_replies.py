"""Scripted replies through the server: streamed arguments, strict tools, budgets and stops."""

import contextlib
import json

import pytest
from dialects import APIS, parts, reading, readings, request
from program import Program
from scripted_model import scripted_model
from serving import CHAT, MESSAGES, OLLAMA_CHAT, RESPONSES, serving, user

# It has no switch for its reasoning.
THINKER = "{{ messages[-1].content }}<|im_start|>assistant\n<think>\n"
SCHEMA = {"type": "object", "properties": {"n": {"enum": [7]}}, "required": ["n"]}
STRICT = {"name": "order", "strict": True, "parameters": SCHEMA | {"additionalProperties": False}}
SAVE = {"name": "save", "parameters": {"type": "object"}}
LINES = [f"line {n} of a long file\\n" for n in range(12)]
OPENING = '<tool_call>\n{"name": "save", "arguments": {"input": "'
SCRIPT = [*LINES[:6], "and so on, for a while", *LINES[6:]]
WRITTEN = "".join(SCRIPT).replace("\\n", "\n")


@contextlib.contextmanager
def saying(tmp_path, pieces, *options, **script):
    with serving(Program(tmp_path), scripted_model(tmp_path, pieces, **script), *options) as server:
        yield server


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    pieces = [OPENING, *SCRIPT, '"}}\n</tool_call>']
    with saying(tmp_path_factory.mktemp("writer"), pieces) as server:
        yield server


@pytest.mark.parametrize("route", APIS)
def test_arguments_are_streamed_as_they_are_written(writer, route):
    found = parts(writer, route, request(route, [SAVE], stream=True))
    assert [kind for kind, _ in found] == ["name"] + ["arguments"] * (len(found) - 1)
    assert len(found) > 10
    assert json.loads("".join(text for _, text in found[1:])) == {"input": WRITTEN}


def test_a_custom_tool_s_input_is_streamed(writer):
    body = {"input": "Go.", "tools": [{"type": "custom", "name": "save"}], "stream": True}
    deltas = [text for kind, text in parts(writer, RESPONSES, body) if kind == "arguments"]
    assert len(deltas) > 1 and "".join(deltas) == WRITTEN


def test_a_call_that_is_cut_off_is_never_completed(writer):
    limits = {"max_tokens": 6, "max_output_tokens": 6}
    unfinished = '{"input": "' + "".join(LINES[:5])
    for route in APIS:
        for stream in (False, True):
            body = request(route, [SAVE], stream=stream, **limits)
            arguments = "{}" if route == MESSAGES and not stream else unfinished
            assert reading(writer, route, body, str) == ("", "", [("save", arguments)])
    item = writer.json(RESPONSES, request(RESPONSES, [SAVE], **limits))["output"][0]
    assert item["status"] == "incomplete"
    body = request(CHAT, [SAVE], stream=False, options={"num_predict": 6})
    message = writer.json(OLLAMA_CHAT, body)["message"]
    assert message["content"].startswith(OPENING) and "tool_calls" not in message


def test_stop_strings_do_not_cut_a_call(writer):
    assert reading(writer, CHAT, request(CHAT, [SAVE], stop="line"))[2] == [
        ("save", {"input": WRITTEN})
    ]


@pytest.mark.parametrize(
    "pieces",
    [
        ["<tool_call>", '\n{"name": "order", "arguments": {"n": "few"}}\n', "</tool_call>"],
        ['<tool_call>{"id":"1","name":"order","arguments":', '{"n":"few"}}', "</tool_call>"],
        ['<tool_call>{"', 'arguments": {"n": "few"}, "name": "order"}', "</tool_call>"],
    ],
    ids=["as taught", "in another spelling", "name last"],
)
def test_a_strict_tool_s_arguments_fit(tmp_path, pieces):
    with saying(tmp_path, pieces) as server:
        for route in APIS:
            calls = reading(
                server, route, request(route, [STRICT], parallel_tool_calls=False), str
            )[2]
            assert json.loads(calls[0][1]) == {"n": 7}
        lax = STRICT | {"strict": False}
        assert reading(server, CHAT, request(CHAT, [lax]))[2] == [("order", {"n": "few"})]


def test_a_strict_tool_leaves_the_rest_of_a_reply_free(tmp_path):
    shown = '`<tool_call>{"name": "order", "arguments": {"n": 1}}</tool_call>`'
    pieces = ["Not ", shown, "\n<tool_call>", '\n{"name": "save", "arguments": {"x": [', "1]}}"]
    with saying(tmp_path, pieces) as server:
        for found in readings(server, [STRICT, SAVE]):
            assert found == ("", "Not " + shown, [("save", {"x": [1]})])


def test_a_strict_call_that_is_right_is_delivered_however_it_came(tmp_path):
    with saying(tmp_path, ['<tool_call>{"arguments": {"n": 7}, "name": "order"}']) as server:
        assert reading(server, CHAT, request(CHAT, [STRICT]))[2] == [("order", {"n": 7})]


def test_a_strict_call_that_cannot_be_held_is_refused(tmp_path):
    with saying(tmp_path, ['<tool_call>{"name": "order", "arguments": {"n": 1}}']) as server:
        assert "strict tool 'order'" in server.refusal(400, CHAT, request(CHAT, [STRICT]))


PONDERING = ["First. ", "Second. ", "Third. ", "</think>", "Twelve, ", "Second thoughts"]


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    with saying(tmp_path_factory.mktemp("thinker"), PONDERING, template=THINKER) as server:
        yield server


@pytest.mark.parametrize(
    "budget",
    [
        {"thinking": {"type": "enabled", "budget_tokens": 2}},
        {"reasoning": {"max_tokens": 2}},
        {"thinking_budget": 2},
    ],
)
def test_a_budget_closes_the_reasoning(thinker, budget):
    for found in readings(thinker, **budget):
        assert found == ("First. Second.", "Twelve, Second thoughts", [])


@pytest.mark.parametrize(
    "off",
    [
        {"enable_thinking": False},
        {"think": False},
        {"thinking": {"type": "disabled"}},
        {"reasoning": {"effort": "none"}},
        {"reasoning": {"enabled": False}},
        {"reasoning_effort": "none"},
        {"thinking_budget": 0},
    ],
    ids=str,
)
def test_thinking_is_off_even_without_a_switch(thinker, off):
    # The prompt then ends with the closing mark, which is where the script goes on.
    for route in APIS:
        assert reading(thinker, route, request(route, **off)) == ("", "Twelve, Second thoughts", [])


def test_stop_strings_apply_to_the_answer(thinker):
    for stream in (False, True):
        body = request(CHAT, stop=["Second", "think"], stream=stream)
        assert reading(thinker, CHAT, body) == ("First. Second. Third.", "Twelve, ", [])
    reply = thinker.json(MESSAGES, request(MESSAGES, stop_sequences=["Second"]))
    assert (reply["stop_reason"], reply["stop_sequence"]) == ("stop_sequence", "Second")


def test_only_a_finished_turn_answers_from_its_reasoning(tmp_path):
    with saying(tmp_path, ["It is ", "four."], template=THINKER) as server:
        assert all(found == ("It is four.",) * 2 + ([],) for found in readings(server))
        assert reading(server, CHAT, request(CHAT, max_tokens=1)) == ("It is", "", [])


def test_the_server_s_defaults_and_template(tmp_path):
    (tmp_path / "own.jinja").write_text(THINKER)
    options = (
        "--chat-template",
        tmp_path / "own.jinja",
        "--thinking",
        "off",
        "--thinking-budget",
        1,
    )
    with saying(tmp_path, PONDERING, *options) as server:
        for asked, reasoning in [
            ({}, ""),
            ({"reasoning_effort": "low"}, "First."),
            ({"thinking_budget": 2}, "First. Second."),
        ]:
            assert reading(server, CHAT, request(CHAT, **asked))[0] == reasoning


def test_tools_are_refused_for_calls_that_cannot_be_read(tmp_path):
    template = (
        "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls or [] %}"
        "{{ c.function.name }} with {{ c.function.arguments.values() | join(' ') }}"
        "{% endfor %}{% endfor %}"
    )
    with saying(tmp_path, ["Fine."], template=template) as server:
        assert "'tools' cannot be used" in server.refusal(400, CHAT, request(CHAT, [SAVE]))
        assert server.text(CHAT, {"messages": [user("Go.")]}) == "Fine."


def test_channels_with_special_tokens(tmp_path):
    template = (
        "{# <|channel|>analysis<|message|> #}{% for m in messages %}<|start|>{{ m.role }}"
        "<|message|>{{ m.content }}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
    )
    final = "<|start|>assistant<|channel|>final<|message|>"
    pieces = [
        "<|channel|>analysis<|message|>",
        "One ",
        "two ",
        "<|end|>",
        final,
        "Yes.",
        "<|return|>",
        "More",
    ]
    with saying(tmp_path, pieces, template=template, special=("<|end|>", "<|return|>")) as server:
        for asked, reasoning in [
            ({}, "One two"),
            ({"thinking_budget": 1}, "One"),
            ({"think": False}, ""),
        ]:
            assert reading(server, CHAT, request(CHAT, stop="<|", **asked)) == (
                reasoning,
                "Yes.",
                [],
            )
