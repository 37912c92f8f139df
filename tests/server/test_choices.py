"""Several choices, scoring a prompt, stored responses, and fill-in-the-middle."""

import json

import numpy as np
import pytest
from serving import CHAT, COMPLETIONS, GENERATE, RESPONSES, events, serving, simple, user
from tiny_models import Tiny, edit_json


def test_each_choice_is_what_its_own_request_gives(server):
    prompts = ["~" * 200, [5, 6, 7]]
    body = simple(COMPLETIONS, prompts, temperature=1, seed=7) | {"n": 2, "logprobs": 1}
    together = server.json(COMPLETIONS, body)
    alone = [
        server.json(COMPLETIONS, body | {"prompt": prompt, "n": 1, "seed": seed})["choices"][0]
        for prompt in prompts
        for seed in (7, 8)
    ]
    assert together["choices"] == [choice | {"index": i} for i, choice in enumerate(alone)]
    assert len({choice["text"] for choice in alone}) == 4
    assert together["usage"]["total_tokens"] == 203 + 4 * 8

    raw = server.raw(
        COMPLETIONS, body | {"stream": True, "stream_options": {"include_usage": True}}
    )
    *chunks, last = events(raw)
    assert raw.count(b"[DONE]") == 1 and last["usage"]["completion_tokens"] == 4 * 8
    assert len({chunk["id"] for chunk in chunks}) == 1
    for index, choice in enumerate(alone):
        pieces = [c["choices"][0] for c in chunks if c["choices"][0]["index"] == index]
        assert "".join(piece["text"] for piece in pieces) == choice["text"]
        assert pieces[-1]["finish_reason"] == "length"


def test_a_chats_choices_run_its_prompt_once(server):
    before = server.metrics()["cached_tokens_total"]
    reply = server.json(CHAT, simple(CHAT, "^" * 300, temperature=1) | {"n": 3})
    assert [choice["index"] for choice in reply["choices"]] == [0, 1, 2]
    assert server.metrics()["cached_tokens_total"] - before >= 2 * 256  # whole pages
    assert "limit is 128" in server.refusal(400, COMPLETIONS, {"prompt": ["a"] * 65, "n": 2})
    assert "prompt" in server.refusal(400, COMPLETIONS, {"prompt": ["a", 5], "stream": True})


@pytest.mark.parametrize("name", ["qwen3_moe", "qwen3_5_moe"])
def test_echo_gives_the_oracles_logprobs(cli, name):
    tiny = Tiny(name)
    ids = [int(token) for token in tiny.ids]
    expected = tiny.logits - np.logaddexp.reduce(tiny.logits.astype(float), axis=1, keepdims=True)
    body = simple(COMPLETIONS, [ids, ids[:5]], tokens=1) | {"echo": True, "logprobs": 1}
    with serving(cli, tiny.path, "--precision", "f32") as server:
        long, short = (c["logprobs"] for c in server.json(COMPLETIONS, body)["choices"])
        (bare,) = server.json(COMPLETIONS, body | {"prompt": "a b", "max_tokens": 0})["choices"]
    assert long["token_logprobs"][0] is None and long["top_logprobs"][0] is None
    given = expected[range(len(ids) - 1), ids[1:]]
    assert long["token_logprobs"][1:] == pytest.approx([*given, expected[-1].max()], abs=1e-3)
    best = [max(top.values()) for top in long["top_logprobs"][1:]]
    assert best == pytest.approx(expected.max(axis=1), abs=1e-3)
    assert short["token_logprobs"][:5] == long["token_logprobs"][:5]
    assert bare["text"] == "".join(bare["logprobs"]["tokens"]) == "a b"


def test_a_previous_response_is_its_input_and_output(scripted):
    first = scripted.json(RESPONSES, {"input": "Rain?", "instructions": "Be brief."})
    second = {"input": "And then?", "previous_response_id": first["id"], "stream": True}
    second = events(scripted.raw(RESPONSES, second))[-1]["response"]
    third = scripted.json(RESPONSES, {"input": "Ok.", "previous_response_id": second["id"]})
    whole = [user("Rain?"), *first["output"], user("And then?"), *second["output"], user("Ok.")]
    unstored = scripted.json(RESPONSES, {"input": whole, "store": False})
    length = third["usage"]["input_tokens"]
    assert unstored["usage"]["input_tokens"] == length
    assert unstored["usage"]["input_tokens_details"]["cached_tokens"] == length - 1
    assert third["store"] and not unstored["store"]
    scripted.refusal(400, RESPONSES, {"input": "a", "previous_response_id": unstored["id"]})


