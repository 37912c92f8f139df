"""Bad requests, limits, and who may ask."""

import copy
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import (
    CHAT,
    COMPLETIONS,
    ENDLESS,
    GENERATE,
    MESSAGES,
    OLLAMA_CHAT,
    RESPONSES,
    ROUTES,
    VAST,
    reply_text,
    serving,
    simple,
    until,
    user,
)

POSTS = (*ROUTES, MESSAGES + "/count_tokens", "/api/show", "/tokenize", "/detokenize")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"", "not valid JSON"),
        (b'{"a": 1', "not valid JSON"),
        (b'{"a": "b\\', "not valid JSON"),
        (b'{"a": 1,}', "not valid JSON"),
        (b"{'a': 1}", "not valid JSON"),
        (b"{} {}", "not valid JSON"),
        (b"{}\0", "not valid JSON"),
        (b'{"a": nan}', "not valid JSON"),
        (b'{"a": [-0.5E+3, 1.]}', "byte 16: the number"),
        (b'{"a": [0, 1e-07, 01.5]}', "byte 17: the number"),
        (b'{"a": "\n"}', "control character"),
        (b'{"a": "\xc0\x80"}', "UTF-8"),
        (b'{"temperature": NaN}', "NaN"),
        (b'{"a": [-Infinity]}', "Infinity"),
        (b"[]", "object"),
        (b"null", "object"),
        (b'{"a":' + b"[" * 64 + b"]" * 64 + b"}", "64"),
    ],
)
def test_malformed_json(server, body, reason):
    for path in POSTS:
        assert reason in server.refusal(400, path, body)


def test_nesting_up_to_the_limit_is_taken(server):
    assert server.json("/tokenize", b'{"content":"a","b":' + b"[" * 63 + b"1" + b"]" * 63 + b"}")


@pytest.mark.parametrize(
    ("route", "key", "value"),
    [
        (CHAT, "messages", "hi"),
        (CHAT, "messages", []),
        (CHAT, "temperature", "1"),
        (CHAT, "temperature", -1),
        (CHAT, "top_p", 1.5),
        (CHAT, "max_tokens", -2),
        (CHAT, "max_tokens", 1.5),
        (CHAT, "stream", "yes"),
        (CHAT, "stop", [1]),
        (CHAT, "stop", ["a"] * 65),
        (CHAT, "top_logprobs", 21),
        (CHAT, "n", 0),
        (CHAT, "logit_bias", {"277": 1}),
        (CHAT, "logit_bias", {"5": 101}),
        (CHAT, "stop_token_ids", [277]),
        (CHAT, "grammar", 'root ::= "yes"'),
        (CHAT, "guided_choice", "a"),
        (CHAT, "guided_regex", ["a+"]),
        (CHAT, "guided_json", "{"),
        (CHAT, "typical_p", 0.5),
        (CHAT, "min_tokens", 3),
        (CHAT, "no_repeat_ngram_size", 3),
        (CHAT, "adaptive_target", 0.5),
        (COMPLETIONS, "prompt", [277]),
        (COMPLETIONS, "prompt", [-1]),
        (COMPLETIONS, "prompt", ""),
        (COMPLETIONS, "prompt", None),
        (RESPONSES, "input", 5),
        (RESPONSES, "tool_choice", {"type": "allowed_tools"}),
        (RESPONSES, "previous_response_id", "resp_1"),
        (MESSAGES, "system", 5),
        (MESSAGES, "messages", [5]),
        (MESSAGES, "tool_choice", "auto"),
        (OLLAMA_CHAT, "options", []),
        (OLLAMA_CHAT, "format", "yaml"),
        (GENERATE, "suffix", "end"),
    ],
)
def test_a_bad_field_is_named(server, route, key, value):
    for stream in False, True:
        assert key in server.refusal(400, route, simple(route, stream=stream) | {key: value})


def places(value):
    """Every container within a value, with each of its keys."""
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


