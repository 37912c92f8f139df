"""Requests that between them reach every branch of the usual chat templates."""

import json

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "get_weather",
            "description": ' Météo <now> & "later"\n',
            "parameters": {
                "type": "object",
                "properties": {
                    "city": {"type": "string", "description": "It's 東京", "enum": ["a", "b'c"]},
                    "days": {"type": "integer", "minimum": 0, "maximum": 1e21, "default": 2.0},
                    "tags": {"type": "array", "items": {"type": "string"}, "default": None},
                    "exact": {"type": ["boolean", "null"], "default": True},
                },
                "required": ["city"],
                "additionalProperties": False,
            },
        },
    },
    {"type": "function", "function": {"name": "now", "description": "Time", "parameters": {}}},
]
ARGUMENTS = {"city": 'Zürich\n"Nord"', "days": 1.5e-7, "tags": ["é", {"a": None}], "exact": True}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def tool_round(content, encode):
    calls = [
        {"id": id_, "type": "function", "function": {"name": name, "arguments": encode(arguments)}}
        for id_, name, arguments in [
            ("call00001", "get_weather", ARGUMENTS),
            ("call00002", "now", {}),
        ]
    ]
    return [
        say("user", "Weather?"),
        say("assistant", content, tool_calls=calls, reasoning_content="\nLook it up.\n"),
        say("tool", '{"temp": 21}', tool_call_id="call00001"),
        say("tool", "noon", tool_call_id="call00002"),
    ]


SYSTEM = say("system", " Be brief. \n")
HELLO = say("user", "Hello")
TURNS = [HELLO, say("assistant", "Hi!"), say("user", "\u3000Grüße, 世界 😀\r\n{{ x }}\0\xa0")]

REQUESTS = {
    "one message": {"messages": [HELLO]},
    "empty text": {"messages": [say("system", ""), say("user", "")]},
    "turns": {"messages": TURNS},
    "system": {"messages": [SYSTEM, *TURNS]},
    "only a system message": {"messages": [SYSTEM]},
    "late system message": {"messages": [SYSTEM, *TURNS, SYSTEM]},
    "unknown role": {"messages": [HELLO, say("narrator", "Later")]},
    "no generation prompt": {"messages": TURNS[:2], "add_generation_prompt": False},
    "continued": {
        "messages": [HELLO, say("assistant", "Well, \u3000")],
        "continue_final_message": True,
    },
    "think block": {"messages": [HELLO, say("assistant", "<think>\nHm\n</think>\n\nHi"), HELLO]},
    "last think block": {"messages": [HELLO, say("assistant", "<think>Hm</think>Hi")]},
    "reasoning member": {"messages": [HELLO, say("assistant", "Hi", reasoning="Hm")]},
    "null members": {"messages": [HELLO, say("assistant", "Hi", tool_calls=None), HELLO]},
    "parts": {"messages": [say("system", parts("A")), say("user", parts("B ", "C"))]},
    "tools": {"messages": [HELLO], "tools": TOOLS},
    "no tools": {"messages": [HELLO], "tools": []},
    "system and tools": {"messages": [SYSTEM, HELLO], "tools": TOOLS},
    "calls": {"messages": tool_round("Checking.", dict), "tools": TOOLS},
    "calls answered": {
        "messages": [SYSTEM, *tool_round("", dict), say("assistant", "Warm."), HELLO],
        "tools": TOOLS,
    },
    "OpenAI calls": {"messages": tool_round(None, json.dumps), "tools": TOOLS},
    "OpenAI calls and parts": {
        "messages": [*tool_round(parts("On it."), json.dumps), say("user", parts("Thanks"))],
        "tools": TOOLS,
    },
    **{
        str(keywords): {"messages": TURNS, "chat_template_kwargs": keywords}
        for keywords in [
            {"enable_thinking": False, "thinking": False},
            {"enable_thinking": True, "thinking": True, "preserve_thinking": True},
            {"reasoning_effort": "low", "bos_token": "[start]"},
            {"reasoning_effort": "utmost"},
            {"documents": [{"doc_id": 1, "title": "T", "text": "Fact"}], "controls": {"a": [1]}},
        ]
    },
}
