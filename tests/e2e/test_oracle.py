"""Every family and layout against its oracle."""

import json
import re

import numpy as np
import pytest
from program import not_sanitized
from tensor_files import INDEX, Tensor, write_json
from tiny_models import ALL, Tiny, each, edit_json

F32 = ("--precision", "f32")


def assert_matches(cli, model, tiny):
    logits = cli.logits(model, tiny.ids, *F32)
    np.testing.assert_allclose(logits, tiny.logits, rtol=0, atol=1e-3, strict=True)


@each(*ALL)
def test_f32_logits(cli, tiny):
    assert_matches(cli, tiny.path, tiny)


# DeepSeek V4.1 rounds its own caches, which magnifies any change: its kernels are tested singly.
@not_sanitized
@each(*(name for name in ALL if "deepseek_v41" not in name))
def test_fast_logits_are_close(cli, tiny):
    logits, expected = cli.logits(tiny.path, tiny.ids), tiny.logits
    error = np.linalg.norm(logits - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert np.isfinite(logits).all()
    # Rounded activations send a few tokens to another expert. tests/api/test_default_precision.c
    # holds the routing to the oracle's, and so can judge every row.
    assert np.median(error) < 0.05
    assert np.quantile(error, 0.8) < 0.15


@not_sanitized
@each(*ALL)
def test_greedy_continuation(cli, tiny):
    reply = cli.generate(tiny.path, tiny.ids, len(tiny.greedy), "--temperature", 0, *F32)
    assert reply["ids"] == tiny.greedy


@pytest.mark.parametrize("misalign", range(1, 8))
@each("mlx_qwen3_5_moe_4bit", "qwen3_moe_yarn")
def test_any_alignment_order_and_sharding(cli, tmp_path, tiny, misalign):
    def shuffle(tensors):
        names = np.random.default_rng(misalign).permutation(list(tensors)).tolist()
        return {name: tensors[name] for name in names}

    model = tiny.rewrite(tmp_path, shuffle, shards=misalign, misalign=misalign)
    assert cli.hashes(model, tiny.ids) == cli.hashes(tiny.path, tiny.ids)


def one_tensor_per_expert(tensors):
    result = {}
    for name, tensor in tensors.items():
        prefix, _, last = name.rpartition(".")
        parts = {"gate_up_proj": ["gate_proj", "up_proj"], "down_proj": ["down_proj"]}.get(last)
        if not parts:
            result[name] = tensor
            continue
        experts, rows, cols = tensor.shape
        slabs = np.frombuffer(tensor.data, np.uint8).reshape(experts, len(parts), -1)
        for expert, part in np.ndindex(experts, len(parts)):
            result[f"{prefix}.{expert}.{parts[part]}.weight"] = Tensor(
                tensor.dtype, (rows // len(parts), cols), slabs[expert, part].tobytes()
            )
    return result


def test_qwen3_5_with_a_tensor_per_expert(cli, tmp_path):
    tiny = Tiny("qwen3_5_moe")
    assert_matches(cli, tiny.rewrite(tmp_path, one_tensor_per_expert), tiny)


@each("qwen3_5_moe", "qwen3_5")
def test_qwen3_5_saved_as_a_text_model(cli, tmp_path, tiny):
    def text_only(tensors):
        return {
            name.replace(".language_model", ""): tensor
            for name, tensor in one_tensor_per_expert(tensors).items()
            if not name.startswith(("mtp.", "model.visual."))
        }

    config = tiny.rewrite(tmp_path, text_only) / "config.json"
    write_json(config, json.loads(config.read_text())["text_config"])
    assert_matches(cli, config.parent, tiny)


@pytest.mark.parametrize("leftover", [{}, {"rope_scaling": {}}])
@each("deepseek_v2", "qwen3_moe", "qwen3_moe_yarn", "llama")
def test_config_as_transformers_5_saves_it(cli, tmp_path, tiny, leftover):
    path = tiny.copy(tmp_path) / "config.json"
    config = json.loads(path.read_text())
    rope = config.pop("rope_scaling") or {}
    rope.setdefault("rope_type", rope.pop("type", "default"))
    config["rope_parameters"] = rope | {"rope_theta": config.pop("rope_theta")}
    config["dtype"] = config.pop("torch_dtype")
    if "num_experts" in config:
        config["num_local_experts"] = config.pop("num_experts")
    write_json(path, config | leftover)
    assert_matches(cli, path.parent, tiny)


@each("llama", "olmoe")
def test_rope_traditional_pairs_neighbours(cli, tmp_path, tiny):
    config = json.loads((tiny.path / "config.json").read_text())
    width = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]

    def interleave(name, tensor):
        if not re.search(r"\.[qk]_(proj|norm)\.", name):
            return tensor
        halves = np.frombuffer(tensor.data, np.uint8).reshape(
            tensor.shape[0] // width, 2, width // 2, -1
        )
        return Tensor(tensor.dtype, tensor.shape, halves.swapaxes(1, 2).tobytes())

    model = tiny.rewrite(tmp_path, lambda all_: {n: interleave(n, t) for n, t in all_.items()})
    edit_json(model / "config.json", rope_traditional=True)
    assert_matches(cli, model, tiny)


@each("deepseek_v2_lite", "mlx_qwen3_moe_mixed")
def test_index_naming_shards_that_do_not_exist(cli, tmp_path, tiny):
    index = tiny.copy(tmp_path) / INDEX
    names = json.loads(index.read_text())["weight_map"]
    edit_json(index, weight_map=dict.fromkeys(names, "model-00004-of-00009.safetensors"))
    assert_matches(cli, index.parent, tiny)


def test_stray_file_beside_a_true_index(cli, tmp_path):
    tiny = Tiny("deepseek_v2_lite")
    model = tiny.copy(tmp_path)
    (model / "consolidated.safetensors").symlink_to(Tiny("deepseek_v2").path / "model.safetensors")
    assert_matches(cli, model, tiny)
