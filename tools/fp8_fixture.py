"""Fixtures in block FP8 and in ModelOpt's mix of NVFP4 and FP8."""

import re
from collections.abc import Callable
from pathlib import Path

import torch
from hub_layout import trunk_shapes
from model_configs import Config
from oracle import write_expected
from tensor_files import E2M1_VALUES
from tiny_checkpoint import Weights, random_weights, write_checkpoint

# What is stored, by suffix of the module's name, and the values that this stands for.
Encoded = tuple[Weights, torch.Tensor]
Encoder = Callable[[torch.Tensor], Encoded]

_E4M3, _E4M3_MAX = torch.float8_e4m3fn, 448
_E2M1 = torch.tensor(E2M1_VALUES)
_BLOCK, _NVFP4_GROUP = 128, 16

BLOCK_FP8_SETTINGS = {
    "activation_scheme": "dynamic",
    "fmt": "e4m3",
    "quant_method": "fp8",
    "weight_block_size": [_BLOCK, _BLOCK],
}


def block_fp8(weight: torch.Tensor, scale_type: torch.dtype) -> Encoded:
    rows, cols = weight.shape
    peaks = torch.nn.functional.max_pool2d(weight.abs()[None], _BLOCK, ceil_mode=True)[0]
    # Random blocks all peak alike, which would hide the use of a neighbour's scale.
    scales = (peaks / _E4M3_MAX * (1.1 + 3 * torch.rand_like(peaks))).to(scale_type)
    spread = scales.float().repeat_interleave(_BLOCK, 0).repeat_interleave(_BLOCK, 1)[:rows, :cols]
    codes = (weight / spread).to(_E4M3)
    return {"weight": codes, "weight_scale_inv": scales}, codes.float() * spread


def tensor_fp8(weight: torch.Tensor) -> Encoded:
    scale = weight.abs().max() / _E4M3_MAX
    codes = (weight / scale).to(_E4M3)
    stored = {"weight": codes, "weight_scale": scale, "input_scale": torch.rand(())}
    return stored, codes.float() * scale


def _nvfp4(weight: torch.Tensor) -> Encoded:
    groups = weight.unflatten(1, (-1, _NVFP4_GROUP))
    factor = weight.abs().max() / (_E2M1.max() * _E4M3_MAX)
    scales = (groups.abs().amax(-1) / _E2M1.max() / factor).to(_E4M3)
    steps = scales.float()[..., None] * factor
    codes = ((groups / steps)[..., None] - _E2M1).abs().argmin(-1)
    low, high = codes.flatten(1).to(torch.uint8).unflatten(1, (-1, 2)).unbind(-1)
    stored = {"weight": low | high << 4, "weight_scale": scales, "weight_scale_2": factor}
    return stored | {"input_scale": torch.rand(())}, (_E2M1[codes] * steps).flatten(1)


def _encode(config: Config, encoders: dict[str, Encoder]) -> tuple[Weights, Weights]:
    """Returns what is stored and what it means. `encoders` is keyed by patterns of modules."""
    stored: Weights = {}
    meant: Weights = {}
    for name, weight in random_weights(config, trunk_shapes(config, per_expert=True)).items():
        module = name.removesuffix(".weight")
        encoder = next((e for pattern, e in encoders.items() if re.search(pattern, module)), None)
        if encoder:
            parts, meant[name] = encoder(weight.float())
            stored |= {f"{module}.{suffix}": part for suffix, part in parts.items()}
        else:
            stored[name] = meant[name] = weight
    return stored, meant


def make_block_fp8(config: Config, scale_type: torch.dtype, folder: Path) -> None:
    projections = r"_proj(_with_mqa|_qkv|_z)?$"
    stored, meant = _encode(config, {projections: lambda weight: block_fp8(weight, scale_type)})
    # Sorted by suffix, weights and their scales fall in different shards.
    stored = dict(sorted(stored.items(), key=lambda item: item[0].endswith("scale_inv")))
    write_checkpoint(folder, config | {"quantization_config": BLOCK_FP8_SETTINGS}, stored, shards=2)
    write_expected(folder, config, meant)


def make_modelopt(config: Config, folder: Path) -> None:
    stored, meant = _encode(
        config,
        {r"lm_head|expert.*_proj$": _nvfp4, r"attn\.\w+_(proj|qkv|z)$": tensor_fp8},
    )
    algorithms = {
        _E4M3: {"quant_algo": "FP8"},
        torch.uint8: {"quant_algo": "W4A16_NVFP4", "group_size": _NVFP4_GROUP},
    }
    layers = {
        re.sub(r"(?<=\.experts)\..*|\.weight$", "", name): algorithms[tensor.dtype]
        for name, tensor in stored.items()
        if name.endswith(".weight") and tensor.dtype in algorithms
    }
    settings = {
        "quant_algo": "MIXED_PRECISION",
        "quant_method": "modelopt",
        "quantized_layers": layers,
    }
    write_checkpoint(folder, config | {"quantization_config": settings}, stored)
    write_expected(folder, config, meant)
