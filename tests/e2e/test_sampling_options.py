"""Sampling and stopping, seen from the command line."""

import numpy as np
import pytest
from tiny_models import Tiny, edit_json

TINY = Tiny("olmoe")
GREEDY = ("--temperature", 0, "--precision", "f32")
HOT = ("--temperature", 1.5, "--ignore-eos")


def sample(cli, *options, count=24, model=TINY.path):
    return cli.generate(model, TINY.ids, count, *options)


def test_a_seed_repeats_however_the_work_is_arranged(cli):
    first = sample(cli, *HOT, "--seed", 7)["ids"]
    other_way = ("--threads", 1, "--chunk", 5, "--expert-cache", TINY.picks)
    assert sample(cli, *HOT, "--seed", 7, *other_way)["ids"] == first
    assert sample(cli, *HOT, "--seed", 8)["ids"] != first


def test_runs_without_a_seed_differ(cli):
    assert sample(cli, *HOT)["ids"] != sample(cli, *HOT)["ids"]


@pytest.mark.parametrize("narrow", [("--top-k", 1), ("--top-p", 0.001), ("--min-p", 1)], ids=str)
def test_the_narrowest_filter_is_greedy(cli, narrow):
    assert sample(cli, *HOT, *narrow, "--precision", "f32", count=8)["ids"] == TINY.greedy


def test_top_k_draws_from_exactly_the_best(cli):
    reply = sample(cli, *HOT, "--top-k", 3, "--seed", 1, count=100)["ids"]
    logits = cli.logits(TINY.path, TINY.ids + reply)[len(TINY.ids) - 1 : -1]
    ranks = (logits > logits[range(len(reply)), reply][:, np.newaxis]).sum(axis=1)
    assert set(ranks.tolist()) == {0, 1, 2}


def test_defaults_come_from_the_generation_config(cli, tmp_path):
    model = TINY.copy(tmp_path)
    edit_json(model / "generation_config.json", do_sample=True, temperature=1.7, top_k=4)
    seeded = ("--seed", 2, "--ignore-eos")
    expected = sample(cli, *seeded, "--temperature", 1.7, "--top-k", 4)["ids"]
    assert sample(cli, *seeded, model=model)["ids"] == expected
    assert sample(cli, *GREEDY, model=model, count=8)["ids"] == TINY.greedy


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_stop_token(cli, tmp_path, file):
    model, stop = TINY.copy(tmp_path), TINY.greedy[4]
    before = TINY.greedy[: TINY.greedy.index(stop)]
    edit_json(model / file, eos_token_id=[2, stop])
    reply = sample(cli, *GREEDY, model=model)
    assert reply["finish_reason"] == "stop"
    assert reply["ids"] in (before, [*before, stop])
    assert reply["text"] == sample(cli, *GREEDY, count=len(before))["text"]
    assert sample(cli, *GREEDY, "--ignore-eos", model=model, count=8)["ids"] == TINY.greedy


def test_stop_string_across_tokens(cli):
    seeded = (*HOT, "--seed", 5)
    text = sample(cli, *seeded, count=200)["text"]
    pairs = (text[i : i + 2] for i in range(10, len(text) - 1))
    stop = next(pair for pair in pairs if pair.isascii() and pair.isalpha())
    reply = sample(cli, *seeded, "--stop", "never said", "--stop", stop, count=200)
    assert (reply["text"], reply["finish_reason"]) == (text[: text.index(stop)], "stop")
