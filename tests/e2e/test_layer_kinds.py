"""Families whose layers differ from one another: windows, and the configs that describe them."""

import json

import pytest
from tiny_models import Tiny, each, edit_json
from transformers import AutoConfig


@each(
    "gpt_oss",
    "gemma4",
    "nemotron_h",
    "kimi_linear",
    "glm_moe_dsa",
    "glm5_next",
    "inkling2",
    "nvfp4_inkling2_loop",
)
def test_a_config_that_transformers_saved_again_means_the_same(cli, tmp_path, tiny):
    """It spells out every layer's kind, and renames keys."""
    model = tiny.copy(tmp_path)
    AutoConfig.from_pretrained(model).save_pretrained(model)
    assert cli.hashes(model, tiny.ids) == cli.hashes(tiny.path, tiny.ids)


def test_a_window_takes_no_more_memory_in_a_longer_context(cli):
    def bytes_per_token(name):
        return cli.json("plan", Tiny(name).path, "--device", "cpu")["ram"]["state_bytes_per_token"]

    assert bytes_per_token("mistral") == 0
    # One layer's keys and values, of 2 heads of 16 codes and a scale.
    assert bytes_per_token("gpt_oss") == 2 * 2 * (16 * 2 + 4)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("gemma4", "hidden_size_per_layer_input", 8),
        ("gemma4", "num_kv_shared_layers", 1),
        ("gemma4", "use_bidirectional_attention", "all"),
        ("gpt_oss", "layer_types", ["chunked_attention", "full_attention"]),
        ("nemotron_h", "time_step_limit", [0.1, 1.0]),
        ("nemotron_h", "hybrid_override_pattern", "ME?-"),
        ("gemma4", "final_logit_softcapping", 1e300),
        ("glm5_next", "layer_types", ["linear_attention", "sliding_attention"]),
        ("glm5_next", "index_kpool_always_select_tail", False),
        ("inkling2", "n_shared_experts", 1),
        ("inkling2", "attn_res_normalize_values", False),
        ("inkling2", "layer_types", ["hybrid", "sliding_attention"]),
        ("nvfp4_inkling2_loop", "loop_config", {"core_start": 2, "core_end": 6, "num_passes": 99}),
    ],
)
def test_a_setting_that_does_not_run_is_refused_by_name(cli, tmp_path, name, key, value):
    model = Tiny(name).copy(tmp_path)
    text = json.loads((model / "config.json").read_text()).get("text_config")
    changes = {"text_config": text | {key: value}} if text else {key: value}
    edit_json(model / "config.json", **changes)
    assert key in cli.failure("plan", model)
