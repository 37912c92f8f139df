"""Published configs get through `plan`, beside sparse files that hold only their real headers."""

import json
import re

import pytest
from deepseek_v4_layout import published_headers
from hub_layout import expert_count, trunk_shapes
from inkling2_layout import inkling2_headers
from program import ROOT, SHARED, how_to_supply, not_sanitized
from tensor_files import Tensor, plan_shards, write_hollow, write_json

MODELS = SHARED / "reference/models"
NAMES = sorted(path.parent.name for path in MODELS.glob("*/config.json"))

# Writing the names of all their experts takes seconds, so only these get the full count.
WHOLE = ("DeepSeek-V4-Flash", "GLM-4.5-Air", "Qwen3-30B-A3B", "gemma-4-26B-A4B", "gpt-oss-120b")
WHOLE += ("Inkling-2-Mini",)

FAMILIES = re.findall(r"^MOE_FAMILY\((\w+)", (ROOT / "src/models/families.def").read_text(), re.M)

pytestmark = [
    pytest.mark.skipif(not NAMES, reason=how_to_supply(MODELS)),
    not_sanitized,
]


def load(name):
    return json.loads((MODELS / name).read_text())


def with_few_experts(config):
    """Every other key stays as published."""
    text = config.get("text_config", config)
    for key in {"n_routed_experts", "num_experts", "num_local_experts"} & text.keys():
        text[key] = text[key] and min(text[key], 32)
    return config


def headers(config):
    if config["model_type"] == "deepseek_v4":
        return published_headers(config)
    if config["model_type"] == "inkling2_loop":
        return inkling2_headers(config)
    return {name: Tensor("BF16", shape) for name, shape in trunk_shapes(config).items()}


def assert_plans(cli, folder, config):
    write_json(folder / "config.json", config)
    tensors = headers(config)
    for path, shard in plan_shards(folder, tensors, 8).items():
        write_hollow(path, shard)
    plan = cli.json("plan", folder, "--memory", "2T", "--device", "cpu", "--no-forecast")
    sizes = {name: tensor.size for name, tensor in tensors.items() if "tid2eid" not in name}
    # Without an LM head of its own, the embedding is loaded as that.
    if any(name.endswith(("head.weight", "unembed.weight")) for name in sizes):
        del sizes[next(name for name in sizes if re.search(r"(^|\.)embed", name))]
    experts = sum(size for name, size in sizes.items() if ".experts." in name)
    # A number that a layer's experts share is read with each.
    shared = sum(size for name, size in sizes.items() if name.endswith("_denominator"))
    assert plan["expert_bytes"] == experts + shared * (expert_count(config) - 1)
    # Beyond their own bytes, tensors are rounded to blocks, and vectors are widened.
    vectors = sum(size for name, size in sizes.items() if "conv1d" in name)
    assert 0 < plan["ram"]["weight_bytes"] - (sum(sizes.values()) - experts + vectors) < 2**25


@pytest.mark.parametrize("name", NAMES)
def test_published_config(cli, tmp_path, name):
    config = load(f"{name}/config.json")
    if config["model_type"] in FAMILIES:
        assert_plans(cli, tmp_path, config if name in WHOLE else with_few_experts(config))
    else:
        write_json(tmp_path / "config.json", config)
        write_hollow(tmp_path / "model.safetensors", {"lm_head.weight": Tensor("BF16", (8, 8))})
        assert f"model_type is {config['model_type']};" in cli.failure("plan", tmp_path)


def test_full_deepseek_v2(cli, tmp_path):
    sizes = load("DeepSeek-V2/config_236B.json")  # in the spelling of DeepSeek's own code
    spelling = {
        "hidden_size": "dim",
        "intermediate_size": "inter_dim",
        "moe_intermediate_size": "moe_inter_dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "num_key_value_heads": "n_heads",
        "n_routed_experts": "n_routed_experts",
        "n_group": "n_expert_groups",
        "topk_group": "n_limited_groups",
        "routed_scaling_factor": "route_scale",
        "q_lora_rank": "q_lora_rank",
    }
    config = load("DeepSeek-V2-Lite/config.json") | {"topk_method": "group_limited_greedy"}
    assert_plans(cli, tmp_path, config | {ours: sizes[own] for ours, own in spelling.items()})