TOOL = {"name": "f", "description": "d", "parameters": {"type": "object"}}
TEXT = {"type": "text", "text": "a"}
CALLED = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "f"}}]}
CHAT_BODY = {
    "messages": [{"role": "system", "content": [TEXT]}, user("a"), CALLED, {"role": "tool"}],
    "tools": [{"type": "function", "function": TOOL}],
    "stop": ["a"],
}
RICH = {
    CHAT: CHAT_BODY | {"stream_options": {"include_usage": True}, "model": "m"},
    OLLAMA_CHAT: CHAT_BODY | {"think": True},
    GENERATE: {"system": "s", "context": [5], "raw": False},
    COMPLETIONS: {"prompt": [[5]], "logprobs": 1},
    MESSAGES: {
        "system": [TEXT],
        "messages": [
            user([{"type": "document", "source": {"type": "text", "data": "a"}}]),
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "t"},
                    {"type": "tool_use", "id": "c", "name": "f", "input": {}},
                ],
            },
            user([{"type": "tool_result", "tool_use_id": "c", "content": [TEXT]}]),
        ],
        "tools": [{"name": "f", "input_schema": {}}],
        "tool_choice": {"type": "auto", "disable_parallel_tool_use": True},
        "thinking": {"type": "enabled"},
    },
    RESPONSES: {
        "input": [
            user([TEXT]),
            {"type": "reasoning", "summary": [TEXT]},
            {
                "type": "custom_tool_call",
                "call_id": "c",
                "namespace": "n",
                "name": "f",
                "input": "",
            },
            {"type": "custom_tool_call_output", "call_id": "c", "output": [TEXT]},
        ],
        "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "f"}]}],
        "text": {"format": {"type": "text"}},
        "include": ["a"],
    },
}


@pytest.mark.parametrize("route", ROUTES)
def test_any_value_of_any_type_gets_an_answer(cli, model, route):
    body = copy.deepcopy(simple(route, tokens=1) | RICH[route])
    with serving(cli, model, "--max-tokens", 1) as server:
        server.raw(route, body)
        for holder, key in places(body):
            right = holder[key]
            for wrong in None, 1, "x", [None], {}:
                holder[key] = wrong
                assert server.ask(route, body).status in (200, 400), body
            holder[key] = right


def test_images_are_refused(server):
    image = {"type": "image", "source": {"type": "base64", "data": "AA=="}}
    for route, body in [
        (CHAT, {"messages": [user([{"type": "image_url", "image_url": {"url": "data:,"}}])]}),
        (RESPONSES, {"input": [user([{"type": "input_image", "image_url": "data:,"}])]}),
        (MESSAGES, {"messages": [user([image])]}),
        (OLLAMA_CHAT, {"messages": [user("a") | {"images": ["AA=="]}]}),
        (GENERATE, {"prompt": "a", "images": ["AA=="]}),
    ]:
        assert "image" in server.refusal(400, route, body)


def test_a_schema_keyword_that_cannot_be_enforced_is_named(server):
    schema = {"type": "object", "$dynamicRef": "#a"}
    for stream in False, True:
        body = simple(OLLAMA_CHAT, stream=stream) | {"format": schema}
        assert "$dynamicRef" in server.refusal(400, OLLAMA_CHAT, body)


@pytest.mark.parametrize("route", ROUTES)
def test_a_long_prompt_gets_both_counts(server, route):
    overhead = len(server.json("/tokenize", {"messages": [user("")]})["tokens"])
    body = simple(route, "\x01" * 3000, stream=True) | {"thinking": {"type": "enabled"}}
    count = 3000 + overhead * (route != COMPLETIONS)
    assert f"{count} tokens > 2048" in server.refusal(400, route, body)


def test_unknown_routes_and_methods(server):
    assert "moestream rm" in server.refusal(404, "/api/delete", {})
    assert "\ufffd" in server.refusal(404, "/%ff")
    server.refusal(404, "/page/../../etc/passwd")
    assert "POST" in server.refusal(405, MESSAGES)
    assert server.ask(MESSAGES).headers["Allow"] == "POST"
    assert server.ask("/health", {}).headers["Allow"] == "GET, HEAD"
    assert server.ask("/", method="HEAD").status == 200


def test_body_limits(cli, model):
    with serving(cli, model, "--max-body", "64K") as server:
        fitting = b'{"content": "a"}'.ljust(65536)
        assert server.json("/tokenize", fitting)["count"] == 1
        for path in CHAT, MESSAGES, GENERATE:
            assert "65536" in server.refusal(413, path, fitting + b" ")
        server.refusal(413, CHAT, b" " * (20 << 20))
        server.refusal(413, CHAT, iter([fitting, fitting]))  # chunked
        server.refusal(413, CHAT, b"", {"Content-Length": str(1 << 40)})  # and never sent
        # Short, but many times its size once parsed.
        assert "--max-body" in server.refusal(413, CHAT, b'{"a":[' + b"{}," * 20000 + b"{}]}")
        assert server.json("/tokenize", fitting)["count"] == 1


def test_memory_for_requests_is_shared_and_given_back(cli, model):
    heavy = ENDLESS | {"ballast": [{}] * 2200}
    with serving(cli, model, *VAST, "--max-body", "64K") as server:
        with server.sent(COMPLETIONS, heavy):
            server.wait_for(requests_running=1)
            assert "--max-body" in server.refusal(429, COMPLETIONS, heavy)
        server.wait_for(requests_abandoned_total=1)
        until(lambda: server.ask(COMPLETIONS, heavy | {"max_tokens": 1}).status == 200)


