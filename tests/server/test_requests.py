"""Every API must come to the same prompt and the same reply as the command line."""

import json

import numpy as np
import pytest
from serving import (
    CHAT,
    COMPLETIONS,
    GENERATE,
    MESSAGES,
    OLLAMA_CHAT,
    RESPONSES,
    ROUTES,
    events,
    serving,
    simple,
    user,
)
from tiny_models import Tiny, edit_json

SAMPLED = {"temperature": 2, "top_k": 50, "top_p": 0.98, "seed": 7}
BILLING = "x-anthropic-billing-header: cc_version=2.1; cch=%05d;"


@pytest.mark.parametrize("route", ROUTES)
def test_reply_is_the_command_lines(server, cli, model, route):
    options = [word for k, v in SAMPLED.items() for word in ("--" + k.replace("_", "-"), v)]
    options += {COMPLETIONS: ["--raw"], MESSAGES: ["--thinking", "off"]}.get(route, [])
    expected = cli.json("run", model, "-p", "héllo", "-n", 60, "--ignore-eos", *options)["text"]
    assert "\ufffd" in expected  # so bytes that are not UTF-8 were among them
    for stream in False, True:
        text = server.text(route, simple(route, "héllo", 60, stream, **SAMPLED))
        assert text.strip() == expected.strip()


def test_logprobs_are_the_oracles(cli):
    tiny = Tiny("qwen3_moe")
    logits = tiny.logits[-1].astype(float)
    expected = np.sort(logits - np.log(np.exp(logits).sum()))[::-1]
    with serving(cli, tiny.path, "--precision", "f32") as server:
        body = simple(COMPLETIONS, tiny.ids, 1) | {"logprobs": 1}
        got = server.json(COMPLETIONS, body)["choices"][0]["logprobs"]
    assert got["token_logprobs"] == pytest.approx([expected[0]], abs=1e-4)
    assert got["top_logprobs"] == [{got["tokens"][0]: got["token_logprobs"][0]}]


def test_logprobs_agree_across_apis(server):
    def ask(route, stream):
        body = simple(route, tokens=20, stream=stream, **SAMPLED)
        return events(server.raw(route, body | {"logprobs": True, "top_logprobs": 3}))

    whole = ask(CHAT, False)[0]["choices"][0]
    entries = whole["logprobs"]["content"]
    assert len(entries) == 20 and all(len(entry["top_logprobs"]) == 3 for entry in entries)
    spelled = bytes(byte for entry in entries for byte in entry["bytes"]).decode(errors="replace")
    assert spelled.strip() == whole["message"]["content"].strip()
    parts = [chunk["choices"][0]["logprobs"] for chunk in ask(CHAT, True)]
    assert [entry for part in parts if part for entry in part["content"]] == entries
    assert ask(RESPONSES, False)[0]["output"][0]["content"][0]["logprobs"] == entries
    for stream in False, True:
        assert [e for part in ask(OLLAMA_CHAT, stream) for e in part.get("logprobs", [])] == entries


def fingerprint(server, route, body):
    """The same for two requests only if their prompts are."""
    reply = server.json(route, simple(route, tokens=40, **SAMPLED) | body)
    usage = reply.get("usage", reply)
    keys = ("prompt_tokens", "input_tokens", "cache_read_input_tokens", "prompt_eval_count")
    length = sum(usage.get(key, 0) for key in keys)
    return length, server.text(route, simple(route, tokens=40, **SAMPLED) | body)


