"""A model made of every weight type, against its twin in float32. It must also keep its bits in
every arrangement, and when packed."""

import json

import numpy as np
import pytest
import tensor_files
from type_models import floats, gguf_twins, safetensors_twins

IDS = [(7 * i + 3) % 61 for i in range(40)]


def assert_same_logits(cli, model, twin):
    expected = cli.logits(twin, IDS, "--precision", "f32")
    assert expected.std() > 0.1
    np.testing.assert_allclose(cli.logits(model, IDS, "--precision", "f32"), expected, atol=1e-4)
    return expected


@pytest.mark.parametrize("twins", [gguf_twins, safetensors_twins])
def test_every_type_runs_in_place_and_packed(cli, tmp_path, twins):
    model, twin = twins(tmp_path)
    expected = assert_same_logits(cli, model, twin)
    error = np.abs(cli.logits(model, IDS) - expected).mean(axis=1)
    assert np.median(error) < 0.1 * expected.std()

    hashes = cli.hashes(model, IDS)
    assert cli.hashes(model, IDS, "--chunk", 1, "--threads", 3, "--expert-cache", 2) == hashes
    cli.output("pack", model, "-o", tmp_path / "packed")
    cli.output("verify", tmp_path / "packed")
    assert cli.hashes(tmp_path / "packed", IDS, "--chunk", 5) == hashes


def test_packing_at_another_width_takes_in_a_gguf_scale(cli, tmp_path):
    packed = []
    for model in gguf_twins(tmp_path, ["BF16", "F8_E4M3"]):
        cli.output("pack", model, "--bits", 4, "-o", model.with_suffix(""))
        packed.append(cli.hashes(model.with_suffix(""), IDS[:8]))
    assert packed[0] == packed[1]


def test_the_second_version_of_gptq_stores_zero_points_as_they_are(cli, tmp_path):
    def add_one(name, tensor):
        if not name.endswith("qzeros"):
            return tensor
        return tensor._replace(data=(np.frombuffer(tensor.data, np.uint32) + 0x11111111).tobytes())

    twins = safetensors_twins(tmp_path, ["gptq4"], add_one, checkpoint_format="gptq_v2")
    assert_same_logits(cli, *twins)


def test_activation_order_is_refused_unless_the_groups_are_static(cli, tmp_path):
    model, twin = safetensors_twins(tmp_path, ["gptq4"], desc_act=True)
    assert "activation order (desc_act)" in cli.failure("score", model, "--ids", "1,2")
    config = json.loads((model / "config.json").read_text())
    config["quantization_config"]["static_groups"] = True
    tensor_files.write_json(model / "config.json", config)
    assert_same_logits(cli, model, twin)


def test_the_zero_biases_of_autogptq_change_nothing(cli, tmp_path):
    model, twin = safetensors_twins(tmp_path, ["gptq4"])
    for shard in model.glob("*.safetensors"):
        tensors = tensor_files.read(shard)
        for name in [name for name in tensors if name.endswith("_proj.scales")]:
            tensors[name.replace("scales", "bias")] = floats(np.zeros(tensors[name].shape[-1]))
        tensor_files.write(shard, tensors)
    assert_same_logits(cli, model, twin)
