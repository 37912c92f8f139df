"""Inkling-2-Mini's loop: layers that a token passes several times, with one copy of the weights."""

import json

import pytest
from program import DEVICE, id_list
from tensor_files import Tensor, write
from tiny_models import Tiny, each, edit_json

MINI = Tiny("nvfp4_inkling2_loop")  # 7 layers of 3 experts, of which 2 to 5 run three times


def test_an_expert_is_cached_once_for_all_iterations(cli):
    score = ("score", MINI.path, "--ids", id_list(MINI.ids), "--chunk", 1, "--look-ahead", "off")
    stats = cli.json(*score, "--expert-cache", 7 * 3)["stats"]
    assert stats["expert_misses"] <= 7 * 3
    assert stats["expert_hits"] + stats["expert_misses"] == len(MINI.ids) * 15 * MINI.picks


def test_each_iteration_has_a_cache_of_its_own(cli):
    plan = cli.json("plan", MINI.path, "--device", "cpu")
    # Layer 1, and layer 5 three times: keys and values of 2 heads of 16 codes and a scale.
    assert plan["ram"]["state_bytes_per_token"] == 4 * 2 * 2 * (16 * 2 + 4)


@pytest.mark.skipif(DEVICE != "cpu", reason="only the CPU's layers stream")
@pytest.mark.parametrize("layers", [2, 3, 4])
@each("nvfp4_inkling2_loop", "gguf_inkling2_loop_q8_0")
def test_dense_weights_stream_round_the_loop(cli, tiny, layers):
    ids = tiny.ids[:20]
    for chunk in (1, 6):
        streamed = ("--stream-layers", layers, "--chunk", chunk, "--expert-cache", tiny.picks)
        assert cli.hashes(tiny.path, ids, *streamed) == cli.hashes(tiny.path, ids)


@each("nvfp4_inkling2_loop", "gguf_inkling2_loop_q8_0")
def test_rejected_drafts_leave_every_iteration_as_it_was(cli, tiny):
    run = (tiny.path, tiny.ids[:12] * 3, 40, "--temperature", 0, "--ignore-eos")
    plain = cli.generate(*run, "--draft", "off")
    prompt = run[1] + plain["ids"] + run[1]  # so that a lookup finds something to propose
    run = (tiny.path, prompt, *run[2:])
    drafted = cli.generate(*run, "--draft", "lookup", "--draft-tokens", 3)
    assert drafted["stats"]["drafted"] > drafted["stats"]["accepted"]
    assert drafted["ids"] == cli.generate(*run, "--draft", "off")["ids"]


@each("nvfp4_inkling2_loop", "mlx_inkling2_loop", "gguf_inkling2_loop_q8_0")
def test_packing_changes_no_bit(cli, tmp_path, tiny):
    cli.output("pack", tiny.path, "-o", tmp_path / "packed")
    assert cli.hashes(tmp_path / "packed", tiny.ids) == cli.hashes(tiny.path, tiny.ids)


def test_the_dense_part_can_be_quantized(cli, tmp_path):
    cli.output("pack", MINI.path, "-o", tmp_path / "packed", "--bits", 8)
    logits = cli.logits(tmp_path / "packed", MINI.ids, "--precision", "f32")
    assert (logits.argmax(axis=1) == MINI.logits.argmax(axis=1)).mean() > 0.8


def test_no_range_divides_the_loop(cli, tmp_path):
    refusal = "runs layers 2-5 in a loop, which the range"
    assert refusal in cli.failure("pack", MINI.path, "-o", tmp_path / "part", "--layers", "0-3")
    assert refusal in cli.failure("plan", MINI.path, "--split", "0-2,3-6")


def test_the_published_config_names_only_its_local_layers(cli, tmp_path):
    model = MINI.copy(tmp_path)
    text = json.loads((model / "config.json").read_text())["text_config"]
    del text["layer_types"]
    edit_json(model / "config.json", text_config=text)
    # The published draft head names its tensors as a trunk without a prefix would.
    names = ("norm.weight", "layers.0.input_layernorm.weight", "layers.2.input_layernorm.weight")
    write(model / "mtp.safetensors", dict.fromkeys(names, Tensor("BF16", (32,), bytes(64))))
    assert cli.hashes(model, MINI.ids) == cli.hashes(MINI.path, MINI.ids)