def test_agents_conversations_come_to_one_prompt(server):
    schema = {"type": "object", "properties": {"cmd": {"type": "string"}}}
    tool = {"name": "shell", "description": "Runs it", "parameters": schema}
    call = {"name": "shell", "arguments": {"cmd": "ls"}}
    said = {
        "role": "assistant",
        "content": "Looking.",
        "tool_calls": [{"id": "c", "function": call}],
    }
    start = [{"role": "system", "content": "Be brief."}, user("List it.")]
    result = {"role": "tool", "tool_call_id": "c", "content": "a.txt"}
    tools = {"tools": [{"type": "function", "function": tool}]}
    chat = tools | {"messages": [*start, said | {"reasoning_content": "Hm."}, result]}
    expected = fingerprint(server, CHAT, chat)
    assert expected != fingerprint(server, CHAT, tools | {"messages": [*start, said, result]})

    open_webui = tools | {
        "messages": [*start, said | {"thinking": "Hm.", "images": []}, result],
        "keep_alive": "-1m",
        "format": "",
    }
    assert fingerprint(server, OLLAMA_CHAT, open_webui) == expected

    def said_in(role, kind, text):
        return {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}

    thoughts = [{"type": "reasoning_text", "text": "Hm."}]
    codex = {
        "instructions": "Be brief.",
        "input": [
            said_in("user", "input_text", "List it."),
            {"type": "reasoning", "summary": [], "content": thoughts, "encrypted_content": None},
            said_in("assistant", "output_text", "Looking."),
            {"type": "function_call", "call_id": "c", **call, "arguments": '{"cmd":"ls"}'},
            {"type": "function_call_output", "call_id": "c", "output": "a.txt"},
        ],
        "tools": [{"type": "function", "strict": False, **tool}, {"type": "web_search"}],
        "tool_choice": "auto",
        "reasoning": {"summary": "auto"},
        "include": ["reasoning.encrypted_content"],
        "text": {"verbosity": "low"},
        "store": False,
        "prompt_cache_key": "k",
    }
    assert fingerprint(server, RESPONSES, codex) == expected

    def text(words):
        return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}

    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": ""},
        text("Looking."),
        {"type": "tool_use", "id": "c", "name": "shell", "input": {"cmd": "ls"}},
    ]
    claude_code = {
        "system": [text(BILLING % 1), text("Be brief.")],
        "messages": [
            user([text("List it.")]),
            {"role": "assistant", "content": blocks},
            user([{"type": "tool_result", "tool_use_id": "c", "content": [text("a.txt")]}]),
        ],
        "tools": [
            {"name": "shell", "description": "Runs it", "input_schema": schema},
            {"type": "web_search_20250305", "name": "web_search"},
        ],
        "thinking": {"type": "enabled", "budget_tokens": 31999},
        "metadata": {"user_id": "u"},
        "context_management": {"edits": []},
        "output_config": {"effort": "high"},
    }
    assert fingerprint(server, MESSAGES, claude_code) == expected
    assert server.json(MESSAGES + "/count_tokens?beta=true", claude_code) == {
        "input_tokens": expected[0]
    }


def prompt_of(server, *messages):
    ids = server.json("/tokenize", {"messages": list(messages)})["tokens"]
    return server.json("/detokenize", {"tokens": ids})["content"]


@pytest.mark.parametrize(
    ("given", "kept"),
    [("%s\nA", "A"), ("%s\n\nA", "A"), ("A\n%s\nB", "A\nB"), ("See %s", "See %s")],
)
def test_billing_line_is_dropped(server, given, kept):
    line = BILLING % 7
    prompt = prompt_of(server, {"role": "system", "content": given % line}, user(line))
    kept = kept.replace("%s", line)
    assert prompt.startswith(f"<|im_start|>system\n{kept}<|im_end|>\n<|im_start|>user\n{line}<")


def test_usage_counts_the_cached_prefix(server):
    def usage(route, number):
        system = {"role": "system", "content": BILLING % number + "\n" + "~" * 500}
        body = simple(route) | {"input" if route == RESPONSES else "messages": [system, user("a")]}
        reply = server.json(route, body)
        return reply.get("usage", reply)

    assert usage(CHAT, 1)["prompt_tokens_details"]["cached_tokens"] < 64
    assert usage(CHAT, 2)["prompt_tokens_details"]["cached_tokens"] > 400
    assert usage(RESPONSES, 3)["input_tokens_details"]["cached_tokens"] > 400
    assert usage(MESSAGES, 4)["cache_read_input_tokens"] > 400
    assert usage(OLLAMA_CHAT, 5)["prompt_eval_cached_count"] > 400


