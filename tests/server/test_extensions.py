"""The fields that other servers add to OpenAI's requests."""

import json
import re

import pytest
from scripted_model import random_model, scripted_model
from serving import CHAT, COMPLETIONS, GENERATE, ROUTES, serving, simple, user
from tiny_models import Tiny, edit_json

SCHEMA = {"const": {"a": 1}}


def scores(server, **fields):
    body = simple(COMPLETIONS, tokens=6) | {"logprobs": 2} | fields
    return server.json(COMPLETIONS, body)["choices"][0]


def token_id(server, text):
    (token,) = server.json("/tokenize", {"content": text})["tokens"]
    return token


@pytest.mark.parametrize(
    "fields",
    [
        {"guided_json": SCHEMA},
        {"guided_json": json.dumps(SCHEMA)},
        {"json_schema": SCHEMA},
        {"structured_outputs": {"json": SCHEMA}},
    ],
)
def test_every_spelling_of_a_schema_holds(server, fields):
    assert json.loads(server.text(COMPLETIONS, {"prompt": "a"} | fields)) == {"a": 1}


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"guided_regex": r'"(?!0)\d{3}" é'}, r'"[1-9]\d\d" é'),
        ({"structured_outputs": {"regex": "[ab]{2}\n."}}, "[ab]{2}\n."),
        ({"guided_choice": ["yes", "a (b)"]}, r"yes|a \(b\)"),
        ({"structured_outputs": {"choice": ["c++"]}}, r"c\+\+"),
    ],
)
@pytest.mark.parametrize("route", [CHAT, COMPLETIONS])
def test_a_regex_or_a_choice_holds(server, route, fields, pattern):
    for seed in range(3):
        body = simple(route, tokens=40, temperature=2, seed=seed, ignore_eos=False) | fields
        assert re.fullmatch(pattern, server.text(route, body))


def test_a_regex_that_cannot_be_enforced_is_named(server):
    assert "\\1" in server.refusal(400, CHAT, simple(CHAT) | {"guided_regex": r"(a)\1"})


def test_a_tool_that_is_not_strict_is_never_refused_for_its_schema(cli, tmp_path):
    odd = {"type": "string", "pattern": r"\bx", "maxLength": 2}
    function = {"name": "f", "parameters": {"properties": {"a": odd}, "required": ["a"]}}
    body = simple(CHAT, tokens=300, ignore_eos=False) | {"tool_choice": {"function": {"name": "f"}}}
    with serving(cli, random_model(tmp_path)) as server:
        reply = server.json(CHAT, body | {"tools": [{"function": function}]})
        (call,) = reply["choices"][0]["message"]["tool_calls"]
        assert len(json.loads(call["function"]["arguments"])["a"]) <= 2
        strict = {"tools": [{"function": function | {"strict": True}}]}
        assert r"\bx" in server.refusal(400, CHAT, body | strict)


def test_a_bias_changes_the_choice_and_not_its_logprob(server):
    x = token_id(server, "x")
    assert scores(server)["text"] != "xxxxxx"
    for bias in {str(x): 100}, [[x, 100]]:
        biased = scores(server, logit_bias=bias)
        assert biased["text"] == "xxxxxx"
        assert (
            biased["logprobs"]["top_logprobs"][0] == scores(server)["logprobs"]["top_logprobs"][0]
        )
    y = token_id(server, "y")
    assert scores(server, logit_bias=[[x, 100], [y, 50], [x, False]])["text"] == "yyyyyy"


def test_stop_token_ids_end_the_reply(server):
    x = token_id(server, "x")
    ended = scores(server, logit_bias={str(x): 100}, stop_token_ids=[x])
    assert (ended["text"], ended["finish_reason"]) == ("", "stop")
    body = simple(COMPLETIONS) | {"stop_token_ids": list(range(65))}
    assert "limit of 64" in server.refusal(400, COMPLETIONS, body)


