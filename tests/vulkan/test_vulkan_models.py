"""Whole models on Vulkan, under the validation layers. Without a GPU that is the software device.

`MOESTREAM_DEVICE=vulkan scripts/test tests/e2e` holds every fixture to the same, which takes a GPU.
"""

import json
import os

import numpy as np
import pytest
from program import SANITIZED, Program, error_line, id_list
from tiny_models import Tiny, each

VULKAN = ("--device", "vulkan", "--threads", 1)
pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitizer would check the driver")


class Validated(Program):
    def call(self, *args, stdin=b""):
        result = super().call(*args, stdin=stdin)
        assert b"Validation Error" not in result.stdout + result.stderr, result.stdout
        return result


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    """One home for all the tests, in which the driver keeps what it compiles."""
    program = Validated(tmp_path_factory.mktemp("vulkan") / "home")
    program.env |= {
        "MESA_SHADER_CACHE_DIR": os.path.expanduser("~/.cache"),
        "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
        "VK_LAYER_ENABLES": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
        # The conformance test has the layers check the shaders themselves.
        "VK_LAYER_DISABLES": "VK_VALIDATION_FEATURE_DISABLE_SHADERS_EXT",
    }
    result = program.call("plan", Tiny("deepseek_v4").path, *VULKAN, "--no-forecast")
    if result.returncode and "Vulkan" in (line := error_line(result.stderr)).split("(")[0]:
        pytest.skip(line)
    return program


@each(
    "qwen3_moe",
    "qwen3_5_moe",
    "qwen4_moe",
    "gpt_oss",
    "gemma4",
    "glm4_moe",
    "deepseek_v2",
    "deepseek_v3",
)
def test_f32_logits(gpu, tiny):
    path = gpu.home / "logits.npy"
    score = ("score", tiny.path, "--ids", id_list(tiny.ids), "--logits", path)
    # As a card, whose aligned experts share their kernels with the dense weights.
    result = gpu.call(*score, *VULKAN, "--precision", "f32", "--vram", "1G")
    assert result.returncode == 0 and b"the CPU runs" not in result.stderr, result.stderr
    np.testing.assert_allclose(np.load(path), tiny.logits, rtol=0, atol=1e-3, strict=True)


def test_same_bits_in_both_arrangements_of_memory(gpu):
    tiny = Tiny("gguf_qwen3_5_moe_q4_0")
    ids = tiny.ids[:70]  # more than a block of keys
    expected = gpu.hashes(tiny.path, ids, *VULKAN)
    for options in (
        ["--chunk", 1, "--expert-cache", tiny.picks],
        ["--chunk", 20, "--vram-experts", tiny.picks],
        ["--chunk", 3, "--vram", "1G", "--preload"],
    ):
        assert gpu.hashes(tiny.path, ids, *VULKAN, *options) == expected, options


def test_drafts_change_no_token_and_shared_memory_keeps_the_least_budget(gpu):
    tiny = Tiny("gguf_qwen3_5_moe_q4_0")
    common = (*VULKAN, "--temperature", 0, "--ctx", 512, "--draft")
    plain = gpu.generate(tiny.path, tiny.ids[:12], 6, *common, "off")
    plan = gpu.json("plan", tiny.path, *VULKAN, "--ctx", 512, "--draft", "mtp", "--no-forecast")
    least = plan["ram"]["least_bytes"]
    drafted = gpu.generate(tiny.path, tiny.ids[:12], 6, *common, "mtp", "--memory", least)
    assert drafted["ids"] == plain["ids"]
    assert drafted["stats"]["drafted"] > 0
    assert drafted["stats"]["peak_memory_bytes"] <= least


def test_a_layer_that_needs_another_op_is_planned_for_the_cpu(gpu):
    plan = gpu.json("plan", Tiny("deepseek_v4").path, *VULKAN, "--no-forecast")
    assert "vram" not in plan
    assert plan["device_note"].startswith("the CPU runs the layers from 0 on")


def test_doctor_lists_the_device(gpu):
    found = json.loads(gpu.output("doctor", gpu.home, "--json"))
    assert any(device["device"] == "vulkan" for device in found["gpus"])
    assert "llvmpipe" not in (found["gpu"]["name"] or "")
