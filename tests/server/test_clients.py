"""The official clients, which check each reply against their own types."""

import json

import anthropic
import jsonschema
import ollama
import openai
import pytest
from serving import user

PLACE = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 8}, "metric": {"type": "boolean"}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = {"name": "weather", "description": "The forecast", "parameters": PLACE}
PATCH = {"name": "files__patch", "parameters": {"type": "object"}}
CHAT_TOOLS = [{"type": "function", "function": tool} for tool in (WEATHER, PATCH)]
ANTHROPIC_TOOLS = [{"name": t["name"], "input_schema": t["parameters"]} for t in (WEATHER, PATCH)]
QUESTION = [user("Will it rain?")]

# What the scripted model says.
THOUGHT, ANSWER = "Let me see.", "It may rain <b>☂</b>."
CALLS = [("weather", {"city": "Zürich"}), ("files__patch", {"input": "+a\n"})]

STRICT = {"api_key": "any", "max_retries": 0, "_strict_response_validation": True}
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def openai_client(server):
    return openai.OpenAI(base_url=server.url + "/v1", **STRICT)


def chat(server, stream, **request):
    with openai_client(server) as client:
        if not stream:
            return client.chat.completions.create(model="gpt", **request)
        # Its accumulator takes only tools that it could parse into classes.
        tools = {"tools": request.pop("tools")} if "tools" in request else {}
        with client.chat.completions.stream(
            model="gpt", stream_options={"include_usage": True}, extra_body=tools, **request
        ) as chunks:
            return chunks.get_final_completion()


def respond(server, stream, **request):
    with openai_client(server) as client:
        if not stream:
            return client.responses.create(model="gpt", **request)
        with client.responses.stream(model="gpt", **request) as source:
            events = list(source)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    response = events[-1].response
    done = [event.item for event in events if event.type == "response.output_item.done"]
    assert [item.id for item in done] == [item.id for item in response.output]
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert "".join(deltas) == response.output_text
    return response


def message(server, stream, **request):
    request = {"model": "claude", "max_tokens": 400} | request
    with anthropic.Anthropic(base_url=server.url, **STRICT) as client:
        if not stream:
            return client.messages.create(**request)
        with client.messages.stream(**request) as events:
            return events.get_final_message()


def ollama_chat(server, stream, **request):
    """The message and the last chunk."""
    reply = ollama.Client(server.url).chat("llama", stream=stream, **request)
    chunks = list(reply) if stream else [reply]
    assert [chunk.done for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    whole = ollama.Message(
        role="assistant",
        content="".join(chunk.message.content for chunk in chunks),
        thinking="".join(chunk.message.thinking or "" for chunk in chunks),
        tool_calls=[call for chunk in chunks for call in chunk.message.tool_calls or []],
    )
    return whole, chunks[-1]


@streamed_or_not
def test_openai_tool_round_trip(scripted, stream):
    first = chat(scripted, stream, messages=QUESTION, tools=CHAT_TOOLS)
    said = first.choices[0].message
    assert (said.reasoning_content, said.content) == (THOUGHT, ANSWER)
    assert [(c.function.name, json.loads(c.function.arguments)) for c in said.tool_calls] == CALLS
    assert first.choices[0].finish_reason == "tool_calls"
    results = [{"role": "tool", "tool_call_id": c.id, "content": "ok"} for c in said.tool_calls]
    history = [*QUESTION, said.model_dump(), *results]
    second = chat(scripted, stream, messages=history, tools=CHAT_TOOLS)
    assert second.usage.prompt_tokens > first.usage.total_tokens


@streamed_or_not
def test_responses_tool_round_trip(scripted, stream):
    files = {"type": "namespace", "name": "files", "description": ""}
    tools = [
        {"type": "function", "strict": False, **WEATHER},
        files | {"tools": [{"type": "custom", "name": "patch"}]},
        {"type": "web_search"},
    ]
    first = respond(scripted, stream, input=QUESTION, tools=tools)
    thought, _, call, custom = first.output
    assert (thought.content[0].text, first.output_text) == (THOUGHT, ANSWER)
    assert (call.type, call.name, json.loads(call.arguments)) == ("function_call", *CALLS[0])
    assert (custom.type, custom.namespace, custom.name) == ("custom_tool_call", "files", "patch")
    assert custom.input == "+a\n"
    assert first.status == "completed" and first.usage.output_tokens_details.reasoning_tokens
    results = [
        {"type": f"{c.type}_output", "call_id": c.call_id, "output": "ok"} for c in (call, custom)
    ]
    second = respond(scripted, stream, input=[*QUESTION, *first.output, *results], tools=tools)
    assert second.usage.input_tokens > first.usage.total_tokens


@streamed_or_not
def test_anthropic_tool_round_trip(scripted, stream):
    options = {"tools": ANTHROPIC_TOOLS, "thinking": {"type": "adaptive"}}
    first = message(scripted, stream, messages=QUESTION, **options)
    thought, text, *calls = first.content
    assert (thought.thinking, text.text) == (THOUGHT, ANSWER)
    assert [(call.name, call.input) for call in calls] == CALLS
    assert first.stop_reason == "tool_use"
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "ok"} for call in calls]
    history = [*QUESTION, {"role": "assistant", "content": first.content}, user(results)]
    usage = message(scripted, stream, messages=history, **options).usage
    with anthropic.Anthropic(base_url=scripted.url, **STRICT) as client:
        counted = client.messages.count_tokens(model="claude", messages=history, **options)
    assert counted.input_tokens == usage.input_tokens + usage.cache_read_input_tokens


