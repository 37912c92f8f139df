"""Bad input gets one line that names the fault, and never a crash or a wrong result."""

import os
import re
import shutil

import pytest
from program import TIMEOUT_S, id_list
from tensor_files import Tensor
from tiny_models import Tiny, each, edit_json

SHARDED = Tiny("deepseek_v2_lite")
SHARD = "model-00002-of-00003.safetensors"
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 51234\n"


def refusal(cli, model, *options):
    return cli.failure("run", model, "--ids", "5,6,7", "--max-tokens", 2, *options)


def test_no_such_model(cli, tmp_path):
    assert "nowhere" in refusal(cli, tmp_path / "nowhere")


def test_hub_id_that_is_not_cached_when_offline(cli):
    assert "some-org/some-model" in refusal(cli, "some-org/some-model")


@pytest.mark.parametrize("name", [SHARD, "config.json"])
def test_missing_file(cli, tmp_path, name):
    model = SHARDED.copy(tmp_path)
    (model / name).unlink()
    assert name in refusal(cli, model)


def test_missing_part_of_a_split_gguf(cli, tmp_path):
    model = Tiny("gguf_qwen3_moe_split").copy(tmp_path)
    part = model.with_name(model.name.replace("00001-of", "00002-of"))
    part.unlink()
    assert part.name in refusal(cli, model)


@pytest.mark.parametrize("kept", [0, 5, 100, -1000, -40])
@each("deepseek_v2_lite", "gguf_deepseek_v2_kv_b")
def test_cut_file(cli, tmp_path, tiny, kept):
    model = tiny.copy(tmp_path)
    file = model if model.is_file() else model / SHARD
    file.write_bytes(file.read_bytes()[:kept])
    assert file.name in refusal(cli, model)


def test_git_lfs_pointer(cli, tmp_path):
    model = SHARDED.copy(tmp_path)
    (model / SHARD).write_text(LFS_POINTER)
    line = refusal(cli, model)
    assert SHARD in line and "lfs" in line.replace(str(model), "").lower()


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json"])
def test_broken_json(cli, tmp_path, name):
    model = SHARDED.copy(tmp_path)
    os.truncate(model / name, 200)
    assert name in cli.failure("run", model, "-p", "hello", "--max-tokens", 2)


@pytest.mark.parametrize("part", ["layers.2.", "layers.1.mlp.experts.6.up_proj", "lm_head"])
def test_missing_tensors(cli, tmp_path, part):
    model = SHARDED.rewrite(tmp_path, lambda all: {k: v for k, v in all.items() if part not in k})
    assert part in refusal(cli, model)


@pytest.mark.parametrize("plane", ["scales", "biases"])
def test_quantized_weight_missing_a_plane(cli, tmp_path, plane):
    lost = f"model.layers.1.mlp.switch_mlp.up_proj.{plane}"
    model = Tiny("mlx_qwen3_moe_mixed").rewrite(
        tmp_path, lambda all: {k: v for k, v in all.items() if k != lost}
    )
    assert "switch_mlp.up_proj" in refusal(cli, model)


def test_fp8_weight_missing_its_scales(cli, tmp_path):
    lost = "model.layers.0.self_attn.q_proj.weight_scale_inv"
    model = Tiny("fp8_qwen3_moe").rewrite(
        tmp_path, lambda all: {k: v for k, v in all.items() if k != lost}
    )
    assert "q_proj" in refusal(cli, model)


def test_one_expert_of_another_shape(cli, tmp_path):
    name = "model.layers.2.mlp.experts.5.down_proj.weight"

    def transpose(tensors):
        dtype, shape, data = tensors[name]
        return tensors | {name: Tensor(dtype, shape[::-1], data)}

    assert name.removesuffix(".weight") in refusal(cli, SHARDED.rewrite(tmp_path, transpose))


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("hidden_size", 48, "48"),
        ("moe_intermediate_size", 13, "[26, 40]"),
        ("vocab_size", 300, "300"),
        ("n_routed_experts", 6, "6"),
        ("num_hidden_layers", 4, "layers.3"),
        ("num_hidden_layers", 1, "layers.1"),
        ("model_type", "mamba7", "mamba7"),
        ("hidden_act", "gelu", "gelu"),
        ("rope_scaling", {"type": "longrope", "factor": 2}, "longrope"),
        ("attention_bias", True, "bias"),
        ("num_experts_per_tok", 8, "num_experts_per_tok"),
        ("num_experts_per_tok", 0, "num_experts_per_tok"),
        ("num_attention_heads", 0, "num_attention_heads"),
        ("hidden_size", -40, "hidden_size"),
        ("hidden_size", "40", "hidden_size"),
        ("num_hidden_layers", 2**62, "num_hidden_layers"),
    ],
)
def test_config_at_odds_with_the_weights(cli, tmp_path, key, value, named):
    model = SHARDED.copy(tmp_path)
    edit_json(model / "config.json", **{key: value})
    assert named in re.sub(r"model-\d+-of-\d+", "", refusal(cli, model).replace(str(model), ""))


