"""Drafts never change a reply. tests/api/test_drafts.c forces a rejection at each position."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from program import ROOT, not_sanitized
from serving import CHAT, COMPLETIONS, serving, user
from tiny_models import HEADS, Tiny, each, edit_json

SAMPLED = ("--temperature", 0.8, "--top-k", 4, "--seed", 11, "--ignore-eos")
GREEDY = ("--temperature", 0, "--ignore-eos")


def replies_agree(cli, model, ids, drafting, *options, count=40):
    plain = cli.generate(model, ids, count, "--draft", "off", *options)
    drafted = cli.generate(model, ids, count, *drafting, *options)
    assert drafted["ids"] == plain["ids"]
    assert plain["stats"]["drafted"] == 0
    assert drafted["stats"]["accepted"] <= drafted["stats"]["drafted"]
    return drafted["stats"]


@each(*HEADS)
def test_a_head_drafts_while_experts_stream(cli, tmp_path, tiny):
    least = ("--expert-cache", tiny.picks + 1) if tiny.picks else ()  # DSpark picks one more
    drafting = ("--draft", "mtp", "--draft-tokens", 3, "--chunk", 7, *least)
    stats = replies_agree(cli, tiny.with_head(tmp_path), tiny.ids, drafting, *SAMPLED)
    assert stats["drafted"] >= 30


@each("qwen3_5_moe", "gguf_deepseek_v2_q4_k_m", "mlx_deepseek_v41", "deepseek_v4")
@pytest.mark.parametrize("drafting", [("--draft", "lookup", "--draft-tokens", 31), ()])
def test_lookup_and_the_default(cli, tiny, drafting):
    stats = replies_agree(cli, tiny.path, tiny.ids, drafting, *GREEDY, count=120)
    assert stats["drafted"] or not drafting


@each("qwen3_5_moe", "mlx_deepseek_v41")
def test_penalties_count_drafts_only_once_they_are_accepted(cli, tmp_path, tiny):
    penalties = ("--repetition-penalty", 1.3, "--frequency-penalty", 0.5, *GREEDY)
    drafting = ("--draft", "mtp", "--draft-tokens", 5)
    context = ("--ctx", 128)  # the last drafts end with the sequence's last page
    replies_agree(cli, tiny.with_head(tmp_path), tiny.ids, drafting, *penalties, *context, count=99)


def test_a_short_prompt_does_not_shorten_the_drafts(cli):
    drafting = ("--draft", "mtp", "--draft-tokens", 31, *SAMPLED)
    runs = [
        cli.generate(Tiny("qwen3_5_moe").path, [5, 6, 7], 34, *drafting, *chunk)
        for chunk in ((), ("--chunk", 64))
    ]
    assert runs[0]["stats"]["drafted"] == runs[1]["stats"]["drafted"]


def test_a_reply_that_fills_the_context_or_meets_a_stop_string(cli):
    tiny, drafting = Tiny("qwen3_5_moe"), ("--draft", "mtp", "--draft-tokens", 6)
    replies_agree(cli, tiny.path, tiny.ids, drafting, *GREEDY, "--ctx", len(tiny.ids) + 9)
    text = cli.generate(tiny.path, tiny.ids, 40, *GREEDY)["text"]
    stop = next(c for c in text[len(text) // 2 :] if c.isascii() and c.isalnum())
    replies_agree(cli, tiny.path, tiny.ids, drafting, *GREEDY, "--stop", stop)


@each("qwen4_exp", "deepseek_v3", "mlx_deepseek_v41")
def test_the_prompt_cache_holds_no_rejected_draft(cli, tmp_path, tiny):
    model = tiny.with_head(tmp_path)
    if "v41" in tiny.name:  # its reply becomes a prompt, which may not hold the image's token
        edit_json(model / "config.json", image_token_id=None)
    options = ("--draft", "mtp", "--draft-tokens", 2, "--cache-dir", tmp_path / "cache", *SAMPLED)
    longer = tiny.ids + cli.generate(model, tiny.ids, 70, *options)["ids"] + [9, 10]
    warm = cli.generate(model, longer, 20, *options)
    cold = cli.generate(model, longer, 20, "--draft", "off", *SAMPLED)
    assert warm["stats"]["cached_tokens"] == len(longer) - 3
    assert warm["ids"] == cold["ids"]


@not_sanitized
def test_a_trained_head_drafts_as_well_in_chunks_and_after_a_restore(cli, tmp_path):
    model = ROOT / "models/demo"
    ids = json.loads(
        cli.output("tokenize", model, "-p", "class Reader:\n    def read(self):\n" * 14)
    )
    drafting = ("--draft", "mtp", "--draft-tokens", 3)
    whole = replies_agree(cli, model, ids, drafting, *SAMPLED)
    assert 0 < whole["accepted"] < whole["drafted"]
    for cached in (0, len(ids) - 1):
        options = ("--chunk", 50, "--cache-dir", tmp_path / "cache", *drafting, *SAMPLED)
        stats = cli.generate(model, ids, 40, *options)["stats"]
        assert stats["cached_tokens"] == cached
        assert (stats["drafted"], stats["accepted"]) == (whole["drafted"], whole["accepted"])


def test_constrained_and_concurrent_requests(cli):
    schema = {"type": "array", "items": {"enum": [[1, 2, 3], [1, 2, 4]]}, "minItems": 6}
    form = {"type": "json_schema", "json_schema": {"name": "rows", "schema": schema}}
    bodies = [
        {"messages": [user("[1,2,3],[1,2,4]")], "max_tokens": 60, "seed": seed, "logprobs": True}
        | ({"response_format": form} if seed % 3 else {})
        for seed in range(6)
    ]
    replies, accepted = {}, {}
    for draft in ("off", "lookup", "mtp"):
        options = ("--draft", draft, "--draft-tokens", 3, "--parallel", 4)
        with serving(cli, Tiny("qwen3_5_moe").path, *options) as server:
            with ThreadPoolExecutor(len(bodies)) as pool:
                answers = pool.map(lambda body, server=server: server.json(CHAT, body), bodies)
                replies[draft] = [json.dumps(answer["choices"]) for answer in answers]
            accepted[draft] = server.metrics()["drafts_accepted_total"]
    assert replies["lookup"] == replies["mtp"] == replies["off"]
    assert accepted["lookup"] > accepted["off"] == 0


def with_damaged_embeddings(tiny, parent, sound):
    def damage(tensors):
        name = "model.embed_tokens.weight"
        table = np.frombuffer(tensors[name].data, np.uint8).reshape(tensors[name].shape[0], -1)
        table = np.where(np.isin(np.arange(len(table)), sound)[:, None], table, np.uint8(0xFF))
        return tensors | {name: tensors[name]._replace(data=table.tobytes())}

    return tiny.rewrite(parent, damage)


def test_a_draft_that_cannot_be_computed_fails_no_reply(cli, tmp_path):
    tiny = Tiny("deepseek_v3")
    model = with_damaged_embeddings(tiny, tmp_path, tiny.ids + tiny.greedy)
    reply = cli.generate(model, tiny.ids, len(tiny.greedy), "--draft", "mtp", *GREEDY)
    assert reply["ids"] == tiny.greedy


def test_one_request_that_cannot_be_computed_fails_no_other(cli, tmp_path):
    tiny = Tiny("deepseek_v3")
    sound = tiny.ids + cli.generate(tiny.path, tiny.ids, 300, *GREEDY)["ids"]
    bad = min(set(range(10, 1000)) - set(sound))
    model = with_damaged_embeddings(tiny, tmp_path, sound)
    good = {"prompt": tiny.ids, "max_tokens": 300, "temperature": 0, "ignore_eos": True}
    with serving(cli, model, "--parallel", 2, "--ctx", 512) as server, ThreadPoolExecutor() as pool:
        running = pool.submit(server.json, COMPLETIONS, good)
        while not running.done():
            assert b"not finite" in server.ask(COMPLETIONS, good | {"prompt": [bad]}).data
        assert running.result()["usage"]["completion_tokens"] == 300


def test_a_missing_head_is_named(cli):
    line = cli.failure("run", Tiny("olmoe").path, "--ids", "1,2", "--draft", "mtp")
    assert "head" in line and "--draft" in line
