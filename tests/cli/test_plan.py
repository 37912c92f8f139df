"""What plan says of serve, and of long contexts. Its speeds are checked by bench/forecast.py."""

import math

import pytest
import wide_model
from program import not_sanitized
from serving import serving
from tiny_models import Tiny, each


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plan") / "model"
    wide_model.write(folder, layers=8, intermediate=512)
    (folder / "tokenizer.json").symlink_to(Tiny("qwen3").path / "tokenizer.json")
    return folder


@not_sanitized
def test_a_longer_context_leaves_fewer_experts(cli, wide):
    full = ("--ctx", 16384, "--device", "cpu")
    least = cli.json("plan", wide, *full, "--no-forecast")["ram"]["least_bytes"]
    plan = cli.json("plan", wide, *full, "--memory", least + (8 << 20))
    short, agent, longest = contexts = plan["forecast"]["contexts"]
    assert [at["tokens"] for at in contexts] == [512, 16000, 16384]
    expert = plan["expert_bytes"] / plan["experts"]
    for at in (agent, longest):
        state = at["tokens"] * plan["ram"]["state_bytes_per_token"]
        room = plan["ram"]["cache_bytes"] - state
        assert at["cached_experts"] == pytest.approx(room / expert, abs=2)
        assert at["hit_rate"] == pytest.approx(at["cached_experts"] / plan["experts"], abs=0.01)
    assert short["cached_experts"] > agent["cached_experts"] > longest["cached_experts"]
    assert 0 < short["ttft_s"] < agent["ttft_s"] < longest["ttft_s"]


@not_sanitized
def test_serve_gets_the_context_that_was_planned_for_it(cli, wide):
    def planned(*options):
        return cli.json("plan", wide, "--no-forecast", "--device", "cpu", "--threads", 1, *options)

    least = planned("--serve", "--memory", "200M")["ram"]["least_bytes"]
    assert least > planned("--memory", "200M")["ram"]["least_bytes"]
    budget = ("--memory", least + (32 << 20))
    with serving(cli, wide, "--device", "cpu", *budget) as server:
        assert server.context == pytest.approx(planned("--serve", *budget)["context"], abs=384)
        assert 512 < server.context < 16384


# Those whose layers use tables, windows, a loop, or what other layers have selected.
@each(
    "fp8_deepseek_v41",
    "deepseek_v4",
    "glm_moe_dsa",
    "qwen4_exp",
    "gemma4",
    "nemotron_h",
    "mxfp4_kimi_k3",
    "mlx_inkling2_loop",
)
def test_every_kind_of_layer_can_be_timed(cli, tiny):
    plan = cli.json("plan", tiny.path, "--ctx", 200, "--threads", 1)
    (at,) = plan["forecast"]["contexts"]
    assert at["tokens"] == 200 and at["hit_rate"] == 1
    assert 0 < at["decode_tok_s"] < math.inf and 0 < at["ttft_s"] < math.inf
