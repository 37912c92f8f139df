"""What Ollama's routes say of a model."""

import math
import re

import pytest
from serving import CHAT, COMPLETIONS, serving, simple
from tiny_models import Tiny, edit_json


def listed(cli, path):
    with serving(cli, path) as server:
        return server.json("/api/tags")["models"][0] | server.json("/api/show", {})


def test_the_digest_follows_the_weights_and_the_template(cli, tmp_path):
    sizes = []

    def measure(tensors):
        sizes.extend(math.prod(tensor.shape) for tensor in tensors.values())
        return tensors

    copy = Tiny("qwen3_moe").rewrite(tmp_path, measure)
    first = listed(cli, copy)
    assert first["model_info"]["general.parameter_count"] == sum(sizes)
    assert first["details"]["format"] == "safetensors" and "num_ctx" in first["parameters"]
    assert first["details"]["parameter_size"] == f"{sum(sizes) / 1000:.1f}K"
    assert re.fullmatch("[0-9a-f]{64}", first["digest"])
    assert listed(cli, copy.rename(tmp_path / "moved"))["digest"] == first["digest"]

    edit_json(tmp_path / "moved/tokenizer_config.json", chat_template="{{ messages[0].content }}")
    plain, quantized = listed(cli, tmp_path / "moved"), listed(cli, Tiny("mlx_qwen3_moe_2bit").path)
    assert len({model["digest"] for model in (first, plain, quantized)}) == 3
    assert "2-bit" in quantized["details"]["quantization_level"]
    assert "thinking" not in plain["capabilities"]


@pytest.mark.parametrize(
    ("file", "damage"),
    [("chat_template.jinja", "{% if %}"), ("tokenizer_config.json", "{"), ("tokenizer.json", "{")],
)
def test_damaged_text_files_fail_only_the_requests_that_need_them(cli, tmp_path, file, damage):
    folder = Tiny("qwen3_moe").copy(tmp_path)
    (folder / file).write_text(damage)
    with serving(cli, folder) as server:
        assert "completion" in server.json("/api/show", {})["capabilities"]
        assert file in server.refusal(400, CHAT, simple(CHAT))
        if file == "chat_template.jinja":
            assert server.json(COMPLETIONS, simple(COMPLETIONS))["usage"]["completion_tokens"] == 8