def test_anthropic_thinks_only_when_asked(scripted):
    reply = message(scripted, False, messages=QUESTION, stop_sequences=["rain"])
    assert [(block.type, block.text) for block in reply.content] == [("text", "It may ")]
    assert (reply.stop_reason, reply.stop_sequence) == ("stop_sequence", "rain")


@streamed_or_not
def test_ollama_tool_round_trip(scripted, stream):
    said, first = ollama_chat(scripted, stream, messages=QUESTION, tools=CHAT_TOOLS, think=True)
    assert (said.thinking, said.content) == (THOUGHT, ANSWER)
    assert [(call.function.name, call.function.arguments) for call in said.tool_calls] == CALLS
    results = [{"role": "tool", "tool_name": name, "content": "ok"} for name, _ in CALLS]
    history = [*QUESTION, said, *results]
    _, second = ollama_chat(scripted, stream, messages=history, tools=CHAT_TOOLS)
    assert second.prompt_eval_count > first.prompt_eval_count + first.eval_count


@streamed_or_not
def test_structured_output(server, stream):
    form = {"name": "place", "schema": PLACE, "strict": True}
    common = {"messages": QUESTION}
    replies = [
        chat(server, stream, **common, response_format={"type": "json_schema", "json_schema": form})
        .choices[0]
        .message.content,
        respond(
            server, stream, input="Where?", text={"format": {"type": "json_schema", **form}}
        ).output_text,
        message(
            server,
            stream,
            **common,
            output_config={"format": {"type": "json_schema", "schema": PLACE}},
        )
        .content[-1]
        .text,
        ollama_chat(server, stream, **common, format=PLACE)[0].content,
    ]
    for reply in replies:
        jsonschema.validate(json.loads(reply), PLACE)


@streamed_or_not
def test_a_random_model_makes_the_call_that_is_forced(server, stream):
    named = {"type": "function", "function": {"name": "weather"}}
    first = chat(server, stream, messages=QUESTION, tools=CHAT_TOOLS, tool_choice=named)
    second = respond(
        server,
        stream,
        input="Will it rain?",
        tools=[{"type": "function", "strict": False, **WEATHER}],
        tool_choice={"type": "function", "name": "weather"},
    )
    for call in first.choices[0].message.tool_calls[0].function, second.output[-1]:
        assert call.name == "weather"
        jsonschema.validate(json.loads(call.arguments), PLACE)
    one = {"type": "any", "disable_parallel_tool_use": True}
    third = message(server, stream, messages=QUESTION, tools=ANTHROPIC_TOOLS[:1], tool_choice=one)
    assert third.stop_reason == "tool_use"
    jsonschema.validate(third.content[-1].input, PLACE)


@pytest.mark.filterwarnings("ignore:deprecated")
def test_listing_and_plain_completion(scripted):
    with openai_client(scripted) as client:
        assert [model.id for model in client.models.list()] == ["copy"]
        assert client.models.retrieve("a/b").id == "copy"
        reply = client.completions.create(model="any", prompt="Hi", max_tokens=2, echo=True)
        assert (reply.choices[0].text, reply.model) == ("Hi<think>Let me ", "any")
    with anthropic.Anthropic(base_url=scripted.url, **STRICT) as client:
        assert [model.id for model in client.models.list()] == ["copy"]
    client = ollama.Client(scripted.url)
    assert [model.model for model in client.list().models + client.ps().models] == ["copy"] * 2
    assert client.show("any").modelinfo["qwen3.context_length"] > 0
    assert client.generate("any", "").done_reason == "load"
    assert (
        client.generate("any", "Hi", think=False, options={"stop": ["rain"]}).response == "It may "
    )
