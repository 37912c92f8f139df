"""Writes tests/format/schemes: a matrix in each published safetensors quantization, packed and
decoded by the scheme's own library. Needs torch, transformers, compressed-tensors, autoawq and
auto-gptq."""

import importlib.util
import json
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from compressed_tensors.compressors.base import BaseCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from safetensors.torch import save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

_FOLDER = Path(__file__).resolve().parent.parent / "tests" / "format" / "schemes"
_SIDE = 64  # square, so that a test can use one for any matrix of a tiny model
_FP8_BLOCK = [16, 32]
Tensors = dict[str, torch.Tensor]


def _load(package: str, path: str) -> ModuleType:
    """One file of a package that no longer imports as a whole."""
    found = importlib.util.find_spec(package)
    assert found and found.origin, f"install {package}"
    spec = importlib.util.spec_from_file_location(package, Path(found.origin).parent / path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _weights() -> torch.Tensor:
    return (torch.rand(_SIDE, _SIDE) - 0.5) / 2


def _scales(rows: int, groups: int, largest_code: float) -> torch.Tensor:
    return (torch.rand(rows, groups) + 1) / 8 / largest_code


def _compress(layout: str, state: Tensors, **settings: Any) -> Tensors:
    scheme = QuantizationScheme(targets=["Linear"], weights=QuantizationArgs(**settings))
    compressor = BaseCompressor.get_value_from_registry(layout)
    wide = state | {"weight": _weights(), "weight_scale": state["weight_scale"].float()}
    packed: Tensors = compressor.compress(wide, scheme)
    expected = compressor.decompress(packed, scheme)["weight"].float()
    if packed["weight_scale"].dtype == torch.float32:
        packed["weight_scale"] = state["weight_scale"]
    return packed | {"expected": expected}


def _packed_integers(bits: int, group: int, symmetric: bool) -> Tensors:
    half, groups = 1 << bits - 1, _SIDE // group
    state = {"weight_scale": _scales(_SIDE, groups, half).bfloat16()}
    if not symmetric:
        state["weight_zero_point"] = torch.randint(-half, half, (_SIDE, groups), dtype=torch.int8)
    by = {"strategy": "group", "group_size": group} if groups > 1 else {"strategy": "channel"}
    return _compress("pack-quantized", state, num_bits=bits, symmetric=symmetric, **by)


def _compressed_tensors() -> dict[str, Tensors]:
    fp8: dict[str, Any] = {"num_bits": 8, "type": "float"}
    fp4: dict[str, Any] = {"num_bits": 4, "type": "float"}
    # The library decodes FP4 to bfloat16, which is exact if the divisor is a power of two.
    nvfp4 = {
        "weight_scale": (_scales(_SIDE, 4, 6) * 2048).to(torch.float8_e4m3fn),
        "weight_global_scale": torch.tensor([2048.0]),
    }
    mxfp4 = {"weight_scale": 2.0 ** torch.randint(-6, -3, (_SIDE, 2))}
    blocks = {"weight_scale": _scales(4, 2, 448).bfloat16()}
    rows = {"weight_scale": _scales(_SIDE, 1, 448).bfloat16()}
    return {
        "int4": _packed_integers(4, 32, True),
        "int4_asymmetric": _packed_integers(4, 32, False),
        "int3_asymmetric": _packed_integers(3, 16, False),
        "int8_packed": _packed_integers(8, _SIDE, True),
        "int8": _compress(
            "int-quantized", {"weight_scale": _scales(_SIDE, 1, 127)}, strategy="channel"
        ),
        "fp8_channel": _compress("float-quantized", rows, strategy="channel", **fp8),
        "fp8_block": _compress(
            "float-quantized", blocks, strategy="block", block_structure=_FP8_BLOCK, **fp8
        ),
        "nvfp4": _compress(
            "nvfp4-pack-quantized", nvfp4, strategy="tensor_group", group_size=16, **fp4
        ),
        "mxfp4": _compress("mxfp4-pack-quantized", mxfp4, strategy="group", group_size=32, **fp4),
    }


def _gptq(bits: int, group: int) -> Tensors:
    library = _load("auto_gptq", "nn_modules/qlinear/qlinear_cuda_old.py")
    layer = library.QuantLinear(bits, group, _SIDE, _SIDE, False, weight_dtype=torch.float32)
    scales = _scales(_SIDE, _SIDE // group, 1 << bits).half().float()
    zeros = torch.randint(1, 1 << bits, scales.shape).float()
    codes = torch.randint(0, 1 << bits, (_SIDE, _SIDE))
    linear = torch.nn.Linear(_SIDE, _SIDE, bias=False)
    linear.weight.data = (codes - zeros.repeat_interleave(group, 1)) * scales.repeat_interleave(
        group, 1
    )
    layer.pack(linear, scales, zeros, None)
    tensors = {name: getattr(layer, name) for name in ("qweight", "qzeros", "g_idx")}
    return tensors | {"scales": layer.scales.half(), "expected": layer(torch.eye(_SIDE)).T}


def _awq(group: int) -> Tensors:
    def words(rows: int) -> torch.Tensor:
        return torch.randint(-(2**31), 2**31, (rows, _SIDE // 8), dtype=torch.int32)

    codes, zeros, scales = words(_SIDE), words(_SIDE // group), _scales(2, _SIDE, 16).half()
    library = _load("awq", "utils/packing_utils.py")
    expected = library.dequantize_gemm(codes, zeros, scales.float(), 4, group).T
    return {"qweight": codes, "qzeros": zeros, "scales": scales, "expected": expected}


def _stacks(nvfp4: Tensors) -> Tensors:
    """Two experts in one tensor, whose scales are named after it."""
    blocks = torch.randint(0, 256, (2, _SIDE, 2, 16), dtype=torch.uint8)
    scales = torch.randint(121, 124, (2, _SIDE, 2), dtype=torch.uint8)
    values = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).transpose(1, 2)
    amax = torch.tensor([2688.0 / 2048, 2688.0 / 4096])
    return {
        "blocks_blocks": blocks,
        "blocks_scales": scales,
        "blocks.expected": values,
        "amax": torch.stack([nvfp4["weight_packed"]] * 2),
        "amax_scale": torch.stack([nvfp4["weight_scale"]] * 2),
        "amax_amax": amax,
        "amax_outer_scale_denominator": torch.tensor([2688.0]),
        "amax.expected": torch.stack([nvfp4["expected"], nvfp4["expected"] / 2]),
    }


def main() -> None:
    torch.manual_seed(0)
    modules = _compressed_tensors() | {"awq": _awq(32)}
    modules |= {
        f"gptq{bits}": _gptq(bits, group) for bits, group in ((2, 64), (3, 32), (4, 32), (8, 32))
    }
    tensors = {f"{name}.{part}": t for name, parts in modules.items() for part, t in parts.items()}
    tensors |= _stacks(modules["nvfp4"])
    _FOLDER.mkdir(exist_ok=True)
    save_file(
        {name: t.detach().contiguous() for name, t in tensors.items()},
        _FOLDER / "model.safetensors",
    )
    # One config serves them all, since the tensors tell the schemes apart.
    groups = {"group_0": {"weights": {"block_structure": _FP8_BLOCK}}}
    settings = {"quant_method": "gptq", "desc_act": False, "config_groups": groups}
    (_FOLDER / "config.json").write_text(json.dumps({"quantization_config": settings}) + "\n")


if __name__ == "__main__":
    main()
