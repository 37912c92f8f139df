"""`pack --bits`, decoded with NumPy."""

import json
import math

import numpy as np
import pytest
from packing import FIXTURES, call, packed_tensors, refusal
from tensor_files import Tensor, write_shards
from tiny_models import Tiny

HIDDEN, INTERMEDIATE, EXPERTS, BLOCK = 96, 64, 3, (24, 40)
CONFIG = {
    "model_type": "qwen3_moe",
    "hidden_size": HIDDEN,
    "intermediate_size": INTERMEDIATE,
    "moe_intermediate_size": INTERMEDIATE,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 20,
    "num_experts": EXPERTS,
    "num_experts_per_tok": 2,
    "max_position_embeddings": 64,
    "quantization_config": {"quant_method": "fp8", "weight_block_size": BLOCK},
}
LAYER = "model.layers.0."


def make_model(dtype, fused, vocabulary):
    random = np.random.default_rng(0)
    plain = {
        "model.embed_tokens.weight": (vocabulary, HIDDEN),
        "model.norm.weight": (HIDDEN,),
        LAYER + "mlp.gate.weight": (EXPERTS, HIDDEN),
    }
    plain |= {f"{LAYER}{n}_layernorm.weight": (HIDDEN,) for n in ("input", "post_attention")}
    plain |= {f"{LAYER}self_attn.{n}_norm.weight": (20,) for n in "qk"}
    matrices = {f"{LAYER}self_attn.{n}_proj.weight": (40, HIDDEN) for n in "qkv"}
    matrices |= {LAYER + "self_attn.o_proj.weight": (HIDDEN, 40)}
    matrices |= {"lm_head.weight": (vocabulary, HIDDEN)}
    if fused:
        matrices[LAYER + "mlp.experts.gate_up_proj"] = (EXPERTS, 2 * INTERMEDIATE, HIDDEN)
        matrices[LAYER + "mlp.experts.down_proj"] = (EXPERTS, HIDDEN, INTERMEDIATE)
    for expert in range(0 if fused else EXPERTS):
        for name in ("gate", "up", "down"):
            shape = (HIDDEN, INTERMEDIATE) if name == "down" else (INTERMEDIATE, HIDDEN)
            matrices[f"{LAYER}mlp.experts.{expert}.{name}_proj.weight"] = shape

    def make(shape, dtype="F32"):
        if dtype == "F8_E4M3":
            data = (
                random.integers(0x28, 0x48, shape, "u1") | random.integers(0, 2, shape, "u1") << 7
            )
        else:
            data = random.standard_normal(shape).astype({"F32": "<f4", "F16": "<f2"}[dtype])
        return Tensor(dtype, shape, data.tobytes())

    tensors = {name: make(shape) for name, shape in plain.items()}
    tensors |= {name: make(shape, dtype) for name, shape in matrices.items()}
    if dtype == "F8_E4M3":  # last of all, so in another shard than most of their codes
        for name, (*stack, rows, cols) in matrices.items():
            blocks = (math.ceil(rows / BLOCK[0]), math.ceil(cols / BLOCK[1]))
            tensors[name + "_scale_inv"] = make((*stack, *blocks))
    return tensors


def save(folder, tensors):
    folder.mkdir()
    write_shards(folder, tensors, 5, 1)
    config = CONFIG | {"vocab_size": tensors["lm_head.weight"].shape[0]}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def floats(tensor):
    if tensor.dtype == "BF16":
        values = (np.frombuffer(tensor.data, "<u2").astype("<u4") << 16).view("<f4")
    elif tensor.dtype == "F8_E4M3":
        codes = np.frombuffer(tensor.data, "u1").astype(int)
        exponent, fraction = codes >> 3 & 15, codes & 7
        magnitude = np.where(exponent, (8 + fraction) * 2.0 ** (exponent - 10), fraction / 512)
        values = np.where(codes & 128, -magnitude, magnitude)
    else:
        values = np.frombuffer(tensor.data, {"F32": "<f4", "F16": "<f2"}[tensor.dtype])
    return values.astype(float).reshape(tensor.shape)


def bfloat16(values):
    bits = values.astype("<f4").view("<u4")
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view("<f4").astype(float)