def test_the_least_recently_used_response_is_forgotten(cli, model):
    def store(**fields):
        return server.ask(
            RESPONSES, simple(RESPONSES, [user("a") | {"id": "x" * 1500}], 1) | fields
        )

    with serving(cli, model, "--max-body", "2K") as server:
        oldest, used = (json.loads(store().data)["id"] for _ in range(2))
        assert store(previous_response_id=oldest, store=False).status == 200
        store()
        assert store(previous_response_id=oldest, store=False).status == 200
        assert store(previous_response_id=used, store=False).status == 400


def test_every_spelling_of_a_gap_gives_the_same_prompt(cli, tmp_path):
    folder = Tiny("qwen3").copy(tmp_path)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    marks = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>"]
    added, first = tokenizer["added_tokens"], len(tokenizer["model"]["vocab"])
    added += [added[0] | {"id": first + i, "content": mark} for i, mark in enumerate(marks)]
    edit_json(folder / "tokenizer.json", added_tokens=added)
    gap = "<|fim_prefix|>def f(<|fim_suffix|>):<|fim_middle|>"
    with serving(cli, folder) as server:
        expected = server.text(COMPLETIONS, simple(COMPLETIONS, gap))
        for route in COMPLETIONS, GENERATE:
            assert server.text(route, simple(route, "def f(") | {"suffix": "):"}) == expected
        body = simple(COMPLETIONS, "f(") | {"input_prefix": "def ", "input_suffix": "):"}
        assert server.json("/infill", body)["content"] == expected
        pieces = events(server.raw("/infill", body | {"stream": True}))
        assert "".join(p["content"] for p in pieces) == expected and pieces[-1]["stop"]

        files = {"input_extra": [{"filename": "a.py", "text": "x\n"}]}
        with_file = simple(COMPLETIONS, "<|file_sep|>a.py\nx\n<|file_sep|>file\n" + gap)
        assert server.json("/infill", body | files)["content"] == server.text(
            COMPLETIONS, with_file
        )
        next_file = {"logit_bias": {str(first + 3): 100}, "ignore_eos": False}
        assert server.json("/infill", body | next_file)["stop_type"] == "eos"
        assert "insert" in server.json("/api/show", {})["capabilities"]

        # What llama.vim sends as one types, and to have other files cached.
        editor = body | files | {"samplers": ["top_k", "top_p", "infill"], "n_indent": 4}
        editor |= {"stop": [], "t_max_prompt_ms": 500, "t_max_predict_ms": 1000, "id_slot": 0}
        assert server.json("/infill", editor)["stop"]
        warming = {"input_prefix": "", "input_suffix": "", "prompt": "", "n_predict": 0}
        assert server.json("/infill", editor | warming | {"samplers": []})["content"] == ""


@pytest.mark.parametrize(
    ("limit", "text", "kept"),
    [
        ({"n_indent": 2}, "a b\n  c d\n\t e\n f\n  g", "a b\n  c d\n\t e\n "),
        ({"n_indent": 2}, "a\n\n  b", "a\n"),
        ({"n_indent": 2}, "a\n   b\n", None),
        ({"n_indent": 0, "t_max_predict_ms": -1}, "a\nb\nc", None),
        ({"t_max_predict_ms": 1e-9}, "a b\nc\nd", "a b\n"),
        ({"t_max_predict_ms": 1e9}, "a b\nc\nd", None),
    ],
)
def test_an_editor_ends_the_reply_at_a_line(server, limit, text, kept):
    body = simple(COMPLETIONS, tokens=64, ignore_eos=False) | limit | {"guided_choice": [text]}
    choice = server.json(COMPLETIONS, body)["choices"][0]
    assert (choice["text"], choice["finish_reason"]) == (kept or text, "length" if kept else "stop")
    pieces = events(server.raw(COMPLETIONS, body | {"stream": True}))
    assert "".join(c["text"] for p in pieces for c in p["choices"]) == (kept or text)
