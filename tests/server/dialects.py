"""One request and one reading of its reply, in each chat API, streamed or not."""

import json

from serving import CHAT, MESSAGES, RESPONSES, events, user

APIS = (CHAT, RESPONSES, MESSAGES)


def request(route, tools=(), forced=None, **more):
    """`tools` are OpenAI's functions; `forced` names the one that must be called."""
    if route == CHAT:
        body = {"messages": [user("Go.")], "max_tokens": 300}
        body["tools"] = [{"type": "function", "function": tool} for tool in tools]
        choice = {"type": "function", "function": {"name": forced}}
    elif route == RESPONSES:
        body = {"input": "Go.", "max_output_tokens": 300}
        body["tools"] = [{"type": "function", **tool} for tool in tools]
        choice = {"type": "function", "name": forced}
    else:
        body = {"messages": [user("Go.")], "max_tokens": 300}
        body["tools"] = [{**tool, "input_schema": tool["parameters"]} for tool in tools]
        choice = {"type": "tool", "name": forced}
    return body | ({"tool_choice": choice} if forced else {}) | more


def _parts_of_whole(route, value):
    if route == CHAT:
        message = value["choices"][0]["message"]
        yield "reasoning", message.get("reasoning_content")
        yield "content", message["content"]
        for call in message.get("tool_calls", []):
            yield "name", call["function"]["name"]
            yield "arguments", call["function"]["arguments"]
    for item in value.get("output", []) + value.get("content", []):
        if "name" in item:
            yield "name", item["name"]
            yield "arguments", item.get("arguments") or json.dumps(item["input"])
        else:
            kind = "content" if item["type"] in ("message", "text") else "reasoning"
            yield kind, item[item["type"]] if route == MESSAGES else item["content"][0]["text"]


def _parts_of_event(route, value):
    if route == CHAT:
        delta = (value["choices"] or [{"delta": {}}])[0]["delta"]
        yield "reasoning", delta.get("reasoning_content")
        yield "content", delta.get("content")
        for call in delta.get("tool_calls", []):
            yield "name", call["function"].get("name")
            yield "arguments", call["function"]["arguments"]
    elif route == MESSAGES:
        yield "name", value.get("content_block", {}).get("name")
        keys = {"reasoning": "thinking", "content": "text", "arguments": "partial_json"}
        yield from ((kind, value.get("delta", {}).get(key)) for kind, key in keys.items())
    elif value["type"] == "response.output_item.added":
        yield "name", value["item"].get("name")
    elif value["type"].endswith(".delta"):
        kinds = {"reasoning_text": "reasoning", "output_text": "content"}
        yield kinds.get(value["type"].split(".")[1], "arguments"), value["delta"]


def parts(server, route, body):
    """The reply as (kind, text), with one for each delta of a stream."""
    raw = server.raw(route, body)
    if body.get("stream"):
        found = (part for value in events(raw) for part in _parts_of_event(route, value))
    else:
        found = _parts_of_whole(route, json.loads(raw))
    return [(kind, text) for kind, text in found if text]


def reading(server, route, body, decode=json.loads):
    """The reasoning, the content, and each call's name and arguments."""
    texts, calls = {"reasoning": "", "content": ""}, []
    for kind, text in parts(server, route, body):
        if kind == "name":
            calls.append([text, ""])
        elif kind == "arguments":
            calls[-1][1] += text
        else:
            texts[kind] += text
    return texts["reasoning"], texts["content"], [(name, decode(text)) for name, text in calls]


def readings(server, tools=(), forced=None, **more):
    for route in APIS:
        for stream in (False, True):
            yield reading(server, route, request(route, tools, forced, stream=stream, **more))
