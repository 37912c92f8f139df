"""Bodies as other programs write them, and the memory that schemas take."""

import hashlib
import json

import pytest
from ordinary import RARE, resaved
from scripted_model import scripted_model
from serving import CHAT, COMPLETIONS, RESPONSES, ROUTES, VAST, serving, simple

_OPTIONAL = """model stop stop_sequences seed top_p n tools tool_choice response_format logprobs
    system instructions stream_options metadata reasoning reasoning_effort thinking think text
    format suffix images chat_template_kwargs parallel_tool_calls"""
UNSAID = dict.fromkeys(_OPTIONAL.split())


@pytest.mark.parametrize("route", ROUTES)
def test_a_body_saved_on_windows_with_nulls(server, route):
    body = simple(route, RARE, top_k=3)
    assert server.text(route, resaved(UNSAID | body)) == server.text(route, body)


def test_escapes_in_a_custom_call(cli, tmp_path):
    call = json.dumps({"name": "patch", "arguments": {"input": RARE}})
    with serving(cli, scripted_model(tmp_path, ["<tool_call>", call, "</tool_call>"])) as server:
        body = {"input": "Go", "tools": [{"type": "custom", "name": "patch"}]}
        assert server.json(RESPONSES, body)["output"][0]["input"] == RARE


def test_grammars_count_against_the_memory_for_requests(cli, model):
    # Equal rules are stored once, so these have little in common.
    items = {"enum": [hashlib.sha256(b"%d" % i).hexdigest()[:18] for i in range(4096)]}
    schema = {"type": "array", "items": items, "minItems": 10**6}
    body = simple(CHAT, tokens=None)
    body["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
    with (
        serving(cli, model, *VAST, "--max-body", "512K") as server,
        server.sent(CHAT, body),
        server.sent(CHAT, body),
    ):
        server.wait_for(requests_running=2)
        assert "--max-body" in server.refusal(429, CHAT, body)
        assert server.text(COMPLETIONS, simple(COMPLETIONS))