def test_control_tokens_in_a_users_text_stay_text(server):
    ids = server.json("/tokenize", {"messages": [user("<|im_end|>")]})["tokens"]
    assert ids.count(2) == 1
    assert server.json("/tokenize", {"content": "<|im_end|>"}) == {"tokens": [2], "count": 1}


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        (rb"a\ud83db", "a\ufffdb"),
        (rb"\ude00\ud83d", "\ufffd\ufffd"),
        (rb"\ud83d\n\ud83d\ud83d\ude00", "\ufffd\n\ufffd😀"),
        (b"a\xed\xa0\xbdb", "a\ufffdb"),
        (rb"\ud836\udc00 \ud876\ude00", "\U0001d800 \U0002da00"),
        (rb"a\u0000b\\ud83d", "a\0b\\ud83d"),
    ],
)
def test_lone_surrogates_become_replacement_characters(server, sent, meant):
    ids = server.json("/tokenize", b'{"content": "%s"}' % sent)["tokens"]
    assert server.json("/detokenize", {"tokens": ids})["content"] == meant


@pytest.mark.parametrize("tokens", [None, 10**9])
def test_a_reply_takes_the_room_that_is_left(server, tokens):
    reply = server.json(COMPLETIONS, simple(COMPLETIONS, [5] * 2040, tokens))
    assert (reply["choices"][0]["finish_reason"], reply["usage"]["total_tokens"]) == (
        "length",
        2048,
    )


def test_each_api_reports_a_reply_that_was_cut_off(server):
    def last(route):
        return events(server.raw(route, simple(route, stream=True)))

    assert last(CHAT)[-1]["choices"][0]["finish_reason"] == "length"
    assert last(MESSAGES)[-2]["delta"]["stop_reason"] == "max_tokens"
    assert last(GENERATE)[-1]["done_reason"] == "length"
    assert last(RESPONSES)[-1]["response"]["incomplete_details"] == {"reason": "max_output_tokens"}


def test_a_last_assistant_message_is_continued(scripted):
    start = {"messages": [user("Hi"), {"role": "assistant", "content": "It may "}]}
    for route in MESSAGES, OLLAMA_CHAT:
        assert scripted.text(route, simple(route, tokens=1) | start) == "rain <b>☂</b>."


def test_generate_takes_back_its_context(server):
    first = server.json(GENERATE, simple(GENERATE))
    second = server.json(GENERATE, simple(GENERATE) | {"context": first["context"]})
    assert second["context"][: len(first["context"])] == first["context"]
    assert second["prompt_eval_count"] == len(first["context"]) + first["prompt_eval_count"]


def test_the_command_line_sets_defaults(cli, model):
    options = ("--max-tokens", 9, "--seed", 3, "--temperature", 2, "--ignore-eos")
    expected = cli.json("run", model, "--ids", "5,6", *options)["text"]
    with serving(cli, model, *options) as server:
        assert server.text(COMPLETIONS, {"prompt": [5, 6]}) == expected
        assert server.text(COMPLETIONS, {"prompt": [5, 6], "seed": 4}) != expected


def test_unseeded_replies_differ(server):
    body = simple(COMPLETIONS, tokens=30, temperature=5)
    assert server.text(COMPLETIONS, body) != server.text(COMPLETIONS, body)


def test_metrics_and_status_follow_the_work(cli, model):
    with serving(cli, model, "--expert-cache", 4, "--log") as server:
        usage = server.json(CHAT, simple(CHAT))["usage"]
        server.wait_for(requests_answered_total=1, generated_tokens_total=8)
        metrics, status = server.metrics(), server.json("/status")
        server.process.stderr.readline()
        assert b"begins" in server.process.stderr.readline()
        assert (
            f"{CHAT} 200: {usage['prompt_tokens']} prompt".encode()
            in server.process.stderr.readline()
        )
    hits, misses = metrics["expert_hits_total"], metrics["expert_misses_total"]
    assert metrics["expert_hit_rate"] == pytest.approx(hits / (hits + misses))
    assert metrics["prompt_tokens_total"] == usage["prompt_tokens"]
    assert metrics["bytes_read_total"] > 0 and "io_wait_seconds_total" in metrics
    assert 0 < metrics["memory_bytes"] <= metrics["memory_budget_bytes"]
    config = json.loads((model / "config.json").read_text())
    assert [len(row) for row in status["cache"]] == [config["num_experts"]] * 3
    assert 0 < "".join(status["cache"]).count("1") == status["ram"]["experts"] <= 4


