"""--kv-bits 8: half the state, near the oracle, and the same bits however the work is arranged."""

import json

from program import id_list
from tiny_models import Tiny, each

EIGHT = ("--kv-bits", 8)
# GQA, MLA, sliding windows, a hybrid, and sparse attention.
each_cache = each(
    "inkling2", "qwen3_moe", "deepseek_v3", "gpt_oss", "gemma4", "qwen4_exp", "deepseek_v32"
)


@each_cache
def test_same_bits_in_every_arrangement(cli, tmp_path, tiny):
    expected = cli.hashes(tiny.path, tiny.ids, *EIGHT)
    assert not set(expected) & set(cli.hashes(tiny.path, tiny.ids, "--kv-bits", 16))
    cache = ("--cache-dir", tmp_path)
    for options in (
        ("--chunk", 1, "--threads", 3),
        ("--chunk", 7, "--expert-cache", tiny.picks, *cache),
        cache,
    ):
        assert cli.hashes(tiny.path, tiny.ids, *EIGHT, *options) == expected, options
    again = cli.json("score", tiny.path, "--ids", id_list(tiny.ids), *EIGHT, *cache)
    assert again["stats"]["cached_tokens"] == len(tiny.ids)


@each("qwen2", "mistral", "gemma4_dense")
def test_logits_stay_near_the_oracle(cli, tiny):
    """Dense models, in which no rounding can change a choice of experts."""
    logits = cli.logits(tiny.path, tiny.ids, *EIGHT, "--precision", "f32")
    error = ((logits - tiny.logits) ** 2).mean() ** 0.5 / tiny.logits.std()
    assert 0 < error < 0.03


@each("gpt_oss", "qwen3_5_moe")
def test_rejected_drafts_leave_no_trace(cli, tiny):
    def reply(*options):
        sampling = ("--temperature", 0, "--ignore-eos")
        return cli.generate(tiny.path, tiny.ids[:20] * 3, 40, *EIGHT, *sampling, *options)["ids"]

    assert reply("--draft", "lookup", "--draft-tokens", 4) == reply("--draft", "off")


def test_the_plan_counts_a_byte_for_each_number_and_a_scale_for_each_row(cli):
    tiny = Tiny("qwen3_moe")
    config = json.loads((tiny.path / "config.json").read_text())
    rows = 2 * config["num_hidden_layers"] * config["num_key_value_heads"]
    plan = cli.json("plan", tiny.path, *EIGHT, "--device", "cpu")
    assert plan["ram"]["state_bytes_per_token"] == rows * (config["head_dim"] + 4)


def test_other_widths_are_a_wrong_call(cli):
    line = cli.failure("plan", Tiny("qwen3_moe").path, "--kv-bits", 12, status=2)
    assert "--kv-bits takes 16|8" in line
