"""Nothing in a past message is refused, and tools that are loaded later keep the cached prefix."""

import pytest
from openai.types.responses import ResponseToolSearchCall
from program import Program
from scripted_model import scripted_model
from serving import CHAT, GENERATE, MESSAGES, OLLAMA_CHAT, RESPONSES, events, serving, simple, user
from tiny_models import Tiny, edit_json

NOTE = "[image left out: this model reads only text]"
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}

# Like Qwen3.5's, it needs a question; like Qwen3-Coder's, each tool's properties.
FUSSY = """\
{%- for t in tools or [] %}{{ t.function.name + t.function.description }}
{%- for name, p in t.function.parameters.properties | items %}{{ p.keys() | join }}{% endfor %}
{%- endfor %}
{%- if not messages | selectattr('role', 'eq', 'user') | list %}{{ raise_exception('no query') }}
{%- endif %}
{%- for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}{% for c in m.tool_calls or [] %}<tool_call>
{{ {"name": c.function.name, "arguments": c.function.arguments} | tojson }}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}<|im_start|>assistant
"""


@pytest.fixture(scope="module")
def fussy(tmp_path_factory):
    folder = Tiny("qwen3").copy(tmp_path_factory.mktemp("fussy"))
    edit_json(folder / "tokenizer_config.json", chat_template=FUSSY)
    with serving(Program(tmp_path_factory.mktemp("home")), folder, "--ctx", 2048) as running:
        yield running


def prompt(server, messages, **fields):
    tokens = server.json("/tokenize", {"messages": messages} | fields)["tokens"]
    return server.json("/detokenize", {"tokens": tokens})["content"]


def counts(server, route, **fields):
    """The prompt's tokens, and how many of them were cached."""
    body = simple(route, tokens=1) | {"reasoning_effort": "none", "think": False} | fields
    reply = server.json(route, body | {"reasoning": {"effort": "none"}})
    if route in (OLLAMA_CHAT, GENERATE):
        return reply["prompt_eval_count"], reply["prompt_eval_cached_count"]
    usage = reply["usage"]
    if route == MESSAGES:
        cached = usage["cache_read_input_tokens"]
        return usage["input_tokens"] + cached, cached
    name = "input_tokens" if route == RESPONSES else "prompt_tokens"
    return usage[name], usage[name + "_details"]["cached_tokens"]


def called(arguments, name="look"):
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": arguments}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "No."}]


def used(result):
    return [
        user("Look."),
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "look"}]},
        user([{"type": "tool_result", "tool_use_id": "c1", "content": result}]),
    ]


@pytest.mark.parametrize("arguments", ['{"path": "half', "null", "[1]", [1], 5, None])
def test_a_broken_call_is_shown_without_arguments(server, arguments):
    assert prompt(server, [user("Go."), *called(arguments)]) == prompt(
        server, [user("Go."), *called("{}")]
    )


def test_a_past_picture_becomes_a_note_in_every_api(server):
    picture = [{"type": "image_url", "image_url": {"url": "data:,"}}]
    after = [{"role": "assistant", "content": "Oh."}, user("Well?")]
    assert prompt(server, [user(picture), *after]) == prompt(server, [user(NOTE), *after])
    # As agents pass on what a tool has read.
    assert NOTE in prompt(server, [user("Go."), *called("{}"), user(picture)])

    def output(content):
        call = {"type": "function_call", "call_id": "c1", "name": "look", "arguments": "{"}
        result = {"type": "function_call_output", "call_id": "c1", "output": content}
        return [user("Look."), call, result]

    image = {"type": "image", "source": {"type": "base64", "data": "AA=="}}
    for route, key, given, shown in [
        (MESSAGES, "messages", used([image]), used(NOTE)),
        (RESPONSES, "input", output([{"type": "input_image", "image_url": "x"}]), output(NOTE)),
        (OLLAMA_CHAT, "messages", [user("") | {"images": ["AA=="]}, *after], [user(NOTE), *after]),
    ]:
        length, _ = counts(server, route, **{key: shown})
        assert counts(server, route, **{key: given}) == (length, length - 1)