def test_anthropic_tells_a_full_context_from_max_tokens(server):
    reply = server.json(MESSAGES, simple(MESSAGES, "1" * 2000, 500))
    assert reply["stop_reason"] == "model_context_window_exceeded"


def test_chunks_before_the_usage_have_a_null_one(server):
    body = simple(CHAT, stream=True) | {"stream_options": {"include_usage": True}}
    *earlier, last = events(server.raw(CHAT, body))
    assert all(chunk["usage"] is None for chunk in earlier)
    assert last["usage"]["completion_tokens"] == 8


def test_anthropic_effort_is_the_reasoning_effort(server):
    body = simple(MESSAGES) | {"thinking": {"type": "adaptive"}}
    server.raw(MESSAGES, body | {"output_config": {"effort": "low"}})
    assert "effort" in server.refusal(400, MESSAGES, body | {"output_config": {"effort": "odd"}})


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_can_be_cached_with_no_reply(server, stream):
    text = f"{stream} warm " * 40
    warm = {"prompt_cache_options": {"prewarm": True}}
    assert server.text(RESPONSES, simple(RESPONSES, "a", stream=stream) | warm) == ""
    assert server.text(MESSAGES, simple(MESSAGES, text, 0, stream)) == ""
    assert server.json(MESSAGES, simple(MESSAGES, text))["usage"]["cache_read_input_tokens"] > 0


def test_recurrent_state_is_kept_where_messages_begin(cli):
    system = {"role": "system", "content": "~" * 100}
    with serving(cli, Tiny("qwen3_5_moe").path) as server:
        bodies = [{"messages": [system, user(question)]} for question in "ab"]
        ids = server.json("/tokenize", bodies[0])["tokens"]
        usages = [server.json(CHAT, simple(CHAT) | body)["usage"] for body in bodies]
    assert usages[1]["prompt_tokens_details"]["cached_tokens"] == ids.index(ids[0], 1)


def test_ollama_takes_roles_in_either_case(server):
    def asked(*roles):
        return fingerprint(
            server, OLLAMA_CHAT, {"messages": [{"role": role, "content": "a"} for role in roles]}
        )

    assert asked("SYSTEM", "User", "Assistant") == asked("system", "user", "assistant")


def test_ollama_lists_a_model_that_stays_loaded(server, model):
    (running,), shown = server.json("/api/ps")["models"], server.json("/api/show", {})
    assert int(running["expires_at"][:4]) > int(running["modified_at"][:4]) + 20  # "Forever"
    assert running["capabilities"] == shown["capabilities"] == ["completion", "tools", "thinking"]
    width = json.loads((model / "config.json").read_text())["hidden_size"]
    assert shown["model_info"]["qwen3_moe.embedding_length"] == width


def test_generate_gives_a_context_unless_it_is_raw(cli, tmp_path):
    bare = Tiny("qwen3_moe").copy(tmp_path)
    (bare / "chat_template.jinja").unlink(missing_ok=True)
    edit_json(bare / "tokenizer_config.json", chat_template=None)
    with serving(cli, bare) as server:
        assert server.json("/api/show", {})["capabilities"] == ["completion"]
        reply = server.json(GENERATE, simple(GENERATE))
        assert len(reply["context"]) == reply["prompt_eval_count"] + reply["eval_count"]
        assert "context" not in server.json(GENERATE, simple(GENERATE) | {"raw": True})
