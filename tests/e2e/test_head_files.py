"""Draft heads reach the plan from the hub and at their real sizes. Their logits are tested in C."""

import json
import shutil

import pytest
from gguf_edits import Gguf
from hub_layout import side_shapes, trunk_shapes
from mock_hub import MockHub
from packing import call
from program import FIXTURES, SHARED, needs_third_party, not_sanitized
from tensor_files import Tensor, write_hollow, write_json
from tiny_models import Tiny, each

REFERENCE = SHARED / "reference"
needs_reference = needs_third_party(REFERENCE)


def ram(cli, model, draft, *options):
    return cli.json("plan", model, "--no-forecast", "--draft", draft, "--device", "cpu", *options)[
        "ram"
    ]


def write_model(folder, config, tensors):
    write_json(folder / "config.json", config)
    write_hollow(folder / "model.safetensors", tensors)


@each("qwen3_5", "mlx_qwen3_5_moe_4bit", "mlx_qwen4_exp_shifted")
def test_a_head_beside_the_shards_is_pulled(cli, tmp_path, tiny):
    with MockHub() as hub:
        hub.add("org/model", tiny.with_head(tmp_path))
        env = hub.environment(tmp_path / "hf", XDG_CACHE_HOME=str(tmp_path / "cache"))
        call("pull", "org/model", "-o", tmp_path / "pulled", env=env)
        call("run", "org/model", "--ids", "5", "-n", "2", "--draft", "mtp", env=env)
    held = [
        ram(cli, tmp_path / "pulled", draft)["weight_bytes"] for draft in ("off", "auto", "mtp")
    ]
    assert held[0] < held[1] == held[2]


@needs_reference
@pytest.mark.parametrize("name", ["Qwen3.5-35B-A3B", "DeepSeek-V3"])
@not_sanitized
def test_a_head_is_left_out_of_a_budget_that_is_too_small(cli, tmp_path, name):
    config = json.loads((REFERENCE / "models" / name / "config.json").read_text())
    text = config.get("text_config", config)
    text.update(num_hidden_layers=4, vocab_size=1024)  # for a short header
    if "layer_types" in text:
        del text["layer_types"][4:]
    shapes = trunk_shapes(config) | side_shapes(config)
    write_model(tmp_path, config, {n: Tensor("BF16", shape) for n, shape in shapes.items()})
    ample = ram(cli, tmp_path, "auto", "--memory", "2T")
    plain = ram(cli, tmp_path, "off", "--memory", "2T")
    assert ample["draft_head"] and not plain["draft_head"]
    assert ample["cached_experts"] - plain["cached_experts"] == 256
    assert ample["weight_bytes"] - plain["weight_bytes"] > 4 * text["hidden_size"] ** 2

    least = ("--memory", plain["least_bytes"])
    assert (
        ram(cli, tmp_path, "auto", *least)["weight_bytes"]
        == ram(cli, tmp_path, "off", *least)["weight_bytes"]
    )
    assert "the least that works" in cli.failure("plan", tmp_path, "--draft", "mtp", *least)


def test_a_gguf_model_names_the_head_that_it_lacks_or_cannot_use(cli, tmp_path):
    model = Tiny("gguf_deepseek_v41").copy(tmp_path)
    call = ("run", model, "--ids", "5,6", "--max-tokens", 2)
    assert "put its mtp-*.gguf beside it" in cli.failure(*call, "--draft", "mtp")
    shutil.copy(FIXTURES / "heads/gguf_deepseek_v4+dspark/dspark-model.gguf", model.parent)
    assert "dspark-model.gguf is no draft head that" in cli.failure(*call, "--draft", "mtp")
    cli.output(*call)


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("target_layers", [0, 1], "dspark_target_layer_ids"),
        ("target_layers", [1, 3], "dspark_target_layer_ids"),
        ("block_size", None, "dspark_block_size"),
    ],
)
def test_a_dspark_file_with_wrong_settings_is_left_out(cli, tmp_path, key, value, named):
    model = Tiny("gguf_deepseek_v4+dspark").copy(tmp_path)
    head = Gguf(FIXTURES / "heads/gguf_deepseek_v4+dspark/dspark-model.gguf")
    head.set(key, value)
    head.write(model.with_name("dspark-model.gguf"))
    assert named in cli.failure("plan", model, "--draft", "mtp")
    assert not ram(cli, model, "auto")["draft_head"]
