"""Writes tests/format/encodings: a small matrix in every encoding, beside its values as the
encoding's own library decodes it. Needs mlx, torch, safetensors, and the gguf package of a
llama.cpp that has Q2_0."""

import json
from pathlib import Path

import gguf
import mlx.core as mx
import numpy as np
import torch
from safetensors.torch import save_file

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "format" / "encodings"
GGUF_TYPES = """F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4
    TQ1_0 TQ2_0 IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S Q1_0 Q2_0 NVFP4 F8_E4M3"""
Tensors = dict[str, torch.Tensor]


def write_gguf(random: np.random.Generator) -> None:
    """Random bytes reach every field of a block, which a quantizer's output would not."""
    writer = gguf.GGUFWriter(FOLDER / "blocks.gguf", "vectors")
    for name in GGUF_TYPES.split():
        kind = gguf.GGMLQuantizationType[name]
        values, size = gguf.GGML_QUANT_SIZES[kind]
        blocks: list[np.ndarray] = []
        while len(blocks) < 4:
            block = random.integers(0, 256, size * max(1, 32 // values), dtype=np.uint8)
            with np.errstate(all="ignore"):
                if np.isfinite(gguf.dequantize(block, kind)).all():
                    blocks.append(block)
        data = np.concatenate(blocks).reshape(2, -1)
        writer.add_tensor(f"{name}.weight", data, raw_dtype=kind)
        writer.add_tensor(f"{name}.expected", gguf.dequantize(data, kind))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def from_mlx(array: mx.array) -> torch.Tensor:
    return torch.from_numpy(np.array(array))


def mlx_tensors() -> Tensors:
    tensors = {}
    for bits in (2, 3, 4, 5, 6, 8):
        for group, dtype in ((32, torch.bfloat16), (64, torch.float16), (128, torch.float32)):
            name = f"affine_{bits}_{group}"
            codes, scales, biases = mx.quantize(mx.random.normal((2, 2 * group)), group, bits)
            # With short scales every product is exact, fused or not.
            scales, biases = (x.astype(mx.bfloat16).astype(mx.float32) for x in (scales, biases))
            tensors[f"{name}.weight"] = from_mlx(codes)
            tensors[f"{name}.scales"] = from_mlx(scales).to(dtype)
            tensors[f"{name}.biases"] = from_mlx(biases).to(dtype)
            values = mx.dequantize(codes, scales, biases, group, bits)
            tensors[f"{name}.expected"] = from_mlx(values)
    for mode in ("mxfp4", "mxfp8", "nvfp4"):
        codes, scales = mx.quantize(mx.random.normal((2, 3, 64)), mode=mode)[:2]
        tensors[f"{mode}.weight"] = from_mlx(codes)
        tensors[f"{mode}.scales"] = from_mlx(scales)
        tensors[f"{mode}.expected"] = from_mlx(
            mx.dequantize(codes, scales, mode=mode, dtype=mx.float32)
        )
    return tensors


def fp8_tensors() -> Tensors:
    tensors = {}
    for name, scale_name, shape, scales, tile in (
        ("fp8_block.weight", "_scale_inv", (10, 40), torch.rand(3, 3), (4, 16)),
        ("fp8_fused", "_scale_inv", (2, 6, 20), torch.rand(2, 2, 2).bfloat16(), (4, 16)),
        ("fp8_row.weight", "_scale", (5, 40), torch.rand(5, 1), (1, 40)),
        ("fp8_tensor.weight", "_scale", (2, 5, 40), torch.rand(()), None),
    ):
        codes = (torch.randn(shape) * 50).to(torch.float8_e4m3fn)
        spread = scales.float()
        if tile:
            spread = spread.repeat_interleave(tile[0], -2).repeat_interleave(tile[1], -1)
            spread = spread[..., : shape[-2], : shape[-1]]
        tensors[name] = codes
        tensors[name + scale_name] = scales
        tensors[name.removesuffix(".weight") + ".expected"] = codes.float() * spread
    return tensors


def modelopt_tensors(mlx: Tensors) -> Tensors:
    """The same codes and scales as MLX's nvfp4, times a factor for each matrix."""
    factors = torch.rand(2)
    return {
        "modelopt.weight": mlx["nvfp4.weight"].clone().view(torch.uint8),
        "modelopt.weight_scale": mlx["nvfp4.scales"].clone().view(torch.float8_e4m3fn),
        "modelopt.weight_scale_2": factors,
        "modelopt.expected": mlx["nvfp4.expected"] * factors[:, None, None],
    }


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    mx.random.seed(0)
    torch.manual_seed(0)
    write_gguf(np.random.default_rng(0))
    mlx = mlx_tensors()
    save_file(mlx | fp8_tensors() | modelopt_tensors(mlx), FOLDER / "model.safetensors")
    config = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [4, 16]}}
    (FOLDER / "config.json").write_text(json.dumps(config) + "\n")


if __name__ == "__main__":
    main()