@pytest.mark.parametrize("command", ["run", "score"])
def test_prompt_longer_than_the_context(cli, command):
    line = cli.failure(command, SHARDED.path, "--ids", id_list(SHARDED.ids), "--ctx", 33)
    assert {"70", "33"} <= set(re.findall(r"\d+", line))


def test_id_beyond_the_vocabulary(cli):
    assert "277" in cli.failure("run", SHARDED.path, "--ids", "5,277")


def test_prompt_file_that_does_not_exist(cli, tmp_path):
    assert "absent.txt" in cli.failure("run", SHARDED.path, "--file", tmp_path / "absent.txt")


def test_logits_file_that_cannot_be_written(cli, tmp_path):
    output = tmp_path / "absent" / "out.npy"
    assert "out.npy" in cli.failure("score", SHARDED.path, "--ids", "5,6", "--logits", output)


def test_budget_too_small_names_one_that_works(cli):
    score = ("score", SHARDED.path, "--ids", id_list(SHARDED.ids))
    line = cli.failure(*score, "--memory", "1M")
    least = re.findall(r"\d[\d.]* ?[KMG]", line)[-1].replace(" ", "")
    assert cli.json(*score, "--memory", least)["logits_sha256"] == cli.json(*score)["logits_sha256"]


def test_cache_smaller_than_one_token_picks(cli):
    line = refusal(cli, SHARDED.path, "--expert-cache", SHARDED.picks - 1)
    assert str(SHARDED.picks) in re.findall(r"\d+", line)


@pytest.mark.parametrize("io", [[], ["--io", "pread"], ["--io", "buffered"]], ids=str)
def test_file_cut_while_running(cli, tmp_path, io):
    model = SHARDED.copy(tmp_path)
    endless = ("--ids", "5,6,7", "--max-tokens", 100000, "--ignore-eos", "--seed", 1)
    tight = ("--expert-cache", SHARDED.picks, "--vram-experts", SHARDED.picks)
    with cli.start("run", model, *endless, *tight, *io) as process:
        assert process.stdout.read(1)
        os.truncate(model / SHARD, 4096)
        _, errors = process.communicate(timeout=TIMEOUT_S)
    assert process.returncode == 1
    assert SHARD in errors.decode().splitlines()[-1]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--frobnicate"], "--frobnicate"),
        (["--memory"], "--memory"),
        (["--memory", "lots"], "lots"),
        (["--memory", "-2G"], "-2G"),
        (["--threads", "0"], "--threads"),
        (["--threads", "2x"], "2x"),
        (["--chunk", "-1"], "--chunk"),
        (["--ctx", "9" * 30], "--ctx"),
        (["--precision", "f8"], "f8"),
        (["--device", "tpu"], "tpu"),
        (["--temperature", "-1"], "--temperature"),
        (["--temperature", "nan"], "--temperature"),
        (["--top-p", "1.5"], "--top-p"),
        (["--ids", "1,2"], "--ids"),
        (["surplus"], "surplus"),
    ],
    ids=str,
)
def test_wrong_option(cli, options, named):
    assert named in cli.failure("run", SHARDED.path, "-p", "hello", *options, status=2)


@pytest.mark.parametrize("ids", ["", "1,x", "-1", "1.5"])
def test_malformed_ids(cli, ids):
    assert "--ids" in cli.failure("run", SHARDED.path, "--ids", ids, status=2)


def test_wrong_command(cli):
    assert "dance" in cli.failure("dance", status=2)
    assert "model" in cli.failure("run", status=2).lower()
    assert "--request" in cli.failure("template", SHARDED.path, status=2)
    assert cli.call().returncode == 2


@pytest.mark.parametrize("name", ["tokenizer.json", "chat_template.jinja"])
def test_lfs_pointer_in_place_of_a_text_file(cli, tmp_path, name):
    folder = shutil.copytree(Tiny("llama").path, tmp_path / "model")
    (folder / name).write_text(LFS_POINTER)
    line = cli.failure("run", folder, "-p", "hello")
    assert name in line and "git lfs pull" in line