def test_the_penalties_count_only_the_last_tokens(server):
    x, y, z = (token_id(server, text) for text in "xyz")
    rules = {"logit_bias": {x: 100, y: 75, z: 50}, "presence_penalty": 100}
    for window, text in (0, "xxxxxx"), (1, "xyxyxy"), (2, "xyzxyz"):
        assert scores(server, **rules, repeat_last_n=window)["text"] == text
    assert scores(server, **rules, repeat_last_n=-1) == scores(server, **rules)
    penalized, off = {"repeat_penalty": 9}, {"repeat_penalty": 9, "repeat_last_n": 0}
    texts = [server.text(GENERATE, simple(GENERATE, **rules)) for rules in ({}, off, penalized)]
    assert texts[0] == texts[1] != texts[2]


def test_samplers_are_those_named_in_their_order(server):
    def text(**fields):
        return server.text(COMPLETIONS, simple(COMPLETIONS, tokens=30, seed=1, **fields))

    hot = {"temperature": 3, "top_k": 40, "top_p": 0.5}
    usual = [
        "penalties",
        "dry",
        "top_n_sigma",
        "top_k",
        "typ_p",
        "top_p",
        "min_p",
        "xtc",
        "temperature",
    ]
    last = text(**hot, temperature_last=True)
    assert text(**hot, samplers=usual) == text(**hot, samplers="edskypmxt") == last != text(**hot)
    assert text(**hot, samplers=["temperature", "top_k", "top_p"]) == text(**hot)
    assert text(**hot, samplers=["top_k"]) == text(temperature=1, top_k=40)
    assert text(**hot, samplers=["min_p", "top_k", "top_p", "temperature"]) == last
    for samplers in ["top_p", "top_k"], ["mirostat"], [None], 3:
        body = simple(COMPLETIONS, **hot, samplers=samplers)
        assert "samplers" in server.refusal(400, COMPLETIONS, body)


def test_special_tokens_are_skipped_when_asked_but_for_marks(cli, server, tmp_path):
    forced = {"logit_bias": {token_id(server, "<|im_start|>"): 100}}
    for route in COMPLETIONS, CHAT:
        body = simple(route, tokens=2) | forced
        assert server.text(route, body) == "<|im_start|>" * 2
        assert server.text(route, body | {"skip_special_tokens": True}) == ""
    script = ["<think>", "Hm.", "</think>", "It ", "<|stray|>", "rains."]
    with serving(cli, scripted_model(tmp_path, script, special=script[::2])) as thinker:
        reply = thinker.json(
            CHAT, simple(CHAT, tokens=20, ignore_eos=False, skip_special_tokens=True)
        )
    message = reply["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == ("Hm.", "It rains.")


def test_values_that_change_nothing_are_taken(server):
    idle = {"grammar": "", "typical_p": 1.0, "mirostat": 0, "top_n_sigma": -1, "lora": []}
    assert scores(server, **idle, seed=2**64 - 1) == scores(server)
    assert len(scores(server, n_predict=2)["logprobs"]["tokens"]) == 2
    grammar = {"structured_outputs": {"grammar": 'root ::= "a"'}}
    assert "grammar" in server.refusal(400, CHAT, simple(CHAT) | grammar)


def test_the_template_gets_documents_and_the_generation_switch(cli, tmp_path):
    folder = Tiny("qwen3").copy(tmp_path)
    template = "{{ messages[0].content }}{{ documents[0].text if documents }}"
    template += "{{ '!' if add_generation_prompt }}"
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    with serving(cli, folder) as server:

        def length(**fields):
            body = {"messages": [user("~")], "max_tokens": 1} | fields
            return server.json(CHAT, body)["usage"]["prompt_tokens"]

        assert length(documents=[{"text": "~~~"}]) == length() + 3
        assert length(add_generation_prompt=False) == length() - 1


def test_the_servers_longest_reply_is_a_ceiling(cli, model):
    with serving(cli, model, "-n", 5) as server:
        for route in ROUTES:
            for tokens in 3, 50, -1:
                server.raw(route, simple(route, tokens=tokens))
        assert server.metrics()["generated_tokens_total"] == len(ROUTES) * (3 + 5 + 5)
