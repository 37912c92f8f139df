"""Inkling 2 as published, and as mlx-vlm and llama.cpp convert it."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from gguf_fixture import LlamaCpp, convert_weights
from inkling2_layout import MXFP8_GROUP, NVFP4_GROUP, inkling2, inkling2_shapes, is_nvfp4, loop
from mlx_fixture import convert_with_mlx_vlm
from model_configs import Config
from oracle import write_expected
from tensor_files import write_json
from tiny_checkpoint import Weights, write_checkpoint

# A loop of two blocks, so that a message has something to mix, with layers before and after it.
_MINI = inkling2(num_hidden_layers=7, local_layer_ids=[0, 2, 3, 4, 6], loop_config=loop(2, 6, 3, 4))
# A loop of an odd length, that ends with the model.
_SHORT = inkling2(
    num_hidden_layers=4,
    local_layer_ids=[1, 3],
    n_layers_per_attn_res_block=1,
    loop_config=loop(1, 4, 2, 4),
)
_SHORTEST = inkling2(
    num_hidden_layers=3,
    local_layer_ids=[0, 2],
    n_layers_per_attn_res_block=1,
    loop_config=loop(1, 3, 2, 4),
)
_PUBLISHED = {"quantization_config": {"quant_method": "modelopt", "quant_algo": "NVFP4"}}


def _draw(name: str, shape: tuple[int, ...]) -> torch.Tensor:
    noise = torch.randn(shape)
    if name.endswith("gate.bias"):
        return 0.15 * noise
    if name.endswith(("norm.weight", "clip.scale")):
        return 1 + 0.25 * noise
    if "quer" in name or name.endswith(".embed.weight"):
        return noise
    if name.endswith((".static_w", ".proj", "sconv.weight")):
        return 0.3 * noise
    gain = 2.5 if "unembed" in name else 0.5 if ".controllers." in name else 1
    return noise * gain / shape[-1] ** 0.5


def _random_weights(config: Config) -> Weights:
    return {name: _draw(name, shape).bfloat16() for name, shape in inkling2_shapes(config).items()}


def _quantized_experts(config: Config, name: str, shape: torch.Size) -> Weights:
    *outer, cols = shape
    if not is_nvfp4(config, name):
        scales = torch.randint(123, 126, (*outer, cols // MXFP8_GROUP), dtype=torch.uint8)
        return {name: torch.randn(shape).to(torch.float8_e4m3fn), f"{name}_scale": scales}
    return {
        name: torch.randint(256, (*outer, cols // 2), dtype=torch.uint8),
        f"{name}_scale": (50 + 100 * torch.rand(*outer, cols // NVFP4_GROUP)).to(
            torch.float8_e4m3fn
        ),
        f"{name}_amax": 1 + torch.rand(shape[0]),
        f"{name}_outer_scale_denominator": torch.tensor([6.0 * 448]),
    }


def _write_published(config: Config, folder: Path) -> tuple[Weights, Weights]:
    """Returns the dense weights and the experts. transformers dequantizes those by itself."""
    dense, groups = _random_weights(config), []
    experts: Weights = {}
    for name in [name for name in dense if ".experts." in name]:
        experts |= _quantized_experts(config, name, dense.pop(name).shape)
        kind = "nvfp4" if is_nvfp4(config, name) else "mxfp8"
        groups.append({"weight_transform": f"{kind}_nearest", "tensors": [name]})
    write_checkpoint(folder, config | _PUBLISHED, dense | experts)
    schemes = {"quant_method": "inkling2", "model": {"parameter_groups": groups}}
    write_json(folder / "hf_quant_config.json", schemes)
    return dense, experts


def make_published(folder: Path) -> None:
    dense, experts = _write_published(_MINI, folder)
    write_expected(folder, _MINI, dense | experts)


def make_without_loop(folder: Path) -> None:
    config = inkling2(hidden_size=20, intermediate_size=12, swa_head_dim=8, sconv_kernel_size=3)
    weights = _random_weights(config)
    write_checkpoint(folder, config, weights)
    write_expected(folder, config, weights)


def make_inkling2_mlx(folder: Path) -> None:
    """The experts keep their bits, and the rest is quantized."""
    with tempfile.TemporaryDirectory() as scratch:
        dense, experts = _write_published(_SHORTEST, Path(scratch, "source"))
        rounded = convert_with_mlx_vlm(Path(scratch, "source"), dense, folder)
    write_expected(folder, _SHORTEST, rounded | experts)


def make_inkling2_gguf(tools: LlamaCpp, folder: Path) -> None:
    convert_weights(tools, _SHORT, _random_weights(_SHORT), "Q8_0", folder=folder)


INKLING2: dict[str, Callable[[Path], None]] = {
    "inkling2": make_without_loop,
    "nvfp4_inkling2_loop": make_published,
    "mlx_inkling2_loop": make_inkling2_mlx,
}
