"""A config key or a tensor has the effect that it has in transformers, or is refused by name."""

import json

import numpy as np
import pytest
from gguf_edit import with_metadata
from gguf_edits import Gguf
from tensor_files import Tensor, write_json
from tiny_models import Tiny, each, edit_json


def assert_matches(cli, model, tiny):
    logits = cli.logits(model, tiny.ids, "--precision", "f32")
    np.testing.assert_allclose(logits, tiny.logits, rtol=0, atol=1e-3)


def refusal(cli, model):
    return cli.failure("score", model, "--ids", "5,6,7")


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("qwen3", "partial_rotary_factor", 0.5),
        ("granitemoe", "partial_rotary_factor", 0.5),
        ("deepseek_v2", "rope_interleave", False),
        ("minimax_m2", "norm_topk_prob", False),
        ("qwen2", "attention_bias", False),
    ],
)
def test_a_key_that_the_family_ignores(cli, tmp_path, name, key, value):
    model = Tiny(name).copy(tmp_path)
    edit_json(model / "config.json", **{key: value})
    assert_matches(cli, model, Tiny(name))


@each("qwen3_moe_yarn", "llama")
def test_the_original_context_at_the_top_level_wins(cli, tmp_path, tiny):
    model, key = tiny.copy(tmp_path), "original_max_position_embeddings"
    config = json.loads((model / "config.json").read_text())
    config[key], config["rope_scaling"][key] = config["rope_scaling"][key], 16
    write_json(model / "config.json", config)
    assert_matches(cli, model, tiny)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("qwen3", "is_causal", False),
        ("deepseek_v3", "is_causal", False),
        ("qwen3", "use_bidirectional_attention", True),
        ("llama", "partial_rotary_factor", 0.5),  # with scaled RoPE, transformers fails too
        ("hy_v3", "route_norm", False),
        ("glm4_moe_lite", "mlp_layer_types", ["dense", "hash"]),
    ],
)
def test_a_key_that_is_refused(cli, tmp_path, name, key, value):
    model = Tiny(name).copy(tmp_path)
    edit_json(model / "config.json", **{key: value})
    assert key in refusal(cli, model)


@pytest.mark.parametrize(
    ("name", "key", "value", "named"),
    [
        ("gguf_qwen3_f32", "qwen3.attention.causal", False, "is_causal"),
        # Mistral Large 3 has it.
        (
            "gguf_deepseek_v2_kv_b",
            "deepseek2.attention.temperature_scale",
            0.1,
            "temperature_scale",
        ),
        ("gguf_qwen3_moe_fused", "qwen3moe.expert_used_count", [2, 1], "num_experts_per_tok"),
    ],
)
def test_gguf_metadata_that_is_refused(cli, tmp_path, name, key, value, named):
    model = with_metadata(Tiny(name).path, tmp_path / "model.gguf", {key: value})
    assert named in refusal(cli, model)


@pytest.mark.parametrize("normalized", [False, True])
def test_a_gguf_file_may_renormalize_softmax_routing(cli, tmp_path, normalized):
    """One expert then has the weight 1, however sharp its router is."""
    tiny, logits = Tiny("gguf_deepseek_v2_kv_b"), []
    changes = {"deepseek2.expert_used_count": 1, "deepseek2.expert_weights_norm": normalized}
    file = Gguf(with_metadata(tiny.path, tmp_path / "source.gguf", changes))
    for _ in range(2):
        logits.append(
            cli.logits(file.write(tmp_path / "model.gguf"), tiny.ids[:8], "--precision", "f32")
        )
        file.tensors |= {n: (2 * t[0], t[1]) for n, t in file.tensors.items() if "gate_inp" in n}
    assert np.allclose(*logits, rtol=0, atol=1e-4) == normalized


@pytest.mark.parametrize(
    "name",
    [
        "model.layers.1.self_attn.q_proj.bias",
        "model.layers.0.self_attn.q_norm.weight",
        "model.layers.0.self_attn.sinks",
        "model.layers.0.mlp.up_proj.lora_A.weight",
        "model.norm.bias",
        "lm_head.bias",
    ],
)
def test_a_learned_tensor_that_nothing_reads(cli, tmp_path, name):
    extra = {name: Tensor("F32", (1,), bytes(4))}
    assert name in refusal(cli, Tiny("llama").rewrite(tmp_path, lambda tensors: tensors | extra))


def test_buffers_and_activation_scales_change_nothing(cli, tmp_path):
    tiny, endings = Tiny("llama"), ("rotary_emb.inv_freq", "k_proj.k_scale", "q_proj.input_scale")
    extra = {f"model.layers.0.self_attn.{end}": Tensor("F32", (1,), bytes(4)) for end in endings}
    assert_matches(cli, tiny.rewrite(tmp_path, lambda tensors: tensors | extra), tiny)


def test_kimi_k2_as_mlx_lm_converts_it(cli, tmp_path):
    """It runs V3's code, and keeps the config's own type."""
    model = (tiny := Tiny("mlx_deepseek_v3_5bit")).copy(tmp_path)
    edit_json(model / "config.json", model_type="kimi_k2")
    assert_matches(cli, model, tiny)


@each("kimi_k2", "mlx_deepseek_v3_5bit")
def test_kimi_k25_nests_the_same_model(cli, tmp_path, tiny):
    model = tiny.rewrite(
        tmp_path, lambda tensors: {f"language_model.{n}": t for n, t in tensors.items()}
    )
    text = json.loads((model / "config.json").read_text()) | {"model_type": "kimi_k2"}
    outer = {key: text.pop(key) for key in ("quantization", "quantization_config") if key in text}
    write_json(model / "config.json", outer | {"model_type": "kimi_k25", "text_config": text})
    assert_matches(cli, model, tiny)