def test_large_requests_that_arrive_together_take_turns(cli, model):
    body = {"messages": [user("a b " * 100_000)]}
    with serving(cli, model, "--max-body", "512K") as server, ThreadPoolExecutor(3) as pool:
        for message in pool.map(lambda _: server.refusal(400, CHAT, body), range(3)):
            assert "too long" in message


def test_the_budget_holds_that_memory_back(cli, model):
    def process(*options):
        with serving(cli, model, *options) as server:
            return server.json("/status")["ram"]["process"]

    assert process("--max-body", "20M") - process("--max-body", "10M") > 100 << 20


def test_queue_limit(cli, model):
    with (
        serving(cli, model, *VAST, "--parallel", 1, "--max-queue", 1) as server,
        server.sent(COMPLETIONS, ENDLESS),
        server.sent(COMPLETIONS, ENDLESS),
    ):
        server.wait_for(requests_running=1, requests_waiting=1)
        for route in ROUTES:
            assert "queue" in server.refusal(429, route, simple(route, stream=True))
        assert server.ask(CHAT, simple(CHAT)).headers["Retry-After"]


def test_connection_limit(cli, model):
    with serving(cli, model, "--max-connections", 2) as server:
        with server.socket(), server.socket():
            assert "connections" in server.refusal(429, MESSAGES, simple(MESSAGES))
        until(lambda: server.ask("/status").status == 200)


@pytest.mark.parametrize("from_environment", [False, True])
def test_api_key(cli, model, from_environment):
    cli.env["MOESTREAM_API_KEY"] = "sesame" if from_environment else "overridden"
    with serving(cli, model, *([] if from_environment else ["--api-key", "sesame"])) as server:
        for path in POSTS:
            server.refusal(401, path, {})
        for path in "/v1/models", "/api/tags", "/api/version", "/metrics", "/status", "/nowhere":
            server.refusal(401, path)
        for wrong in "", "sesam", "sesamesesame", "Sesame", "overridden":
            server.refusal(401, "/status", headers={"Authorization": f"Bearer {wrong}"})
            server.refusal(401, "/status", headers={"x-api-key": wrong})
        server.raw(CHAT, simple(CHAT), {"Authorization": "Bearer sesame"})
        server.raw(MESSAGES, simple(MESSAGES), {"x-api-key": "sesame"})
        assert server.json("/health") == {"status": "ok"}
        assert server.raw("/") and server.raw("/page/chat.js")


def test_origins_and_hosts(cli, model):
    friend = "https://friend.test"
    with serving(cli, model, "--allow-origin", friend, "--allow-host", "box.test") as server:
        for host in "localhost", f"LOCALHOST:{server.port}", "[::1]:80", "box.test:8080":
            server.raw("/health", headers={"Host": host})
        for host in "other.test", "localhost.other.test", "127.0.0.1.other.test:80":
            assert "--allow-host" in server.refusal(403, "/health", headers={"Host": host})
        server.raw(CHAT, simple(CHAT), {"Origin": server.url})
        for origin in "null", "http://127.0.0.1:1", friend + ".other.test", "http://friend.test":
            assert "--allow-origin" in server.refusal(403, CHAT, simple(CHAT), {"Origin": origin})
            refused = server.ask(CHAT, headers={"Origin": origin}, method="OPTIONS")
            assert refused.status == 403 and "Access-Control-Allow-Origin" not in refused.headers
        asked = {"Origin": friend, "Access-Control-Request-Headers": "authorization"}
        granted = server.ask(CHAT, headers=asked, method="OPTIONS").headers
        assert granted["Access-Control-Allow-Origin"] == friend
        assert granted["Access-Control-Allow-Headers"] == "authorization"


def test_wrong_calls(cli, model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}" in cli.failure("serve", model, "--port", port)
    assert "--api-key" in cli.failure("serve", model, "--api-key", "", status=2)
    assert "least" in cli.failure("serve", model, "--port", 0, "--memory", "1M")


def test_origins_as_people_type_them(cli, model):
    allowed = ("--allow-origin", "vscode-webview://*", "--allow-origin", "http://localhost:3000/")
    with serving(cli, model, *allowed) as server:
        for origin in "vscode-webview://1a2b", "http://localhost:3000":
            server.raw("/v1/health", headers={"Origin": origin})
        server.refusal(403, "/health", headers={"Origin": "http://localhost:30000"})
        assert server.text(CHAT, simple(CHAT)) == reply_text(
            CHAT, server.raw("/chat/completions", simple(CHAT))
        )


def test_an_ollama_option_that_would_change_the_answer_is_named(server):
    body = simple(OLLAMA_CHAT) | {"options": {"typical_p": 0.5}}
    assert "typical_p" in server.refusal(400, OLLAMA_CHAT, body)