@pytest.mark.parametrize("kind", ["server_tool_use", "image_generation_call", "never_seen"])
def test_a_block_that_cannot_be_shown_becomes_a_note(server, kind):
    def history(content):
        return [user("Go."), {"role": "assistant", "content": content}, user("Well?")]

    for route, key, given in [
        (CHAT, "messages", history([{"type": kind}])),
        (MESSAGES, "messages", history([{"type": kind}])),
        (RESPONSES, "input", [user("Go."), {"type": kind, "id": "x"}, user("Well?")]),
    ]:
        length, _ = counts(server, route, **{key: history(f"[{kind} left out]")})
        assert counts(server, route, **{key: given}) == (length, length - 1)


def test_what_a_template_takes_for_granted_is_filled_in(server, fussy):
    compacted = [{"role": "system", "content": "Be tidy."}, *called("{}")]
    assert "Be tidy.<|im_end|>\n<|im_start|>user\nGo on." in prompt(fussy, compacted)
    assert "Go on." not in prompt(server, compacted)
    for tool in {}, {"description": "", "parameters": {"properties": {"a": True}}}:
        tools = [{"type": "function", "function": {"name": "clock"} | tool}]
        assert "clock" in prompt(fussy, [user("Go.")], tools=tools)


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    """A model that always calls edit, and then tool_search."""
    calls = [
        '<tool_call>\n{"name": "edit", "arguments": {"path": "a"}}\n</tool_call>\n',
        '<tool_call>\n{"name": "tool_search", "arguments": {"query": "b"}}\n</tool_call>',
    ]
    folder = scripted_model(tmp_path_factory.mktemp("caller"), calls)
    with serving(Program(tmp_path_factory.mktemp("home")), folder, "--ctx", 4096) as running:
        yield running


def test_a_deferred_tool_is_described_where_it_is_loaded(caller):
    look = {"name": "look", "input_schema": SCHEMA}
    edit = {"name": "edit", "description": "~" * 300, "input_schema": SCHEMA, "defer_loading": True}
    first, _ = counts(caller, MESSAGES, messages=[user("Look.")], tools=[look])
    found = used([{"type": "tool_reference", "tool_name": "edit"}] * 3)
    second, cached = counts(caller, MESSAGES, messages=found, tools=[edit, look])
    assert cached > first - 20 and first + 300 < second < first + 900

    forced = {"messages": found, "tools": [edit, look], "max_tokens": 9}
    assert caller.json(MESSAGES, forced)["content"][0]["input"] == {"path": "a"}

    hosted = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    listed, _ = counts(caller, MESSAGES, messages=[user("Look.")], tools=[edit, look, hosted])
    assert listed > first + 300


def test_the_clients_tool_search_makes_a_round_trip(caller):
    search = {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}}
    edit = {"type": "function", "name": "edit", "description": "~" * 300, "parameters": SCHEMA}
    first, _ = counts(caller, RESPONSES, input=[user("Go.")], tools=[search])
    call = {"type": "tool_search_call", "execution": "client", "call_id": "c1", "arguments": {}}
    output = {"type": "tool_search_output", "execution": "client", "call_id": "c1", "tools": [edit]}
    for loading in [call, output], [{"type": "additional_tools", "tools": [edit]}]:
        body = {"input": [user("Go."), *loading], "tools": [search]}
        second, cached = counts(caller, RESPONSES, **body)
        assert cached > first - 30 and second > first + 300

    stream = events(caller.raw(RESPONSES, body | {"stream": True}))
    edited, searched = (e["item"] for e in stream if e["type"] == "response.output_item.done")
    assert (edited["type"], edited["name"]) == ("function_call", "edit")
    assert ResponseToolSearchCall.model_validate(searched).arguments == {"query": "b"}