def width_of(module, originals, tensors):
    """Checks that no group is further off than on the grid from its least value to its greatest."""
    name = module if module in originals else f"{module}.weight"
    values = floats(originals[name])
    if f"{name}_scale_inv" in originals:
        assert f"{name}_scale_inv" not in tensors
        blocks = floats(originals[f"{name}_scale_inv"]).repeat(BLOCK[0], -2).repeat(BLOCK[1], -1)
        values = values * blocks[..., : values.shape[-2], : values.shape[-1]]
    stream = np.unpackbits(np.frombuffer(tensors[f"{module}.weight"].data, "u1"), bitorder="little")
    bits = stream.size // values.size
    scales, biases = (floats(tensors[f"{module}.{p}"]).reshape(-1, 1) for p in ("scales", "biases"))
    codes = np.packbits(stream.reshape(-1, bits), 1, bitorder="little").reshape(len(scales), -1)
    values = values.reshape(codes.shape)
    error = np.sum((codes * scales + biases - values) ** 2, 1)

    low = bfloat16(values.min(1, keepdims=True))
    step = bfloat16(np.ptp(values.astype("f4"), axis=1, keepdims=True) / (2**bits - 1))
    spanning = np.clip(np.round((values - low) / step), 0, 2**bits - 1) * step + low
    limit = np.sum((spanning - values) ** 2, 1)
    assert (error <= limit * 1.001).all(), module
    assert bits > 4 or error.sum() < 0.95 * limit.sum(), module  # what the refitting is for
    return bits


@pytest.mark.parametrize(
    "bits, dtype, fused, vocabulary",
    [
        (2, "F16", False, 50),
        (3, "F8_E4M3", True, 50),
        (4, "F32", True, 11001),  # more rows than are quantized at once
        (5, "F8_E4M3", False, 50),
        (6, "F16", True, 50),
        (8, "F32", False, 50),
    ],
)
def test_widths_and_errors(bits, dtype, fused, vocabulary, tmp_path):
    originals, output = make_model(dtype, fused, vocabulary), tmp_path / "out"
    call("pack", save(tmp_path / "source", originals), "-o", output, "--bits", bits)
    call("verify", output)
    call("score", output, "--ids", "1,2,3")
    tensors = packed_tensors(output)
    modules = [name.removesuffix(".scales") for name in tensors if name.endswith(".scales")]
    expected = {
        name.removesuffix(".weight"): bits
        for name in originals
        if ".experts." in name and "scale" not in name
    }
    expected |= {f"{LAYER}self_attn.{n}_proj": max(bits, 4) for n in "qkv"}
    expected |= {"model.embed_tokens": 8} | ({} if dtype == "F8_E4M3" else {"lm_head": 8})
    assert {module: width_of(module, originals, tensors) for module in modules} == expected
    for name in ("mlp.gate.weight", "self_attn.o_proj.weight"):  # a router; 40 columns
        assert tensors[LAYER + name] == originals[LAYER + name]


def test_what_cannot_be_quantized_is_refused(tmp_path):
    tensors = make_model("F16", True, 50)
    head = tensors["lm_head.weight"]
    tensors["lm_head.weight"] = head._replace(data=head.data[:-2] + b"\xff\xff")
    source, output = save(tmp_path / "source", tensors), ["-o", tmp_path / "out", "--bits"]
    assert "2, 3, 4, 5, 6 or 8" in refusal("pack", source, *output, 7)
    assert "quantized already" in refusal("pack", FIXTURES / "mlx_olmoe_6bit", *output, 4)
    assert "lm_head.weight holds values that are not finite" in refusal("pack", source, *output, 4)


def test_the_dense_part_shrinks_beside_experts_that_are_quantized_already(cli, tmp_path):
    tiny = Tiny("mxfp4_gpt_oss")
    cli.output("pack", tiny.path, "-o", tmp_path / "out", "--bits", 8)
    before, after = (cli.json("plan", model) for model in (tiny.path, tmp_path / "out"))
    assert after["expert_bytes"] == before["expert_bytes"]
    assert "model.layers.0.self_attn.q_proj.scales" in packed_tensors(tmp_path / "out")
    logits = cli.logits(tmp_path / "out", tiny.ids)
    errors = np.linalg.norm(logits - tiny.logits, axis=1) / np.linalg.norm(tiny.logits, axis=1)
    assert np.median(errors) < 0.05
